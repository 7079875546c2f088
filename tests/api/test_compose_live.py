"""Generated Compose files, in the hands of real Docker tools."""

import json
import subprocess

import pytest

import roost
from roost import Label, Node, Workload
from tests.backends.swarm.live import IDLE, Controller, settles, spec_of
from tests.labs import wait_for
from tests.labs.docker import IMAGE

NODES = ("pi", "jetson-nano", "nuc")
ODD_TEXT = "$HOME {{.Node.ID}} ${X}"


def shop():
    db = Workload("db", image=IMAGE, command=IDLE, env={"ODD": ODD_TEXT}, cpu="10m", memory="8Mi")
    web = Workload("web", image=IMAGE, command=IDLE, replicas=2)
    db.attract(Node.labeled(Label("cores").greater_than(4)))
    web.separate(db).separate(web)
    return [db, web]


def label_nodes(swarm):
    for node, cores in zip(NODES, ("4", "8", "4.5"), strict=True):
        swarm.docker("node", "update", "--label-add", f"cores={cores}", node)


@pytest.mark.parametrize("labels", [False, True])
def test_stock_tools_accept_it(swarm_lab, compose_binary, labels):
    options = {"image": IMAGE, "gpus": 1, "host_ports": [8080], "labels": {"a": "1"}}
    others = [
        roost.DaemonSet("agent", update=roost.Rolling(max_unavailable=2), **options),
        roost.Job("once", image=IMAGE, priority=3).spread(weight=4),
    ]
    text = json.dumps(roost.to_compose([*shop(), *others], labels=labels))
    assert "max_replicas_per_node: 1" in swarm_lab.docker("stack", "config", "-c", "-", input=text)
    command = [compose_binary, "-p", "s", "-f", "-", "config"]
    done = subprocess.run(
        command, input=text, text=True, capture_output=True, env=swarm_lab.environ(), check=False
    )
    assert done.returncode == 0, done.stderr
    assert "node.labels.cores > 4" in done.stdout


def test_roost_deploys_it_and_it_is_obeyed(swarm):
    label_nodes(swarm)
    text = json.dumps(roost.to_compose(shop()))
    swarm.roost("deploy", "-c", "-", "--resolve-image", "never", "--detach", "s", input=text)
    settles(swarm, "s_db", {"jetson-nano": 1})
    settles(swarm, "s_web", {"pi": 1, "nuc": 1})
    container = swarm.docker("ps", "-q", node="jetson-nano")
    assert (
        swarm.docker("exec", container, "sh", "-c", 'echo "$ODD"', node="jetson-nano") == ODD_TEXT
    )


def test_stock_docker_deploys_the_labels_and_a_redeploy_keeps_the_fences(swarm):
    label_nodes(swarm)
    source = json.dumps(roost.to_compose(shop()))
    text = swarm.roost("convert", "-f", "-", "--to", "labels", "-p", "t", input=source).stdout

    def deploy():
        swarm.docker("stack", "deploy", "-c", "-", "--resolve-image", "never", "t", input=text)

    deploy()
    wait_for(
        lambda: [task["Status"]["State"] for task in swarm.api("/tasks")].count("pending") == 3,
        "the tasks to wait for the controller",
    )
    controller = Controller(swarm)
    settles(swarm, "t_db", {"jetson-nano": 1})
    settles(swarm, "t_web", {"pi": 1, "nuc": 1})
    controller.process.end()
    before = swarm.task_ids("t_db") | swarm.task_ids("t_web")
    deploy()
    for name in ("t_db", "t_web"):
        constraints = spec_of(swarm, name)["TaskTemplate"]["Placement"]["Constraints"]
        assert f"node.labels.roost.allow.{name} == yes" in constraints
    assert swarm.task_ids("t_db") | swarm.task_ids("t_web") == before
