"""Builds deploy/Dockerfile with no registry, and runs the shipped stack and manifest on the result.

It takes some minutes, so it runs only when named: scripts/test tests/clients/docker/check_image.py
"""

import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import tomllib
from pathlib import Path

import pytest

from tests.backends.kubernetes.live import pod
from tests.backends.swarm.live import wait_until_released
from tests.backends.swarm.stacks import containers_of, deploy, service, set_availability
from tests.labs import DockerLab, LabUnavailable, wait_for
from tests.labs.kubelets import IMAGE, KubeletLab
from tests.labs.programs import cache_folder, run

ROOT = Path(__file__).parents[3]
ROOST_IMAGE = "lab/roost:1"
CONTROLLER = "roost_controller"
ITS_LABEL = f"label=com.docker.swarm.service.name={CONTROLLER}"
UNNEEDED = re.compile(r"/(site-packages|test|idlelib|tkinter|config-3[^/]*)$|\.opt-\d\.pyc$")

pytestmark = pytest.mark.lab


def pack_python(archive: Path) -> Path:
    """This machine's Python and the libraries that it links, at their own paths."""
    python = Path(sys.executable).resolve()
    library = Path(sysconfig.get_path("stdlib"))
    binaries = [python, *(library / "lib-dynload").glob("*.so")]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    files = {Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}
    # What wheels may expect of any Linux.
    system = next(path.parent for path in files if path.name == "libc.so.6")
    for name in ("libstdc++.so.6", "libgcc_s.so.1", "libpthread.so.0", "libdl.so.2", "librt.so.1"):
        files.add(system / name)
    with tarfile.open(archive, "w", dereference=True) as tar:
        for path in (python, library, *files, Path("/usr/share/python-wheels")):
            if path.exists():
                tar.add(path, filter=lambda entry: None if UNNEEDED.search(entry.name) else entry)
    return python


def wheels() -> Path:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    folder, pins = cache_folder("wheels"), ROOT / "requirements-dev.txt"
    download = [sys.executable, "-m", "pip", "download", "-q", "-c", pins, "-d", folder, *wanted]
    if subprocess.run([*download, "--no-index", "-f", folder], capture_output=True).returncode:
        run(*download)
    return folder


def copy_context(folder: Path) -> Path:
    for name in ("src", "deploy"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".dockerignore"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(wheels(), folder / "deploy/wheels", dirs_exist_ok=True)
    return folder


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """As `docker save` writes it."""
    base, archive = tmp_path_factory.mktemp("base"), tmp_path_factory.mktemp("image") / "roost.tar"
    try:
        with DockerLab(["builder"], swarm=False) as lab:
            python = pack_python(base / "python.tar")
            (base / "Dockerfile").write_text(
                f"FROM lab/busybox\nADD python.tar /\nRUN ln -s {python} /bin/python3\n"
            )
            lab.docker("build", "-t", "lab/python", base)
            context = copy_context(tmp_path_factory.mktemp("context"))
            flags = "--build-arg=BASE=lab/python", "-f", context / "deploy/Dockerfile"
            lab.docker("build", *flags, "-t", ROOST_IMAGE, context)
            lab.docker("save", "-o", archive, ROOST_IMAGE)
    except LabUnavailable as lack:
        pytest.skip(f"no Docker lab: {lack}")
    return archive


def deploy_stack(lab, image, **variables):
    for node in lab.managers:
        lab.docker("load", "-i", image, node=node)
    stack = ROOT / "deploy/roost-stack.yml"
    subprocess.run(
        ["docker", "stack", "deploy", "--resolve-image=never", "-c", stack, "roost"],
        env=lab.environ() | {"ROOST_IMAGE": ROOST_IMAGE, **variables},
        check=True,
    )


def log_of_controller(lab, node):
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return "".join(
        subprocess.run(["docker", "logs", container], env=lab.environ(node), **merged).stdout
        for container in lab.docker("ps", "-aq", "-f", ITS_LABEL, node=node).split()
    )


def node_of_controller(lab):
    """Waits until it has passed its health check."""

    def when_healthy():
        for node in lab.running_nodes():
            exited = lab.docker("ps", "-q", "-f", ITS_LABEL, "-f", "status=exited", node=node)
            assert not exited, log_of_controller(lab, node)
        return lab.healthy(CONTROLLER)

    (node,) = wait_for(
        when_healthy, "a healthy controller", timeout=240, longest_pause=1
    ).elements()
    return node


def test_the_controller_is_healthy_on_another_socket_and_stops_cleanly(docker_lab, image):
    lab = docker_lab(["pi"])
    deploy_stack(lab, image, ROOST_DOCKER_SOCKET=str(lab.socket_path()))
    (container,) = containers_of(lab, CONTROLLER, node_of_controller(lab))
    lab.docker("stop", container)
    assert lab.api(f"/containers/{container}/json")["State"]["ExitCode"] == 0


def test_the_controller_brings_a_task_home_also_after_the_leader_dies_under_it(docker_lab, image):
    lab = docker_lab(["m1", "m2", "m3", "home"], managers=3)
    leader = lab.lead_elsewhere()
    followers = set(lab.managers) - {leader}

    def runs_on(node):
        wait_for(lambda: lab.running("s_web") == {node: 1}, node, timeout=240, longest_pause=1)

    def is_brought_home():
        runs_on("m1")
        lab.start("home")
        runs_on("home")
        node = node_of_controller(lab)
        moved = "event=moved service=s_web from=m1 to=home"
        try:
            wait_for(lambda: moved in log_of_controller(lab, node), "the log", longest_pause=1)
        finally:
            print(log_of_controller(lab, node))
        wait_until_released(lab)
        return node

    set_availability(lab, "pause", *followers)
    deploy_stack(lab, image)
    wait_for(lambda: containers_of(lab, CONTROLLER, leader), "the controller's container")
    set_availability(lab, "active", *followers)
    rules = ["node.hostname != m2", "node.hostname != m3", "node.hostname ==~ home"]
    deploy(lab, web=service(constraints=rules))
    runs_on("home")

    lab.stop("home")
    assert is_brought_home() == leader == lab.leader()

    lab.stop(leader)
    lab.stop("home")
    assert is_brought_home() in followers


@pytest.fixture
def kubelets(image):
    try:
        with (
            tempfile.TemporaryDirectory(dir="/tmp") as folder,
            KubeletLab(Path(folder), "a", "b", accounts=True) as lab,
        ):
            lab.load(image)
            lab.start_scheduler()
            yield lab
            print(lab.logs("roost"))
    except LabUnavailable as lack:
        pytest.skip(f"no kubelets: {lack}")


def test_the_scheduler_binds_from_a_pod_and_its_standby_takes_over(kubelets):
    api = kubelets.api
    manifest = (ROOT / "deploy/roost-scheduler.yaml").read_text()
    kubectl = [kubelets.programs / "kubectl", "--kubeconfig", kubelets.kubeconfig]
    kubectl += ["--cache-dir", kubelets.folder / "kubectl"]
    subprocess.run(
        [*kubectl, "apply", "--warnings-as-errors", "-f", "-"],
        input=manifest.replace("registry.example/roost", ROOST_IMAGE).encode(),
        check=True,
    )

    def ready(app):
        return {
            each["metadata"]["name"]: each
            for each in api.items("Pod", labelSelector=f"app={app}")
            if "deletionTimestamp" not in each["metadata"]
            and any(status["ready"] for status in each["status"].get("containerStatuses", ()))
        }

    def both_schedulers():
        wait_for(lambda: len(ready("roost-scheduler")) == 2, "two ready schedulers", timeout=240)
        return ready("roost-scheduler")

    def leader_among(names):
        lease = api.request(
            "GET", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/roost"
        )
        holder = lease["spec"].get("holderIdentity") or ""
        return next((name for name in names if holder.startswith(name)), None)

    def is_bound_by(scheduler, name):
        api.create(pod(name, containers=[{"name": "main", "image": IMAGE}]))
        wait_for(lambda: ready(name), f"{name} to run")
        return wait_for(lambda: f"default/{name}" in kubelets.logs("roost", scheduler), "the log")

    schedulers = both_schedulers()
    assert {each["spec"]["nodeName"] for each in schedulers.values()} == {"a", "b"}
    leader = wait_for(lambda: leader_among(schedulers), "a leader")
    assert is_bound_by(leader, "first")

    # Cordoned, so that the leader's replacement can't win the Lease in the standby's place.
    run(*kubectl, "cordon", "a", "b")
    api.delete(schedulers.pop(leader), grace_seconds=30)
    standby = wait_for(lambda: leader_among(schedulers), "the standby to lead")
    run(*kubectl, "uncordon", "a", "b")
    assert is_bound_by(standby, "second")
    statuses = [each["status"]["containerStatuses"] for each in both_schedulers().values()]
    assert [status["restartCount"] for (status,) in statuses] == [0, 0]
