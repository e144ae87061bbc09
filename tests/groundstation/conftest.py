import shutil

import pytest

from groundstation.fleet import Fleet


@pytest.fixture
def fleet(pristine_fleet, tmp_path):
    """Three drones, under a folder that no other user can enter."""
    tmp_path.chmod(0o700)
    return Fleet(shutil.copytree(pristine_fleet, tmp_path / "my fleet"))
