"""Stock `docker stack deploy` and `docker service`, through a gateway, on a real Swarm."""

import base64
import json
import signal

import pytest

from tests.backends.swarm.live import (
    denied,
    settles,
    spec_of,
    steering_in,
    tasks_of,
    wait_for_state,
)
from tests.backends.swarm.stacks import service
from tests.backends.swarm.test_deploy_live import rollback_target
from tests.labs import wait_for
from tests.labs.docker import IMAGE
from tests.labs.gateway import LabGateway

ON_JETSON = "node.hostname ==~ jetson-nano"
QUICK = ("--no-resolve-image", "--stop-grace-period=10ms", "--update-monitor=100ms")
FILE = """
version: "3.7"
services:
  sonar:
    image: lab/busybox
    command: sleep {seconds}
    stop_grace_period: 10ms
    deploy:
      placement:
        constraints:
        - node.hostname ==~ jetson-nano
      update_config: {{order: start-first, monitor: 100ms}}
    networks: [hull]
networks:
  hull:
"""


@pytest.fixture
def gateway(swarm):
    return LabGateway(swarm)


def deploy(gateway, text, *flags):
    arguments = ("stack", "deploy", "--resolve-image=never", *flags, "-c", "-", "s")
    return gateway.run("docker", *arguments, input=text, timeout=60)


def stack(**services):
    return json.dumps({"version": "3.7", "services": services})


def ruled(*rules, **options):
    return service(labels={"roost.rules": json.dumps(rules)}, **options)


def create(gateway, name, *flags, check=True):
    arguments = ("service", "create", *QUICK, "--name", name, *flags, IMAGE, "sleep", 10_001)
    return gateway.run("docker", *arguments, check=check, timeout=60)


def update(gateway, name, *flags, check=True):
    return gateway.run("docker", "service", "update", *flags, name, check=check, timeout=60)


def comes_to_rest(swarm):
    def is_leased():
        shared = swarm.api("/configs/roost-board")["Spec"]["Labels"]["roost.board"]
        return json.loads(shared)["lease"] or json.loads(shared)["claims"]

    wait_for(lambda: not steering_in(swarm) and not is_leased(), "no steering and no lease")


def test_a_soft_constraint_holds_through_updates_and_yields_when_its_node_is_down(swarm, gateway):
    deploy(gateway, FILE.format(seconds=10_001), "--detach=false")
    assert swarm.running("s_sonar") == {"jetson-nano": 1}
    assert len(tasks_of(swarm, "s_sonar")) == 1
    assert not steering_in(swarm)

    first = swarm.task_ids("s_sonar")
    deploy(gateway, FILE.format(seconds=10_002))
    comes_to_rest(swarm)
    second = swarm.task_ids("s_sonar")
    assert swarm.running("s_sonar") == {"jetson-nano": 1}
    assert second != first

    deploy(gateway, FILE.format(seconds=10_002))
    assert not steering_in(swarm)
    assert swarm.task_ids("s_sonar") == second
    assert len(tasks_of(swarm, "s_sonar")) == 2
    assert rollback_target(swarm, "s_sonar") == (1, 1)

    gateway.docker("service", "rm", "s_sonar")
    swarm.stop("jetson-nano")
    wait_for_state(swarm, "jetson-nano", "down")
    deploy(gateway, FILE.format(seconds=10_001))
    assert wait_for(lambda: swarm.running("s_sonar"), "a task") in ({"pi": 1}, {"nuc": 1})
    wait_for(lambda: len(swarm.api("/configs")) == 1, "the removed service's saved spec to go")


def test_no_task_is_removed_for_an_update_that_docker_refuses(swarm, gateway):
    create(gateway, "web", f"--constraint={ON_JETSON}", "--replicas=4", "--replicas-max-per-node=2")
    create(gateway, "rival", "--publish=8080:80")
    before = swarm.task_ids("web")
    refused = update(gateway, "web", "-d", "--replicas=2", "--publish-add=8080:80", check=False)
    assert "already in use" in refused.stderr
    assert swarm.task_ids("web") == before


def test_service_create_scale_update_and_rollback_follow_the_plan(swarm, gateway):
    wishes = ["node.hostname ==~ nuc", ON_JETSON]
    flags = [f"--constraint={each}" for each in (wishes[0], "node.platform.os==linux", wishes[1])]
    create(gateway, "web", *flags, "--replicas-max-per-node=2", "--update-parallelism=0")
    assert swarm.running("web") == {"nuc": 1}
    spec, first = spec_of(swarm, "web"), swarm.task_ids("web")
    assert json.loads(spec["Labels"]["roost.rules"]) == wishes
    assert spec["TaskTemplate"]["Placement"]["Constraints"] == [
        "node.platform.os==linux",
        "node.labels.roost.deny.web != yes",
    ]

    gateway.docker("service", "scale", "web=5")
    assert swarm.running("web") == {"nuc": 2, "jetson-nano": 2, "pi": 1}
    gateway.docker("service", "scale", "web=2")
    settles(swarm, "web", {"nuc": 2})
    assert first < swarm.task_ids("web")
    assert not steering_in(swarm)

    before = swarm.task_ids("web")
    update(gateway, "web", "--force", "--replicas=3")
    settles(swarm, "web", {"nuc": 2, "jetson-nano": 1})
    comes_to_rest(swarm)
    assert not before & swarm.task_ids("web")

    before = swarm.task_ids("web")
    gateway.docker("service", "rollback", "-d", "web")
    settles(swarm, "web", {"nuc": 2})
    assert swarm.task_ids("web") < before

    update(gateway, "web", "-d", "--constraint-add=node.hostname !=~ pi")
    rules = json.loads(spec_of(swarm, "web")["Labels"]["roost.rules"])
    assert rules == [*wishes, "node.hostname !=~ pi"]
    comes_to_rest(swarm)


def test_rules_between_services_hold_in_whichever_order_they_arrive(swarm, gateway):
    said = create(gateway, "app", "-d", '--label=roost.rules=[{"colocate": "db"}]').stderr
    assert "1 replica of app will be pending" in said
    assert "colocate: db" in said
    assert rollback_target(swarm, "app") is None
    create(gateway, "db", "-d")
    wait_for(lambda: swarm.running("app") and swarm.running("db"), "both to run", timeout=30)
    assert swarm.running("app") == swarm.running("db")

    # A rule that is added makes roost write to `b`, whose version the client has read already.
    deploy(gateway, stack(a=service(constraints=["node.hostname == pi"]), b=service(replicas=0)))
    settles(swarm, "s_a", {"pi": 1})
    untouched = swarm.task_ids("s_a")
    stale = gateway.request("GET", "/services/s_b")[1]
    a = ruled({"separate": "b"}, constraints=["node.hostname == pi"])
    deploy(gateway, stack(a=a))
    assert "roost.fence" in spec_of(swarm, "s_b")["Labels"]
    path = f"/services/s_b/update?version={stale['Version']['Index']}"
    stale["Spec"]["Mode"]["Replicated"]["Replicas"] = 4
    assert gateway.request("POST", path, stale["Spec"])[0] == 200
    settles(swarm, "s_b", {"nuc": 2, "jetson-nano": 2})
    status, answer = gateway.request("POST", path, stale["Spec"])
    assert (status, "update out of sequence" in answer["message"]) == (500, True)

    deploy(gateway, stack(a=a, b=service(replicas=4, version=2, update={"parallelism": 0})))
    wait_for(lambda: len(tasks_of(swarm, "s_b")) == 8, "the rollout")
    assert swarm.api("/nodes/pi")["ID"] not in {t.get("NodeID") for t in tasks_of(swarm, "s_b")}
    comes_to_rest(swarm)
    assert swarm.task_ids("s_a") == untouched


def test_a_held_rollout_blocks_nobody_and_is_undone_when_the_gateway_stops(swarm, gateway):
    create(gateway, "web", f"--constraint={ON_JETSON}", "--update-order=start-first")
    # With no healthy task, this rollout has no end.
    update(gateway, "web", "-d", "--health-cmd=false", "--health-start-period=1h", "--replicas=2")
    assert denied(swarm, "web") == {"pi", "nuc"}
    assert gateway.request("GET", "/services/web")[1]["Spec"]["Mode"]["Replicated"]["Replicas"] == 2

    create(gateway, "other", "--constraint=node.hostname ==~ nuc")
    assert swarm.running("other") == {"nuc": 1}
    update(gateway, "web", "-d", "--env-add=LATER=yes")
    assert denied(swarm, "web") == {"pi", "nuc"}

    gateway.process.send_signal(signal.SIGTERM)
    assert gateway.process.wait(30) == 0
    assert not steering_in(swarm)
    assert spec_of(swarm, "web")["Mode"]["Replicated"]["Replicas"] == 2


def test_a_failed_update_fails_the_client_and_costs_no_task(swarm, gateway):
    create(gateway, "web", f"--constraint={ON_JETSON}", "--update-order=start-first")
    before = swarm.task_ids("web")
    done = update(gateway, "web", "--entrypoint=/absent", check=False)
    assert (done.returncode, "update paused" in done.stdout + done.stderr) == (1, True)
    comes_to_rest(swarm)
    assert swarm.task_ids("web") == before
    assert gateway.request("GET", "/services/web")[1]["UpdateStatus"]["State"] == "paused"


def test_the_rest_of_swarms_api_is_relayed_or_refused(swarm, gateway):
    for flag, named in (
        ("--constraint=node.hostname =~ pi", "`node.hostname =~ pi`"),
        ('--label=roost.rules=[{"separate": "a b"}]', "`a b`"),
    ):
        done = create(gateway, "bad", flag, check=False)
        assert (done.returncode, named in done.stderr) == (1, True), done.stderr
    vast = {
        "Labels": {"roost.rules": "[separate: api]"},
        "Mode": {"Replicated": {"Replicas": 2**70}},
    }
    status, answer = gateway.request("POST", "/services/create", {"TaskTemplate": {}, **vast})
    assert (status, "at most 10,000 replicas" in answer["message"]) == (400, True)
    assert gateway.request("POST", "/services/create", {"TaskTemplate": []})[0] == 400
    absent = {"TaskTemplate": {"ContainerSpec": {"Image": IMAGE}}}
    assert gateway.request("POST", "/services/absent/update?version=1", absent)[0] == 404
    for verb in ("init", "join", "leave"):
        assert gateway.request("POST", f"/swarm/{verb}", {})[0] == 501

    container = {"Image": IMAGE, "Args": ["sh", "-c", "echo ping; sleep 999"], "StopGracePeriod": 1}
    placement = {"Constraints": ["node.role == manager"]}  # A restarted worker may give no logs.
    spec = {"Name": "plain", "TaskTemplate": {"ContainerSpec": container, "Placement": placement}}
    assert gateway.request("POST", "/services/create", spec)[0] == 201
    assert "PreviousSpec" not in swarm.api("/services/plain")
    assert not spec_of(swarm, "plain")["Labels"]
    assert not swarm.api("/configs")
    settles(swarm, "plain", {"pi": 1})
    wait_for(lambda: "ping" in gateway.docker("service", "logs", "plain"), "the service's log")

    version = swarm.api("/services/plain")["Version"]["Index"]
    del spec["TaskTemplate"]["Placement"]
    assert gateway.request("POST", f"/services/plain/update?version={version}", spec)[0] == 200
    assert spec_of(swarm, "plain")["TaskTemplate"]["Placement"] == {}
    assert (
        "AlreadyExists" in create(gateway, "plain", f"--constraint={ON_JETSON}", check=False).stderr
    )

    job = ("--name=job", "--mode=replicated-job", "--constraint=node.hostname ==~ pi")
    gateway.docker("service", "create", "-d", "--no-resolve-image", *job, IMAGE, "true")
    assert "PreviousSpec" not in swarm.api("/services/job")

    gateway.docker("secret", "create", "key", "-", input="hush")
    assert gateway.docker("secret", "ls", "--format={{.Name}}") == "key"
    gateway.docker("node", "update", "--label-add=disk=ssd", "nuc")
    assert swarm.api("/nodes/nuc")["Spec"]["Labels"] == {"disk": "ssd"}

    workers = LabGateway(swarm, engines=[f"--engine=nuc={swarm.url('nuc')}"])
    status, answer = workers.request("GET", "/services")
    assert (status, answer["message"].startswith("This node is not a swarm manager")) == (503, True)


def test_registry_credentials_are_neither_logged_nor_stored(swarm, gateway):
    token = base64.urlsafe_b64encode(b'{"username":"ann","password":"hush-hush"}').decode()
    folder = swarm.folder / "with-credentials"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"HttpHeaders": {"X-Registry-Auth": token}}))
    arguments = ("service", "create", "-d", *QUICK, "--name=web", f"--constraint={ON_JETSON}")
    gateway.docker("--config", folder, *arguments, "--replicas=0", IMAGE, "true")

    kept = json.dumps([swarm.api("/services"), swarm.api("/configs")]) + gateway.process.output()
    assert "event=service" in kept
    assert token not in kept
    assert "hush-hush" not in kept
