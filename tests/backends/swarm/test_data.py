"""A service stays with its named local volumes, through crashes, drains and stock deploys."""

import json

import pytest

from tests.backends.swarm.live import (
    Controller,
    sampled,
    settles,
    spec_of,
    tasks_of,
    wait_for_state,
)
from tests.backends.swarm.stacks import (
    containers_of,
    deploy,
    labelled,
    service,
    set_availability,
    spawn_deploy,
    stack,
    status_of,
    stock_deploy,
    update_state,
    version_of,
)
from tests.labs import wait_for

NODES = ("m", "a", "b")
PREFERS_A = "node.hostname ==~ a"
DATA = {"volumes": ["data:/data"]}
BROKEN = {"entrypoint": ["sh", "-c", "sleep 0.5; exit 1"]}
# Left to itself, Swarm would choose any other node.
BUSY = service(replicas=3, constraints=["node.hostname == a"])


def db(*rules, extra=None, **options):
    return labelled(*rules or [PREFERS_A], extra=DATA | (extra or {}), **options)


def nodes_with_volume(swarm):
    return {n for n in swarm.running_nodes() if "s_data" in swarm.docker("volume", "ls", node=n)}


def data_labels(swarm):
    labels = {n: swarm.api(f"/nodes/{n}")["Spec"]["Labels"] for n in swarm.names}
    return {node: each.get("roost.data.s_db.s_data") for node, each in labels.items()}


def is_pending(swarm, name="s_db"):
    wanted = [t for t in tasks_of(swarm, name) if t["DesiredState"] in ("ready", "running")]
    return any(
        task["Status"]["State"] == "pending" and task["Status"].get("Err") for task in wanted
    )


def runs_version(swarm, version):
    running = [t for t in tasks_of(swarm, "s_db") if t["ID"] in swarm.task_ids("s_db")]
    return [version_of(task["Spec"]) for task in running] == [version]


def test_with_no_controller_it_stays_through_a_crash_and_bad_releases(swarm):
    done = deploy(swarm, busy=BUSY, db=db())
    assert "db stays with its volume s_data on a, and waits" in done.stdout
    assert "leaves this data behind" not in done.stderr
    first = swarm.task_ids("s_db")
    swarm.docker("kill", *containers_of(swarm, "s_db", "a"), node="a")
    wait_for(lambda: swarm.task_ids("s_db") - first, "the restart")

    failing = db(version=2, extra=BROKEN, update={"monitor": "5s", "failure_action": "rollback"})
    assert "rolled the update back" in deploy(swarm, busy=BUSY, db=failing, check=False).stderr
    wait_for(lambda: runs_version(swarm, 1), "the rollback")
    looping = db(version=3, extra=BROKEN, update={"monitor": "5s"})
    assert deploy(swarm, busy=BUSY, db=looping, check=False).returncode == 1
    wait_for(lambda: sum(version_of(t["Spec"]) == 3 for t in tasks_of(swarm, "s_db")) > 2)
    swarm.roost("rollback", "s_db")
    wait_for(lambda: runs_version(swarm, 1), "the rollback")
    assert nodes_with_volume(swarm) == {"a"}


def test_it_waits_for_a_drained_node_and_nobody_is_evicted_for_it(swarm):
    app = service(replicas=4, rules=[{"separate": "db"}])
    deploy(swarm, db=db(), app=app)
    apps, controller = swarm.task_ids("s_app"), Controller(swarm)
    planned = json.loads(swarm.roost("plan", "--down", "a", "-o", "json", check=False).stdout)
    assert {w["name"]: w["unplaced"] for w in planned["workloads"]} == {"s/db": 1, "s/app": 0}

    set_availability(swarm, "drain", "a")
    wait_for(lambda: "a, where its data is" in " ".join(controller.lines("wait")))
    controller.looks_again()
    code, found = status_of(swarm, "s_db")
    assert (code, found["running"], found["waiting"]) == (1, 0, "a, where its data is")
    assert not json.loads(swarm.roost("rebalance", "-o", "json", check=False).stdout)["changes"]
    assert sum("where its data is" in line for line in controller.lines("wait")) == 1

    kept = swarm.roost("uninstall", "--dry-run").stdout
    assert "Not now: s_db waits for its data, and would start on an empty volume" in kept
    done = deploy(swarm, db=db(), app=app, web=service())
    assert "db stays short of replicas" in done.stderr
    assert swarm.running("s_web").total() == 1
    assert deploy(swarm, db=db(replicas=2), app=app, check=False).returncode == 1

    # Swarm never again tries a task that was pending at a write to its service.
    swarm.docker("service", "update", "-d", "--no-resolve-image", "--label-add=a=b", "s_db")
    set_availability(swarm, "active", "a")
    settles(swarm, "s_db", {"a": 1})
    assert swarm.task_ids("s_app") == apps
    assert nodes_with_volume(swarm) == {"a"}


@pytest.mark.parametrize("rules", [[PREFERS_A], ["node.hostname == a || node.hostname == z"]])
def test_after_a_stock_deploy_it_is_called_back_and_never_shares_its_volume(swarm, rules):
    slow = {"stop_grace_period": "3s"}
    deploy(swarm, busy=BUSY, db=db(*rules, extra=slow))
    controller = Controller(swarm)
    controller.looks_again(1)
    with sampled(lambda: swarm.containers("a").count("s_db")) as writers:
        stock_deploy(swarm, busy=BUSY, db=db(*rules, version=2, extra=slow))
        assert "service=s_db" in controller.says("recall")
        wait_for(lambda: runs_version(swarm, 2) and swarm.running("s_db") == {"a": 1})
    assert max(writers) == 1
    assert not [n for n in ("m", "b") if containers_of(swarm, "s_db", n)]
    wait_for(lambda: "roost.deny" not in json.dumps([n["Spec"] for n in swarm.api("/nodes")]))


def test_a_bad_stock_release_is_still_rolled_back_to_its_data(swarm):
    update = {"monitor": "5s", "failure_action": "rollback"}
    deploy(swarm, busy=BUSY, db=db(update=update, extra={"stop_grace_period": "2s"}))
    controller = Controller(swarm)
    controller.looks_again(1)
    stock_deploy(swarm, busy=BUSY, db=db(version=2, extra=BROKEN, update=update))
    controller.says("rollback")
    wait_for(lambda: runs_version(swarm, 1) and swarm.running("s_db") == {"a": 1})
    assert spec_of(swarm, "s_db")["UpdateConfig"]["FailureAction"] == "rollback"


def test_a_stock_deploy_does_not_strand_a_bind_on_a_forbidden_node(swarm):
    def files(version):
        rule, bind = "node.hostname == a || node.hostname == z", {"volumes": ["/tmp:/data"]}
        return {"busy": BUSY, "db": labelled(rule, version=version, extra=bind)}

    deploy(swarm, **files(1))
    stock_deploy(swarm, **files(2))
    wait_for(lambda: update_state(swarm, "s_db") == "completed")
    assert "a" not in swarm.running("s_db")
    Controller(swarm)
    settles(swarm, "s_db", {"a": 1})


def test_a_stock_rollout_does_not_stack_replicas_when_a_node_goes(swarm):
    def web(version):
        update = {"delay": "1h"}
        return labelled({"separate": "web"}, version=version, replicas=len(NODES), update=update)

    deploy(swarm, web=web(1))
    controller = Controller(swarm)
    stock_deploy(swarm, web=web(2))
    controller.says("fence")
    set_availability(swarm, "drain", "a")
    wait_for(lambda: any("Err" in task["Status"] for task in tasks_of(swarm, "s_web")))
    settles(swarm, "s_web", {"m": 1, "b": 1})


def test_data_is_found_again_after_the_stack_was_removed_and_move_lets_it_go(swarm):
    deploy(swarm, db=db())
    swarm.docker("service", "rm", "s_db")
    deploy(swarm, renamed=db("node.hostname ==~ b"), backup=service(extra=DATA))
    assert swarm.running("s_renamed") == swarm.running("s_backup") == {"a": 1}

    refused = deploy(swarm, renamed=db("node.hostname == b"), check=False)
    assert (refused.returncode, "the data is on a" in refused.stdout) == (1, True)
    deploy(swarm, renamed=db("node.hostname == b", {"move": "stop-first"}))
    assert swarm.running("s_renamed") == {"b": 1}
    deploy(swarm, renamed=db(PREFERS_A, version=2))
    assert swarm.running("s_renamed") == {"b": 1}


def test_each_replica_waits_for_its_own_copy_and_a_new_one_gets_another_node(swarm):
    deploy(swarm, db=service(replicas=2, extra=DATA, constraints=["node.hostname !=~ m"]))
    set_availability(swarm, "drain", "a")
    wait_for(lambda: is_pending(swarm), "a pending replica")
    assert swarm.running("s_db") == {"b": 1}
    set_availability(swarm, "active", "a")
    settles(swarm, "s_db", {"a": 1, "b": 1})

    Controller(swarm)
    swarm.docker("service", "scale", "-d", "s_db=3")
    settles(swarm, "s_db", {"a": 1, "b": 1, "m": 1})

    swarm.docker("service", "scale", "-d", "s_db=1")
    wait_for(lambda: sorted(data_labels(swarm).values()) == ["spare", "spare", "yes"])
    (home,) = swarm.running("s_db")
    assert data_labels(swarm)[home] == "yes"


def test_a_node_that_was_only_cut_off_gets_no_second_writer(swarm):
    deploy(swarm, db=db(extra={"stop_grace_period": "3s"}))
    first, controller = swarm.task_ids("s_db"), Controller(swarm)
    with swarm.frozen("a"):
        wait_for_state(swarm, "a", "down")
        assert "deny=s_db" in controller.says("label")
        assert "a stays closed to s_db" in swarm.roost("unpin").stdout
    with sampled(lambda: swarm.containers("a").count("s_db")) as writers:
        wait_for(lambda: swarm.task_ids("s_db") - first, "its new task")
    assert max(writers) == 1


def test_a_service_whose_node_has_left_waits_until_it_is_given_another(swarm):
    deploy(swarm, db=db())
    controller = Controller(swarm)
    swarm.leave("a")
    wait_for(lambda: is_pending(swarm), "a pending replica")
    controller.looks_again()
    assert "--label-add roost.data.s_db.s_data=yes" in status_of(swarm, "s_db")[1]["waiting"]
    assert not swarm.running("s_db")
    swarm.docker("node", "update", "--label-add", "roost.data.s_db.s_data=yes", "b")
    settles(swarm, "s_db", {"b": 1})


def test_a_refused_deploy_leaves_no_note_of_data(swarm):
    text = json.loads(stack(db=db(extra={"networks": ["absent"]})))
    text["networks"] = {"absent": {"external": True}}
    done = swarm.roost("deploy", "-c", "-", "s", input=json.dumps(text), check=False)
    assert done.returncode == 3
    assert not any(node["Spec"]["Labels"] for node in swarm.api("/nodes"))


def test_a_count_that_is_raised_and_lowered_again_keeps_the_first_copy(swarm):
    set_availability(swarm, "pause", "a", "m")
    deploy(swarm, db=db())
    set_availability(swarm, "active", "a", "m")
    first = swarm.task_ids("s_db")
    deploy(swarm, db=db(replicas=2))
    assert swarm.running("s_db") == {"a": 1, "b": 1}
    assert "no longer uses its copy of s_data on a," in deploy(swarm, db=db(replicas=1)).stdout
    assert swarm.task_ids("s_db") == first
    assert data_labels(swarm) == {"m": None, "a": "spare", "b": "yes"}
    assert "restart it on an empty volume" in swarm.roost("uninstall", "--dry-run").stdout


@pytest.mark.parametrize(("extra", "finished"), [({}, 1), ({"ports": ["8080:80"]}, 0)])
def test_one_that_has_done_its_work_is_sound_unless_it_is_a_server(swarm, extra, finished):
    once = db(extra=extra | {"command": ["true"]}, restart_policy={"condition": "on-failure"})
    deploy(swarm, "--detach", db=once)
    wait_for(lambda: [t["DesiredState"] for t in tasks_of(swarm, "s_db")] == ["shutdown"])
    code, found = status_of(swarm, "s_db")
    assert (code, found["running"], found["finished"]) == (1 - finished, 0, finished)


def test_a_crash_loop_is_not_sound_even_while_a_task_runs(swarm):
    deploy(swarm, "--detach", db=db(extra={"command": ["sh", "-c", "sleep 1.5; exit 1"]}))

    def verdict_while_it_runs():
        code, found = status_of(swarm, "s_db")
        return found["running"] and found["restarting"] and [code]

    assert wait_for(verdict_while_it_runs, "three failures") == [1]


def test_a_stock_rollback_of_roosts_first_deploy_stays_with_the_data(swarm):
    set_availability(swarm, "pause", "m", "b")
    stock_deploy(swarm, busy=BUSY, db=service(extra=DATA))
    settles(swarm, "s_db", {"a": 1})
    set_availability(swarm, "active", "m", "b")
    deploy(swarm, busy=BUSY, db=service(version=2, extra=DATA))
    swarm.docker("service", "rollback", "-d", "s_db")
    wait_for(lambda: runs_version(swarm, 1), "the rollback")
    assert nodes_with_volume(swarm) == {"a"}


def test_a_rollback_and_a_new_service_wait_for_the_old_container(swarm):
    slow = {"stop_grace_period": "3s"}
    deploy(swarm, db=db(extra=slow))
    with sampled(lambda: swarm.containers("a").count("s_db")) as writers:
        spawn_deploy(swarm, db=db(version=2, extra=slow))
        wait_for(lambda: update_state(swarm, "s_db") == "updating")
        swarm.roost("rollback", "s_db")
        wait_for(lambda: runs_version(swarm, 1), "the rollback")
        swarm.docker("service", "rm", "s_db")
        deploy(swarm, db=db())
    assert max(writers) == 1


def test_stock_swarm_starts_a_second_writer_when_it_is_deployed_twice(swarm):
    """With no roost at all, which is why the soak doesn't lay this at roost's door."""
    slow = {"extra": DATA | {"stop_grace_period": "10s"}, "constraints": ["node.hostname == a"]}
    stock_deploy(swarm, db=service(**slow))
    settles(swarm, "s_db", {"a": 1})
    stock_deploy(swarm, db=service(version=2, **slow))
    wait_for(lambda: any(t["Status"]["State"] == "ready" for t in tasks_of(swarm, "s_db")))
    stock_deploy(swarm, db=service(version=3, **slow))
    wait_for(lambda: swarm.containers("a").count("s_db") == 2, "two writers", timeout=30)


def test_a_deploy_lets_a_rollout_under_way_stop_its_last_old_container(swarm):
    pair = {"extra": {"stop_grace_period": "2s"}, "replicas": 2, "update": {"delay": "3s"}}
    deploy(swarm, db=db("node.hostname !=~ m", **pair))
    first = swarm.task_ids("s_db")
    deploy(swarm, "--detach", db=db("node.hostname !=~ m", version=2, **pair))
    wait_for(lambda: len(now := swarm.task_ids("s_db")) == 2 and now != first, "one new task")
    with sampled(lambda: max(swarm.containers(n).count("s_db") for n in "ab")) as writers:
        deploy(swarm, "--detach", db=db("node.hostname !=~ m", version=3, **pair))
    assert [version_of(task["Spec"]) for task in tasks_of(swarm, "s_db")].count(2) == 2
    assert max(writers) == 1


def test_in_a_rollout_a_replica_that_waits_takes_no_other_ones_place(swarm):
    pair = {"extra": {"stop_grace_period": "3s"}, "replicas": 2}
    deploy(swarm, db=db("node.hostname !=~ m", **pair))
    set_availability(swarm, "drain", "b")
    wait_for(lambda: is_pending(swarm))
    with sampled(lambda: swarm.containers("a").count("s_db")) as writers:
        deploy(swarm, db=db("node.hostname !=~ m", version=2, **pair))
        for version in (1, 2):
            wait_for(lambda: is_pending(swarm))
            swarm.roost("rollback", "s_db")
            assert runs_version(swarm, version)
    assert max(writers) == 1
    set_availability(swarm, "active", "b")
    settles(swarm, "s_db", {"a": 1, "b": 1})


def test_a_replica_whose_label_is_gone_gets_no_empty_volume(swarm):
    deploy(swarm, db=db("node.hostname !=~ m", replicas=2))
    controller = Controller(swarm)
    # As when the node is removed.
    gone = ("--label-rm=roost.data.s_db.s_data", "--label-rm=roost.copies.s_db")
    swarm.docker("node", "update", *gone, "b")
    wait_for(lambda: "names another" in " ".join(controller.lines("wait")))
    controller.looks_again()
    assert data_labels(swarm) == {"m": None, "a": "yes", "b": None}
    swarm.docker("node", "update", "--label-add=roost.data.s_db.s_data=yes", "b")
    settles(swarm, "s_db", {"a": 1, "b": 1})

    for count in (0, 1):
        swarm.docker("service", "scale", f"s_db={count}", "-d")
        wait_for(lambda count=count: len(swarm.task_ids("s_db")) == count)
    wait_for(lambda: set(data_labels(swarm).values()) == {None, "yes", "spare"})


def test_an_update_that_is_made_start_first_is_not_held_up_by_the_limit(swarm):
    deploy(swarm, db=db())
    Controller(swarm)
    flags = ("-d", "--no-resolve-image", "--update-order=start-first", "--args=sleep 10002")
    swarm.docker("service", "update", *flags, "s_db")
    wait_for(lambda: runs_version(swarm, 2), "the update")
    assert nodes_with_volume(swarm) == {"a"}


def test_a_lone_stray_is_stopped_though_it_is_paused_and_its_node_is_away(swarm):
    starting_first = {"update": {"order": "start-first"}}
    deploy(swarm, db=db(**starting_first))
    swarm.roost("pause")
    set_availability(swarm, "drain", "a")
    stock_deploy(swarm, db=db(version=2, **starting_first))
    wait_for(lambda: runs_version(swarm, 2))
    Controller(swarm)
    wait_for(lambda: not swarm.running("s_db"), "the stray to stop")
    wanted = [t for t in swarm.api("/tasks") if t["DesiredState"] in ("ready", "running")]
    assert len(wanted) == 1
    set_availability(swarm, "active", "a")
    settles(swarm, "s_db", {"a": 1})
    wait_for(lambda: swarm.api("/services/s_db")["Spec"]["UpdateConfig"]["Order"] == "start-first")
