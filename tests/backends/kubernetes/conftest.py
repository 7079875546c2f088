import pytest

from tests.backends.kubernetes.live import clear


@pytest.fixture
def lab(kube_lab):
    """The file's control plane, with nothing left of earlier tests."""
    clear(kube_lab)
    return kube_lab
