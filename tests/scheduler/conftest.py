import pytest

from tests.scheduler.live import clear


@pytest.fixture
def lab(kube_lab):
    """The file's control plane, with nothing left of earlier tests."""
    clear(kube_lab)
    return kube_lab
