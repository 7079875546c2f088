"""A bad value fails at the call that has it, says why, and leaves nothing behind."""

import re
from datetime import timedelta

import pytest

import roost

BAD_VALUES = {
    'web.attract(Node.named("a"), weight=0)': "Leave it out to require",
    'web.avoid(Node.named("a"), weight=101)': "from 1 to 100, not 101",
    "web.colocate(db, weight=-1)": "from 1 to 100, not -1",
    "web.separate(web, at_most=0)": "at_most must be from 1",
    "web.separate(db, at_most=-1)": "at_most must be from 0",
    "web.spread(max_skew=0)": "max_skew must be from 1",
    "web.spread(min_domains=0)": "min_domains must be from 1",
    "web.spread(min_domains=2, weight=1)": "for a required spread",
    'Node.named("")': "can't be empty",
    "Node.labeled()": "at least one",
    "Node.labeled({})": "at least one",
    "Node.either()": "at least one",
    'Node.labeled({"disk type": "ssd"})': "'disk type' is not a label's key",
    'Node.labeled({"disk": "very fast"})': "'very fast' is not a label's value",
    'Node.labeled({"disk": "ssd\\n"})': "is not a label's value",
    'Node.labeled({"disk": "x" * 64})': "up to 63",
    'Node.tainted("a=b")': "is not a label's key",
    'Node.tainted("a", evict_after=timedelta(seconds=1))': "needs effect=Effect.NO_EXECUTE",
    'Node.tainted("a", effect=Effect.NO_EXECUTE, evict_after=timedelta(-1))': "from 0 up",
    'Label("a/b/c")': "is not a label's key",
    'Label("disk").is_in([])': "empty list",
    'Label("disk").not_in(())': "empty list",
    'Topology.custom("")': "is not a label's key",
    "Pods.labeled({})": "at least one",
    "Namespaces.named()": "at least one",
    'Namespaces.named("Shop")': "lower-case",
    'Workload("My_App", image="i")': "lower-case",
    'Workload("w", image=" ")': "image can't be empty",
    'Workload("w", image="i", replicas=-1)': "replicas must be from 0",
    'Workload("w", image="i", cpu="fast")': 'like "250m"',
    'Workload("w", image="i", cpu=float("nan"))': 'like "250m"',
    'Workload("w", image="i", memory="512m")': 'like "512Mi"',
    'Workload("w", image="i", gpus=-1)': "gpus must be from",
    'Workload("w", image="i", command=[])': "empty list",
    'Workload("w", image="i", host_ports=[70000])': "to 65,535",
    'Workload("w", image="i", priority=1, priority_class="high")': "either priority",
    'CronJob("c", image="i", schedule="nightly")': "schedule",
    "Rolling()": "both zero",
    'Rolling(max_surge="half")': "max_surge must be",
    "roost.to_kubernetes([])": "empty list",
    "roost.plan([], cluster)": "empty list",
    "roost.plan([web, web], cluster)": "Two workloads are called",
    'roost.plan([web, Pod("web", image="i", namespace="default")], cluster)': "default/web",
    'roost.plan([web], cluster, strategy="binpack")': '"spread" or "pack"',
    'roost.plan([web], cluster, namespace="My Shop")': "namespace must be",
    "roost.plan([web], cluster, time_limit=-1)": "0 seconds or more",
    'roost.plan([web], cluster, time_limit=float("nan"))': "0 seconds or more",
    "roost.rebalance([web], cluster, max_moves=-1)": "max_moves must be from 0",
    'roost.plan([web], cluster).nodes("wbe")': "Did you mean `web`?",
    "roost.plan([web], cluster).nodes(db)": "no workload is called `default/db`",
    "Cluster.load()": "at least one path",
    "Cluster.of([])": "empty list",
    'Cluster.of([{"name": "a", "cpu": 1}])': "<string>:1: `cpu` is not a key here. Did you mean",
    'Cluster.of([{"name": "a"}, {"name": "a"}])': "listed twice",
    'cluster.without("nod-1")': "Did you mean `node-1`?",
    'cluster.without("node-1").without("node-1")': "lost already",
    'cluster.without(Topology.ZONE, "eest")': "Did you mean `east`?",
    'cluster.without(Node.labeled({"disk": "ssd"}))': "No node has disk=ssd",
    "cluster.domains(Topology.REGION)": "No node has the label",
}


@pytest.mark.parametrize(("call", "message"), BAD_VALUES.items(), ids=BAD_VALUES)
def test_a_bad_value_is_a_value_error(call, message):
    names = {name: getattr(roost, name) for name in roost.__all__} | {
        "roost": roost,
        "timedelta": timedelta,
        "web": roost.Workload("web", image="nginx"),
        "db": roost.StatefulSet("db", image="postgres"),
        "cluster": roost.Cluster.of([{"name": "node", "count": 2, "zone": "east"}]),
    }
    with pytest.raises(ValueError, match=re.escape(message)):
        exec(call, names)
    assert names["web"].rules == ()


def test_a_rule_that_contradicts_an_earlier_one_names_its_line():
    web = roost.Workload("web", image="nginx").assign(roost.Node.named("a"))
    place = re.escape(f"{__file__}:{web.rules[0].line}")
    for verb, node in ((web.assign, "b"), (web.avoid, "a")):
        with pytest.raises(ValueError, match=place):
            verb(roost.Node.named(node))
