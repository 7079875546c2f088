"""Fixtures for the labs, and the rule that nothing is skipped in CI."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.labs import KubeLab, LabUnavailable, install_compose

LAB_FIXTURES = {"kube_lab", "compose_binary"}


@pytest.fixture(scope="module")
def kube_lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[KubeLab]:
    """An API server with no scheduler or controllers yet, shared by the tests of one file."""
    try:
        with KubeLab(tmp_path_factory.mktemp("kube-lab")) as lab:
            yield lab
    except LabUnavailable as lack:
        pytest.skip(f"no Kubernetes lab: {lack}")


@pytest.fixture(scope="session")
def compose_binary() -> Path:
    try:
        return install_compose()
    except LabUnavailable as lack:
        pytest.skip(f"no docker-compose: {lack}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A test that forgets its marker would otherwise start a lab under `--quick`."""
    for item in items:
        if LAB_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.lab)


def _refuse_skip_in_ci(report: pytest.TestReport | pytest.CollectReport):
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"CI runs every test, but this one was skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip_in_ci((yield))
