"""Real programs for tests and benchmarks to run against."""

from tests.labs.compose import install_compose
from tests.labs.docker import DockerLab
from tests.labs.kube import KubeLab
from tests.labs.kube_api import ApiError, KubeApi
from tests.labs.programs import LabUnavailable
from tests.labs.waiting import wait_for

__all__ = [
    "ApiError",
    "DockerLab",
    "KubeApi",
    "KubeLab",
    "LabUnavailable",
    "install_compose",
    "wait_for",
]
