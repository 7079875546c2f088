import pytest

from tests.labs import LabUnavailable
from tests.labs.arm import install_arm_python


@pytest.fixture(scope="session")
def arm_programs():
    try:
        return install_arm_python()
    except LabUnavailable as lack:
        pytest.skip(f"no ARM lab: {lack}")
