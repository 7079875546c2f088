"""Fixtures for the labs, and the rule that nothing is skipped in CI."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.labs import DockerLab, KubeLab, LabUnavailable, install_compose
from tests.labs.compose import install_compose_1
from tests.labs.kubelets import LACKS_CGROUP_V1
from tests.labs.postgres import PostgresLab

LAB_FIXTURES = {
    "kube_lab",
    "compose_binary",
    "swarm_lab",
    "engines_lab",
    "postgres_lab",
    "docker_lab",
}
FEW_LONG_TESTS = (
    "arm/test_engine.py",
    "test_soak.py",
    "test_elections.py",
    "test_on_kubelets.py",
    "test_edits_on_kubernetes.py",
)
SECONDS_BY_FOLDER = {"swarm": 30, "arm": 60, "docs": 15}
"""What a lab test roughly takes."""
DEFAULT_NODES = ("pi", "jetson-nano", "nuc")


@pytest.fixture(scope="session", autouse=True)
def _no_default_docker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """A command with no --cluster looks for a live Swarm, and must never find the developer's."""
    folder = tmp_path_factory.mktemp("no-docker")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("DOCKER_")]:
            patch.delenv(name)
        patch.setenv("DOCKER_HOST", f"unix://{folder}/absent.sock")
        patch.setenv("DOCKER_CONFIG", str(folder))
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_default_kubernetes(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Nor may it find the developer's kubeconfig, or the account of a pod that CI runs in."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("KUBERNETES_")]:
            patch.delenv(name)
        patch.setenv("KUBECONFIG", str(tmp_path_factory.mktemp("no-kubernetes") / "absent"))
        yield


def _bring_up(lab: DockerLab, labs: ExitStack) -> DockerLab:
    try:
        return labs.enter_context(lab)
    except LabUnavailable as lack:
        pytest.skip(f"no Docker lab: {lack}")


@pytest.fixture(scope="module")
def swarm_lab(request: pytest.FixtureRequest) -> Iterator[DockerLab]:
    """A Swarm of the test file's `NODES` and `MANAGERS`, with its `SPARE_NODES` beside it."""
    names = getattr(request.module, "NODES", DEFAULT_NODES)
    spare = getattr(request.module, "SPARE_NODES", ())
    managers = getattr(request.module, "MANAGERS", 1)
    with ExitStack() as labs:
        yield _bring_up(DockerLab(names, spare=spare, managers=managers), labs)


@pytest.fixture
def swarm(swarm_lab: DockerLab) -> Iterator[DockerLab]:
    """The file's Swarm, with nothing left of earlier tests."""
    swarm_lab.reset()
    yield swarm_lab
    swarm_lab.print_logs()


@pytest.fixture(scope="module")
def engines_lab() -> Iterator[DockerLab]:
    with ExitStack() as labs:
        yield _bring_up(DockerLab(("e1", "e2", "e3"), swarm=False), labs)


@pytest.fixture
def engines(engines_lab: DockerLab) -> Iterator[DockerLab]:
    """Three engines in no Swarm, with no container left of the file's earlier tests."""
    engines_lab.reset()
    yield engines_lab
    engines_lab.print_logs()


@pytest.fixture(scope="module")
def postgres_lab() -> Iterator[PostgresLab]:
    try:
        with PostgresLab() as lab:
            yield lab
    except LabUnavailable as lack:
        pytest.skip(f"no PostgreSQL: {lack}")


@pytest.fixture
def docker_lab() -> Iterator[Callable[..., DockerLab]]:
    """Takes the arguments of `DockerLab`, and brings up a lab for this test alone."""
    with ExitStack() as labs:
        yield lambda *args, **options: _bring_up(DockerLab(*args, **options), labs)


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


@pytest.fixture(scope="session")
def compose_1_binary() -> Path:
    return install_compose_1()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A test that forgets its marker would otherwise start a lab under `--quick`."""
    for item in items:
        if LAB_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.lab)
    seconds, with_lab = Counter(), set()
    for item in items:
        folder = item.path.parent.name
        if item.get_closest_marker("lab"):
            with_lab.add(item.path)
            seconds[item.path] += SECONDS_BY_FOLDER.get(folder, 4)
        else:
            seconds[item.path] += 1 if folder in ("engine", "analysis") else 0.2
    longest = {path for path in seconds if any(map(path.match, FEW_LONG_TESTS))}
    # Long files start first, or one would run on alone at the end. Any lab is slow to come up.
    items.sort(key=lambda e: (e.path not in longest, e.path not in with_lab, -seconds[e.path]))


def _refuse_skip_in_ci(report: pytest.TestReport | pytest.CollectReport):
    may_skip = LACKS_CGROUP_V1 in str(report.longrepr)  # A machine can't be given that.
    if report.skipped and os.environ.get("CI") == "true" and not may_skip:
        report.outcome = "failed"
        report.longrepr = f"CI runs every test, but this one was skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip_in_ci((yield))
