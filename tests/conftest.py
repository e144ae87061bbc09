import os
import time

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it on import


def pytest_collection_modifyitems(items):
    binary = os.environ.pop("HEDGEHOP_ARDUCOPTER", None)  # or every `hedgehop sitl` in the tests would fly it
    for item in items:
        if item.get_closest_marker("ardupilot") and not binary:
            item.add_marker(pytest.mark.skip(reason="set HEDGEHOP_ARDUCOPTER to an ArduCopter SITL binary"))


@pytest.fixture(scope="session")
def pristine_fleet(tmp_path_factory):
    """The folder of a fleet of three drones. Tests work on copies of it."""
    from groundstation.fleet import Fleet  # here, so that tests of the base install need no extra

    folder = tmp_path_factory.mktemp("fleet")
    Fleet(folder).init(3, "10.77.0.0/16")
    return folder


@pytest.fixture
def eventually():
    def wait(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.02)
        return result

    return wait
