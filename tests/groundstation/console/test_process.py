import errno
import shutil
from functools import partial
from unittest import mock

import pytest

from groundstation.console.console import Console
from groundstation.console.process import revoke
from groundstation.fleet import Fleet
from groundstation.roster import Roster
from onboard.errors import UserError


def test_the_console_revokes_in_the_fleets_own_folder_alone(tmp_path):
    fleet = Fleet(tmp_path / "fleet")
    fleet.init(2, "10.77.0.0/16")
    for copy in tmp_path / "home/station", fleet.folder / "spare":
        with pytest.raises(UserError, match="runs from a copy"):
            revoke(shutil.copytree(fleet.station, copy), 1)
    assert not (tmp_path / "home/nodes").exists()
    revoke(fleet.station, 2)
    assert list(Roster.load(fleet.station).active) == [1]


def test_a_revocation_on_a_full_disk_is_shown_and_recorded_as_failed(fleet, field, monkeypatch):
    monkeypatch.setattr(Roster, "save", mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    console = Console(fleet.station, lambda: 0.0, None, partial(revoke, fleet.station), field.desk)
    with pytest.raises(UserError, match="No space left"):
        console.act("Revoke drone 2", partial(console.revoke, 2))
    with pytest.raises(TimeoutError):
        console.act("Freeze the models", mock.Mock(side_effect=TimeoutError))
    assert [": failed" in text for _, text in field.desk.actions] == [True, True]
