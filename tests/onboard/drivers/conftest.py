import shutil
import socket

import pytest

from groundstation.fleet import Fleet


@pytest.fixture
def fleet(pristine_fleet, tmp_path):
    """Its path is too long for the address of a Unix socket."""
    return Fleet(shutil.copytree(pristine_fleet, tmp_path / ("a long name " * 10)))


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
