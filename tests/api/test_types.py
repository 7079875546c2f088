"""Each misuse is refused twice: by mypy before the program runs, and by the call itself."""

import re
import subprocess
import sys

import pytest

import roost

SETTING = """\
from datetime import timedelta
from pathlib import Path

import roost
from roost import Cluster, CronJob, DaemonSet, Effect, Job, Label, Manifests, Namespaces, Node
from roost import Pod, Pods, Recreate, Rolling, StatefulSet, Topology, Workload

web = Workload("web", image="nginx", replicas=2, cpu=0.5, update=Rolling(max_surge="25%"))
db = StatefulSet("db", image="postgres")
agent = DaemonSet("agent", image="agent")
pod = Pod("pod", image="busybox")
cluster = Cluster.of([{"name": "a", "count": 2, "zone": "east"}])
plan = roost.plan([web, db, agent, pod], cluster)
"""
USES = [
    'web.attract(Node.labeled({"a": "b"}, Label("n").greater_than(1)), weight=5).spread()',
    'web.avoid(Node.either(Node.named("a"), Node.labeled(Label("a").is_in(["b"]))))',
    'web.tolerate(Node.tainted("a", effect=Effect.NO_EXECUTE, evict_after=timedelta(hours=1)))',
    'agent.separate(Pods.labeled(Label("a").exists(), namespaces=Namespaces.all()))',
    'pod.assign(Node.named("a-1")).colocate(db, topology=Topology.custom("rack"))',
    'CronJob("c", image="i", schedule="@daily").spread(Topology.ZONE, weight=1)',
    'cluster.without("a-1").without(Topology.ZONE, "east")',
    'plan.nodes(web)["a-1"] + plan.unplaced("db") + len(plan.conflict())',
    'roost.rebalance([db], plan.cluster, max_moves=1, strategy="pack").moves',
    "roost.explain([db], cluster, alone=True).refused(db).keys()",
    "roost.plan(Manifests.of(roost.to_kubernetes([db])), cluster).is_complete",
]
WRONG_TYPES = [
    'web.assign(Node.labeled({"disk": "ssd"}))',
    'web.assign(Node.tainted("gpu"))',
    'web.assign(Node.either(Node.named("a"), Node.named("b")))',
    'web.assign("nas")',
    'web.assign(Node.named("nas"), weight=1)',
    'web.tolerate(Node.named("nas"))',
    'web.tolerate(Node.labeled({"disk": "ssd"}))',
    'web.tolerate(Node.tainted("gpu"), weight=1)',
    'web.attract(Node.tainted("gpu"))',
    'web.attract({"disk": "ssd"})',
    "web.attract(db)",
    'web.attract(Node.named("a"), 50)',
    'web.attract(Node.named("a"), weight="50")',
    'web.attract(Node.named("a"), weight=0.5)',
    'web.avoid(Node.tainted("gpu"))',
    'web.colocate(Node.named("a"))',
    'web.colocate("db")',
    'web.colocate(db, topology="zone")',
    "web.separate([db])",
    'web.separate(db, at_most="1")',
    'web.spread("zone")',
    "web.spread(Topology.ZONE, skew=1)",
    'Node.either(Node.tainted("gpu"))',
    "Node.named(1)",
    'Node.labeled("disk=ssd")',
    'Node.labeled({"cores": 4})',
    'Node.labeled(Label("disk"))',
    'Node.tainted("gpu", effect="NoSchedule")',
    'Node.tainted("gpu", effect=Effect.NO_EXECUTE, evict_after=30)',
    'Label("disk").is_in("ssd")',
    'Label("disk").not_in("ssd")',
    'Label("cores").greater_than("4")',
    'Pods.labeled(Label("version").greater_than(1))',
    'Pods.all(namespaces="shop")',
    'Namespaces.labeled(Label("tier").less_than(3))',
    'Namespaces.named(["a", "b"])',
    'Workload("w")',
    'Workload("w", image="i", replica=2)',
    'Workload("w", image="i", replicas="2")',
    'Workload("w", image="i", command="sleep 1")',
    'Workload("w", image="i", host_ports=80)',
    'Workload("w", image="i", env={"PORT": 80})',
    'Workload("w", image="i", update="Recreate")',
    'DaemonSet("d", image="i", replicas=2)',
    'DaemonSet("d", image="i", update=Recreate())',
    'Pod("p", image="i", replicas=2)',
    'Job("j", image="i", schedule="@daily")',
    'CronJob("c", image="i")',
    "roost.to_kubernetes(web)",
    'roost.to_kubernetes(["web"])',
    "roost.to_compose(web)",
    "roost.plan(web, cluster)",
    'roost.plan([web], "cluster.yml")',
    'roost.plan([web], cluster, time_limit="1")',
    'roost.explain([web], cluster, alone="yes")',
    "roost.rebalance([web], cluster, max_moves=1.5)",
    'Cluster.load([Path("cluster.yml")])',
    'Cluster.of({"name": "pi"})',
    'Cluster.of(["pi"])',
    'cluster.domains("zone")',
    "cluster.without(Topology.ZONE)",
    'cluster.without("a-1", "a-2")',
    'cluster.without(Node.tainted("gpu"))',
    'plan.nodes(Node.named("a-1"))',
]
WRONG_NAMES = [
    "agent.spread(Topology.ZONE)",
    "pod.spread(Topology.ZONE)",
    "agent.replicas",
    "web.collocate(db)",
    'web.name = "other"',
    'Node.labelled({"disk": "ssd"})',
    "Topology.RACK",
    "Effect.NoSchedule",
    "roost.Worklaod",
    "plan.moves",
    "plan.is_complete = True",
    'cluster.nodes = ("a",)',
]
WRONG_WORDS = ['roost.plan([web], cluster, strategy="binpack")']


def test_mypy_rejects_each_misuse_and_nothing_else(tmp_path):
    misuses = [*WRONG_TYPES, *WRONG_NAMES, *WRONG_WORDS]
    exported = [f"roost.{name}" for name in roost.__all__]
    lines = [*SETTING.splitlines(), *exported, *USES, *misuses]
    (tmp_path / "program.py").write_text("\n".join(lines))
    # Away from the checkout, mypy finds roost as it would any installed package.
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    numbers = re.findall(r"^program\.py:(\d+): error:", done.stdout, re.MULTILINE)
    assert {lines[int(number) - 1] for number in numbers} == set(misuses), done.stdout + done.stderr


def run(code):
    exec(SETTING + code, {})


def test_the_right_uses_run():
    names = {}
    exec(SETTING + "\n".join(USES), names)
    assert [rule.verb for rule in names["web"].rules] == ["attract", "spread", "avoid", "tolerate"]


@pytest.mark.parametrize("misuse", WRONG_TYPES)
def test_a_wrong_type_is_a_type_error(misuse):
    with pytest.raises(TypeError):
        run(misuse)


@pytest.mark.parametrize("misuse", WRONG_NAMES)
def test_a_wrong_name_is_an_attribute_error(misuse):
    with pytest.raises(AttributeError):
        run(misuse)


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        ('web.assign(Node.labeled({"disk": "ssd"}))', "use attract()"),
        ('web.attract(Node.tainted("gpu"))', "is for tolerate()"),
        ('web.spread("zone")', "Topology.custom"),
        ("roost.plan(web, cluster)", "must be a list, not Workload"),
        ('roost.plan([web], "cluster.yml")', "Cluster.load"),
        ("Cluster()", "Cluster.of"),
        ('web.attract(Node.named("a"), weight=True)', "not bool"),
    ],
)
def test_the_message_says_what_to_write(misuse, advice):
    with pytest.raises(TypeError, match=re.escape(advice)):
        run(misuse)
