"""`roost deploy` on real engines, with no controller."""

import asyncio
import json
import signal
import subprocess
from collections import Counter

import pytest

from roost.backends.swarm import history
from roost.backends.swarm.fences import plan_fences
from roost.backends.swarm.view import Observer
from roost.clients.docker import DockerClient, find_endpoint
from tests.backends.swarm.live import denied, settles, steering_in
from tests.backends.swarm.stacks import deploy, service, stack, stock_deploy
from tests.labs import wait_for

NODES = ("pi", "jetson-nano", "nuc")
SHORT_JOB = {"command": ["true"]}
PREFERS_JETSON = ["node.hostname ==~ jetson-nano"]


def label(lab, each):
    for node, text in zip(NODES, each, strict=True):
        lab.docker("node", "update", "--label-add", text, node)


def share_of_memory(lab, share):
    whole = lab.api("/nodes")[0]["Description"]["Resources"]["MemoryBytes"]
    return {"reservations": {"memory": f"{int(whole * share) >> 20}M"}}


def ask(lab, question):
    async def connected():
        async with DockerClient(find_endpoint(lab.url(), None, lab.environ())) as client:
            return await question(client)

    return asyncio.run(connected())


def rollback_target(lab, name):
    spec = ask(lab, lambda client: history.previous_spec(client, lab.api(f"/services/{name}")))
    if spec is None:
        return None
    version = int(spec["TaskTemplate"]["ContainerSpec"]["Args"][1]) - 10_000
    return version, spec["Mode"]["Replicated"]["Replicas"]


def assert_at_rest(lab):
    """No steering is left, and a controller would find no fence to mend."""
    assert not steering_in(lab)
    assert {node["Spec"]["Availability"] for node in lab.api("/nodes")} == {"active"}
    assert not plan_fences(ask(lab, lambda client: Observer(client).look()))


def test_a_preferred_node_keeps_its_task_through_updates(swarm):
    done = deploy(swarm, web=service(constraints=PREFERS_JETSON))
    assert swarm.running("s_web") == {"jetson-nano": 1}
    assert "jetson-nano" in done.stdout
    assert "no `roost controller` is running, so after a failover, web won't" in done.stderr
    assert len(swarm.api("/tasks")) == 1
    assert rollback_target(swarm, "s_web") is None

    for version, order in ((2, "stop-first"), (3, "start-first")):
        web = service(constraints=PREFERS_JETSON, version=version, update={"order": order})
        before = swarm.task_ids("s_web")
        deploy(swarm, "--detach", web=web)
        assert swarm.running("s_web") == {"jetson-nano": 1}
        assert swarm.task_ids("s_web") != before
        assert len(swarm.api("/tasks")) == version
        assert rollback_target(swarm, "s_web") == (version - 1, 1)
        assert_at_rest(swarm)

    before = swarm.task_ids("s_web")
    deploy(swarm, "--detach=false", web=web)
    assert swarm.task_ids("s_web") == before
    assert len(swarm.api("/tasks")) == 3
    assert rollback_target(swarm, "s_web") == (2, 1)
    assert_at_rest(swarm)


def test_fast_nodes_fill_first_and_a_rollout_leaves_them_full(swarm):
    label(swarm, each=("speed=slow", "speed=fast", "speed=fast"))
    common = {"constraints": ["node.labels.speed ==~ fast"], "replicas": 5}
    common |= {"resources": share_of_memory(swarm, 0.4), "update": {"parallelism": 5}}
    deploy(swarm, web=service(**common))
    assert swarm.running("s_web") == {"jetson-nano": 2, "nuc": 2, "pi": 1}
    assert len(swarm.api("/tasks")) == 5

    deploy(swarm, web=service(**common, version=2))
    assert swarm.running("s_web") == {"jetson-nano": 2, "nuc": 2, "pi": 1}
    assert_at_rest(swarm)


def test_hard_rules_are_fenced_from_the_first_task(swarm):
    label(swarm, each=("size=s", "size=xl", "size=spot-xl"))
    stack = {
        "agent": service(mode="global", rules=["node.labels.size == *xl"]),
        "job": service(mode="replicated-job", rules=[{"assign": "nuc"}], extra=SHORT_JOB),
        "app": service(rules=[{"colocate": "b"}]),
        "a": service(rules=[{"separate": "b"}], constraints=PREFERS_JETSON),
    }
    del stack["job"]["deploy"]["update_config"]
    deploy(swarm, "-d", a=stack["a"])
    deploy(swarm, **stack, b=service(replicas=2, constraints=PREFERS_JETSON))
    assert swarm.running("s_agent") == {"jetson-nano": 1, "nuc": 1}
    assert swarm.running("s_a") == {"jetson-nano": 1}
    assert swarm.running("s_b").total() == 2
    assert "jetson-nano" not in swarm.running("s_b")
    assert set(swarm.running("s_app")) <= set(swarm.running("s_b"))
    assert len(swarm.api("/tasks")) == 7
    job = swarm.api("/services/s_job")["Spec"]["TaskTemplate"]
    assert job["Placement"]["Constraints"] == ["node.hostname == nuc"]
    assert_at_rest(swarm)


def job(*rules, replicas=2, **extra):
    found = service(
        mode="replicated-job", rules=[*rules], replicas=replicas, extra=SHORT_JOB | extra
    )
    del found["deploy"]["update_config"]
    return found


def latest_run(lab, name, count=2, state="complete"):
    """Its nodes, once it has so many tasks in that state."""

    def nodes():
        found = lab.api(f"/services/s_{name}")
        run = found["ID"], found["JobStatus"]["JobIteration"], state
        ids = [
            task["NodeID"]
            for task in lab.api("/tasks")
            if (task["ServiceID"], task.get("JobIteration"), task["Status"]["State"]) == run
        ]
        return len(ids) == count and {
            lab.api(f"/nodes/{n}")["Description"]["Hostname"] for n in ids
        }

    return wait_for(nodes)


def test_a_job_keeps_the_hard_rules_that_no_stock_constraint_can_express(swarm):
    for node in ("pi", "nuc"):
        done = deploy(
            swarm,
            "--timeout=60",
            db=service(constraints=[f"node.hostname == {node}"]),
            picky=job(f"node.hostname == {node[0]}*"),
            near=job({"colocate": "db"}),
            apart=job({"separate": "db"}),
            slow=job({"colocate": "db"}, command=["sleep", "999"]),
        )
        assert "is a job" not in done.stderr
        assert latest_run(swarm, "picky") == latest_run(swarm, "near") == {node}
        assert latest_run(swarm, "slow", state="running") == {node}
        assert node not in latest_run(swarm, "apart")
    assert_at_rest(swarm)


def test_a_job_of_no_replicas_keeps_its_rules_when_it_is_scaled(swarm):
    db = service(constraints=["node.hostname == pi"])
    deploy(swarm, "--timeout=60", db=db, near=job({"colocate": "db"}, replicas=0))
    found = swarm.api("/services/s_near")
    found["Spec"]["Mode"]["ReplicatedJob"] = {"MaxConcurrent": 3, "TotalCompletions": 3}
    path = f"/services/s_near/update?version={found['Version']['Index']}"
    swarm.api(path, method="POST", body=found["Spec"])
    assert latest_run(swarm, "near", 3) == {"pi"}


@pytest.mark.parametrize("flags", [["--timeout=60"], ["--detach"]], ids=["waited", "detached"])
def test_a_global_service_keeps_off_the_nodes_of_a_job_that_starts_with_it(swarm, flags):
    apart = job({"separate": "db"}, command=["sleep", "999"])
    deploy(swarm, *flags, db=service(mode="global"), apart=apart)
    taken = latest_run(swarm, "apart", state="running")
    (free,) = set(swarm.names) - taken
    settles(swarm, "s_db", {free: 1})
    db_id = swarm.api("/services/s_db")["ID"]
    assert sum(task["ServiceID"] == db_id for task in swarm.api("/tasks")) == 1


def test_a_forced_job_that_fits_nowhere_stays_pending(swarm):
    services = {"db": service(replicas=0), "near": job({"colocate": "db"})}
    assert deploy(swarm, **services, check=False).returncode == 1
    deploy(swarm, "--force", "--timeout=5", **services, check=False)

    def errors():
        job_id = swarm.api("/services/s_near")["ID"]
        statuses = [t["Status"] for t in swarm.api("/tasks") if t["ServiceID"] == job_id]
        assert all(each["State"] in ("new", "pending") for each in statuses)
        return [each["Err"] for each in statuses if "Err" in each]

    assert "constraints not satisfied on 3 nodes" in wait_for(errors)[0]


@pytest.mark.parametrize("first", [deploy, stock_deploy])
def test_a_job_stays_with_its_volume(swarm, first):
    backup = job(replicas=1, volumes=["data:/data"])
    first(swarm, backup=backup)
    (home,) = latest_run(swarm, "backup", 1)
    for _ in range(2):
        # Swarm would rather have a node with fewer tasks.
        busy = service(constraints=[f"node.hostname == {home}"], replicas=3)
        done = deploy(swarm, "--timeout=60", backup=backup, busy=busy)
        assert f"backup stays with its volume s_data on {home}" in " ".join(done.stdout.split())
        assert latest_run(swarm, "backup", 1) == {home}
    assert_at_rest(swarm)
    swarm.docker("node", "update", "--availability=drain", home)
    assert deploy(swarm, "--timeout=20", backup=backup, check=False).returncode == 1


def test_scaling_follows_the_plan_and_restarts_nothing(swarm):
    deploy(swarm, web=service(replicas=3))
    first = swarm.task_ids("s_web")
    deploy(swarm, web=service(replicas=6, constraints=PREFERS_JETSON))
    assert swarm.running("s_web") == {"pi": 1, "jetson-nano": 4, "nuc": 1}
    second = swarm.task_ids("s_web")
    assert first < second

    deploy(swarm, web=service(constraints=PREFERS_JETSON))
    assert swarm.task_ids("s_web") == second
    assert rollback_target(swarm, "s_web") == (1, 3)
    assert_at_rest(swarm)


def test_new_rules_move_the_task_and_no_room_means_a_move_back(swarm):
    big = {"resources": share_of_memory(swarm, 0.6), "update": {"order": "start-first"}}
    deploy(swarm, "-d", web=service(rules=["node.hostname == p*"], **big))
    wait_for(lambda: swarm.running("s_web") == {"pi": 1})
    rules = ["node.hostname == n* || node.hostname == j*", *PREFERS_JETSON]
    deploy(swarm, web=service(rules=rules, **big))
    assert swarm.running("s_web") == {"jetson-nano": 1}
    assert_at_rest(swarm)

    done = deploy(swarm, web=service(rules=rules, version=2, **big))
    assert "back to jetson-nano" in done.stderr
    assert swarm.running("s_web") == {"jetson-nano": 1}
    assert rollback_target(swarm, "s_web") == (1, 1)
    assert_at_rest(swarm)


def test_a_refusal_or_a_dry_run_changes_nothing(swarm):
    def everything():
        lists = [swarm.api(f"/{kind}") for kind in ("services", "configs")]
        networks = [each["Id"] for each in swarm.api("/networks") if each["Scope"] == "swarm"]
        return lists, networks, [n["Version"] for n in swarm.api("/nodes")]

    before = everything()
    crowded = service(replicas=4, rules=[{"separate": "web"}])
    done = deploy(swarm, "-q", check=False, web=crowded)
    assert (done.returncode, "separate: web" in done.stdout) == (1, True)
    assert "nothing was deployed" in done.stderr

    with_data = service(extra={"volumes": ["/tmp:/data"]})
    assert "leaves this data behind" in deploy(swarm, "--dry-run", web=with_data).stderr

    done = deploy(swarm, check=False, web=service(extra={"init": [1]}))
    assert (done.returncode, "docker refuses it" in done.stderr) == (2, True)
    assert everything() == before

    deploy(swarm, "--force", web=crowded)
    assert swarm.running("s_web") == Counter(NODES)
    assert swarm.api("/services/s_web")["Spec"]["Mode"]["Replicated"]["Replicas"] == 4


def test_everything_else_reaches_swarm_as_from_the_stock_command(swarm, tmp_path):
    folder = tmp_path / "a$b"
    folder.mkdir()
    (folder / "token").write_text("hush")
    (folder / "vars").write_text("FROM_FILE=1\n")
    (folder / ".env").write_text("UNSET=wrong\n")
    (folder / "stack.yml").write_text("""
version: "3.7"
services:
  web:
    image: lab/busybox
    command: [sh, -c, 'echo $$HOME; sleep 9999']
    stop_grace_period: 10ms
    read_only: ${FLAG}
    env_file: vars
    environment: {PASSWORD: "${PASSWORD}", OTHER: "${UNSET:-é}", INHERITED: , NUMBER: 1.5}
    volumes: ["./:/here:ro"]
    secrets: [{source: token, mode: 0440}]
    configs: [settings]
    networks: [overlay]
    deploy: {replicas: "${COUNT}", endpoint_mode: dnsrr, labels: [cost=$$5]}
networks: {overlay: }
secrets: {token: {file: ./token}}
configs: {settings: {file: vars}}
""")
    variables = {"PASSWORD": 'pa$s: "w"', "FLAG": "true", "COUNT": "1", "INHERITED": "yes"}
    arguments = ("deploy", "-c", "a$b/stack.yml", "--resolve-image", "never", "s")
    done = swarm.roost(*arguments, env=variables, cwd=tmp_path)
    spec = swarm.api("/services/s_web")["Spec"]
    assert "pa$s" not in done.stdout + done.stderr + json.dumps(spec["Labels"])
    assert 'PASSWORD=pa$s: "w"' in spec["TaskTemplate"]["ContainerSpec"]["Env"]

    subprocess.run(
        ["docker", "stack", *arguments],
        env=swarm.environ() | variables,
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    assert swarm.api("/services/s_web")["Spec"] == spec


def test_tasks_that_cannot_start_fail_the_deploy(swarm):
    deploy(swarm, "-d", web=service(constraints=PREFERS_JETSON), old=service(replicas=0))
    healthy = wait_for(lambda: swarm.task_ids("s_web"))
    broken = {"extra": {"command": ["no-such-program"]}, "constraints": PREFERS_JETSON}
    web = service(**broken, update={"order": "start-first", "monitor": "5s"})
    done = deploy(swarm, "--prune", check=False, web=web, new=service(**broken))
    assert done.returncode == 1
    assert "web: Swarm paused the update, since a task failed on jetson-nano" in done.stderr
    assert "new: a task has failed 3 times" in done.stderr
    assert "no-such-program" in done.stderr
    specs = {each["Spec"]["Name"]: each["Spec"] for each in swarm.api("/services")}
    assert specs.keys() == {"s_web", "s_new"}
    assert "roost.steering" not in json.dumps(specs)
    assert swarm.task_ids("s_web") == healthy
    assert swarm.api("/services/s_web")["UpdateStatus"]["State"] == "paused"
    assert_at_rest(swarm)


def start_slow_update(lab, tmp_path):
    """Returns once the rollout is held to its node, and waits for a health check with no end."""
    deploy(lab, "-d", web=service(constraints=PREFERS_JETSON))
    wait_for(lambda: lab.running("s_web"))
    only_elsewhere = ["CMD-SHELL", "[ $$(hostname) != jetson-nano ]"]
    check = {"test": only_elsewhere, "interval": "200ms", "retries": 10_000}
    extra = {"healthcheck": check, "hostname": "{{.Node.Hostname}}"}
    web = service(constraints=PREFERS_JETSON, extra=extra, update={"order": "start-first"})
    (tmp_path / "s.yml").write_text(json.dumps({"services": {"web": web}}))
    process = lab.spawn_roost("deploy", "-c", tmp_path / "s.yml", "--resolve-image", "never", "s")
    wait_for(lambda: "0 updated" in process.output(), "the rollout")
    assert denied(lab, "s_web") == {"pi", "nuc"}
    return process


def test_an_interrupt_reopens_the_nodes(swarm, tmp_path):
    process = start_slow_update(swarm, tmp_path)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert not steering_in(swarm)
    assert swarm.api("/services/s_web")["UpdateStatus"]["State"] == "updating"
    assert rollback_target(swarm, "s_web") == (1, 1)


def test_with_the_preferred_node_down_tasks_run_elsewhere(swarm, tmp_path):
    process = start_slow_update(swarm, tmp_path)
    swarm.stop("jetson-nano")
    assert process.wait(90) == 0, process.output()
    assert set(swarm.running("s_web")) in ({"pi"}, {"nuc"})

    done = deploy(swarm, other=service(constraints=PREFERS_JETSON))
    assert "1 wish unmet" in done.stdout
    assert set(swarm.running("s_other")) in ({"pi"}, {"nuc"})
    assert_at_rest(swarm)


def test_an_edit_is_judged_against_the_running_stack(swarm, tmp_path):
    published = {"ports": ["8443:443"]}
    deploy(swarm, web=service(extra=published))
    refused = deploy(swarm, check=False, to="t", other=service(extra=published))
    assert refused.returncode == 1
    assert "s/web publishes 8443/tcp too" in refused.stderr
    assert len(swarm.api("/services")) == 1

    def planned(web):
        (tmp_path / "s.yml").write_text(stack(web=web))
        flags = ("-f", tmp_path / "s.yml", "--stack", "s", "-o", "json")
        (outcome,) = json.loads(swarm.roost("plan", *flags, check=False).stdout)["workloads"]
        return outcome.get("replaced"), outcome["unplaced"]

    assert planned(service(extra=published)) == (None, 0)
    assert planned(service(resources=share_of_memory(swarm, 0.5))) == (1, 0)
    assert planned(service(resources=share_of_memory(swarm, 2))) == (1, 1)
    assert planned(service(constraints=["node.hostname == nowhere"])) == (1, 1)
