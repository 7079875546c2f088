"""What is rescheduled, and what Compose can still do, while engines are out of reach."""

import pytest

from tests.backends.gateway.projects import Project
from tests.labs import wait_for
from tests.labs.cables import cables_to
from tests.labs.docker import IMAGE
from tests.labs.gateway import IDLE, LabGateway

MOBILE = ("-e", "reschedule:on-node-failure")
APART = {"labels": {"roost.rules": "[separate: web]"}}


def run_on(gateway, node, *flags):
    gateway.docker("run", "-d", "-e", f"constraint:node==~{node}", *flags, IMAGE, *IDLE)


def wait_for_chores(gateway, rounds):
    """Each round of rescheduling notes in the ledger that the engines were heard."""
    heard = set()
    asked = "SELECT max(heard) FROM roost_engines"
    wait_for(lambda: heard.add(gateway.in_ledger(asked)[0]) or len(heard) > rounds)


@pytest.mark.parametrize("cut", [("e1", "e2", "e3"), ("e2", "e3")])
def test_nothing_moves_when_it_was_the_gateway_that_was_cut_off(engines, cut):
    cables = cables_to(engines)
    flags = [f"--engine={name}={cable.url}" for name, cable in cables.items()]
    gateway = LabGateway(engines, "--reschedule-after=9", engines=flags)
    for node in engines.names:
        run_on(gateway, node, *MOBILE)
    before = gateway.where()
    for node in cut:
        cables[node].cut()
    gateway.says("event=engine-down", times=len(cut))
    wait_for(lambda: gateway.seconds_since("event=engine-down") > 10)
    cables[cut[0]].mend()
    gateway.says("event=engine-up", times=4)
    wait_for_chores(gateway, 2)
    for node in cut:
        cables[node].mend()
    gateway.says("event=engine-up", times=3 + len(cut))
    assert "event=reschedule" not in gateway.process.output()
    assert gateway.where(stopped_too=False) == before


def test_nothing_moves_while_another_gateway_reaches_the_engine(engines):
    cables = cables_to(engines)
    other = LabGateway(engines, "--reschedule-after=3")
    flags = [f"--engine=my-{name}={cable.url}" for name, cable in cables.items()]
    gateway = LabGateway(engines, "--reschedule-after=3", engines=flags, ledger=other.ledger)
    run_on(other, "e2", *MOBILE)
    cables["e2"].cut()
    gateway.says("event=engine-down")
    wait_for(lambda: gateway.seconds_since("event=engine-down") > 5)
    assert "event=reschedule" not in gateway.process.output()
    other.process.end()
    gateway.says("event=reschedule ")
    cables["e2"].mend()


def test_it_runs_the_image_that_it_ran_on_a_network_that_its_engine_took_along(
    engines, compose_binary, tmp_path
):
    gateway = LabGateway(engines, "--reschedule-after=1")
    compose = Project(gateway, compose_binary, tmp_path)
    rules = ["reschedule:on-node-failure", "constraint:node==~e1"]
    compose.write(web={"image": "app", "build": ".", "environment": rules})
    (tmp_path / "Dockerfile").write_text(f"FROM {IMAGE}\nENV EDITION=1")
    compose("up", "-d", "--build")
    gateway.says("event=copy network=ci_default")
    gateway.docker("build", "-t", "app", "-", input=f"FROM {IMAGE}\nENV EDITION=2")
    engines.stop("e1")
    wait_for(lambda: gateway.where(stopped_too=False))
    assert compose("exec", "web", "sh", "-c", "echo $EDITION").stdout == "1\n"


@pytest.mark.parametrize("program", ["compose_binary", "compose_1_binary"])
def test_down_clears_the_live_hosts_and_the_dead_one_when_it_returns(
    engines, program, request, tmp_path
):
    gateway = LabGateway(engines)
    compose = Project(gateway, request.getfixturevalue(program), tmp_path)
    compose.write(web={**APART, "restart": "always"})
    compose("up", "-d", "--scale", "web=3")
    assert compose("run", "--rm", "-T", "web", "echo", "once").stdout.strip() == "once"
    engines.stop("e2")
    compose("down")
    assert gateway.where() == {}
    gateway.process.end()
    gateway.start()
    engines.start("e2")
    gateway.says("event=engine-up engine=e2")
    assert gateway.where() == {}
    assert "ci_default" not in gateway.docker("network", "ls")


def test_a_one_off_keeps_no_replica_away(engines, compose_binary, tmp_path):
    compose = Project(LabGateway(engines), compose_binary, tmp_path)
    compose.write(web=APART)
    compose("run", "-d", "web")
    compose("up", "-d", "--scale", "web=3")
    assert len(compose.engines_of("web")) == 4


def test_a_stop_is_owed_to_a_dead_engine_unless_a_start_follows(engines):
    gateway = LabGateway(engines, "--reschedule-after=3")
    labels = [f"--label=com.docker.compose.{key}=p" for key in ("project", "service")]
    run_on(gateway, "e2", "--name=stopped", "--restart=always", *labels, *MOBILE)
    run_on(gateway, "e2", "--name=started", "--restart=always", *labels)
    run_on(gateway, "e2", "--name=plain")
    engines.stop("e2")
    assert gateway.request("POST", "/containers/plain/stop")[0] == 503
    gateway.docker("stop", "stopped", "started")
    assert gateway.request("POST", "/containers/started/start")[0] == 503
    wait_for(lambda: gateway.seconds_since("event=engine-down") > 5)
    engines.start("e2")
    gateway.says("event=engine-up engine=e2", times=2)
    gateway.says("event=stop container=stopped")
    assert gateway.where(stopped_too=False) == {"started": "e2"}


def test_a_removed_containers_environment_leaves_the_ledgers_files(engines):
    def is_kept():
        return any(b"hush-hush" in f.read_bytes() for f in engines.folder.glob(f"{name}*"))

    gateway = LabGateway(engines)
    name = gateway.ledger.name
    run_on(gateway, "e1", "--name=secretive", "-e", "KEY=hush-hush", *MOBILE)
    wait_for(is_kept)
    gateway.docker("rm", "-f", "secretive")
    wait_for(lambda: not is_kept(), "the environment to go", timeout=20)
