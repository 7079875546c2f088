"""`roost drain` and `roost.drain`, from files."""

import json
from pathlib import Path

import pytest
from jsonschema import validate

import roost as api
from roost.analysis.drain import managers_of
from roost.model import NodeInfo, Problem, WorkloadInfo, keys
from roost.schemas import schema_called

STACK = "-f examples/maintenance --cluster examples/maintenance/cluster.yml"
NODES = "nodes: [{name: n, count: 3, cpus: 4, labels: {pool: old}}]"
HOST = "kubernetes.io/hostname"


def answer_to(roost, line, code=0):
    done = roost(f"drain {line} -o json")
    assert done.exit_code == code, done.output
    validate(answer := json.loads(done.stdout), schema_called("drain"))
    return answer


def manifests(*objects):
    Path("cluster.yml").write_text(NODES)
    Path("app.yml").write_text("\n---\n".join(map(json.dumps, objects)))
    return "-f app.yml --cluster cluster.yml"


def controller(kind="Deployment", replicas=3, cpus=1, marks=None, **spec):
    container = {"name": "c", "image": "i", "resources": {"requests": {"cpu": cpus}}}
    metadata = {"labels": {"app": "x"}, "annotations": marks or {}}
    template = {"metadata": metadata, "spec": {"containers": [container], **spec}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "x"}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "x"}, "spec": spec}


def budget(name="b", **spec):
    spec = {"selector": {"matchLabels": {"app": "x"}}, **spec}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": spec,
    }


def test_the_end_state_has_nothing_on_the_node(roost):
    answer = answer_to(roost, f"a {STACK}")
    assert [
        (m["workload"], m["how"], "with_previous" in m) for m in answer["waves"][0]["moves"]
    ] == [
        ("web", "start-first", False),
        ("cache", "start-first", False),
        ("api", "start-first", True),
    ]
    ends = {each["name"]: each["nodes"] for each in answer["workloads"]}
    assert ends == {"web": {"b": 1, "c": 1}, "api": {"c": 1}, "cache": {"c": 1}, "db": {"b": 1}}


def test_local_data_blocks_with_its_line_or_waits(roost):
    line = f"--selector node.role=worker --rolling {STACK}"
    (blocked,) = answer_to(roost, line, code=1)["blocked"]
    assert (blocked["workload"], blocked["node"], blocked["line"]) == ("db", "b", 22)
    answer = answer_to(roost, f"{line} --allow-downtime")
    assert [wave["stops"] for wave in answer["waves"] if wave["stops"]] == [
        [{"workload": "db", "from": "b"}]
    ]
    assert "waits for its node" in answer["downtime"][0]["why"]


SPREAD = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule"}
SPREAD |= {"labelSelector": {"matchLabels": {"app": "x"}}}
DOWNTIME = "accept downtime"


@pytest.mark.parametrize(
    ("objects", "why", "fixes"),
    [
        ([controller(cpus=3)], "no other node takes it", ["add 1 node like n-1", DOWNTIME]),
        (
            [controller("StatefulSet"), budget(maxUnavailable=0)],
            "allows no eviction",
            ["let the budget at app.yml:3 allow 1"],
        ),
        (
            [controller(), budget(minAvailable=1), budget("c", minAvailable=1)],
            "several",
            ["have only the budget b"],
        ),
        (
            [controller(marks={"karpenter.sh/do-not-disrupt": "true"})],
            "is marked",
            ["take that mark off"],
        ),
        ([controller(volumes=[{"name": "v", "emptyDir": {}}])], "emptyDir", ["annotate its pods"]),
        (
            [controller(topologySpreadConstraints=[SPREAD])],
            "while another holds 0",
            ["add 1 node", "write `nodeTaintsPolicy: Honor`", DOWNTIME],
        ),
    ],
)
def test_what_blocks_is_named_with_fixes(roost, objects, why, fixes):
    (blocked,) = answer_to(roost, f"n-1 {manifests(*objects)}", code=1)["blocked"]
    assert why in blocked["why"]
    assert blocked["file"] == "app.yml"
    assert [got[: len(start)] for got, start in zip(blocked["fixes"], fixes, strict=True)] == fixes


def test_a_deployment_starts_first_under_a_budget_that_allows_nothing(roost):
    answer = answer_to(
        roost, f"'n-*' --rolling {manifests(controller(replicas=1), budget(minAvailable=1))}"
    )
    assert {move["how"] for wave in answer["waves"] for move in wave["moves"]} == {"start-first"}


def test_replicas_that_have_no_node_to_begin_with_are_not_passed(roost):
    done = roost(f"drain n-1 {manifests(controller(replicas=1, cpus=9))}")
    assert (done.exit_code, "leaves aside 1 replica" in done.stdout) == (1, True)


def test_a_node_that_is_down_or_blocked_is_not_passed_off_as_empty(roost):
    assert "Down already, and so not checked" in roost(f"drain b --down b {STACK}").stdout
    assert "Wave 1: b, which is blocked" in roost(f"drain b {STACK}").stdout


def test_a_task_that_is_stopping_does_not_hide_the_managers():
    manager = NodeInfo("m", {keys.NODE_ROLE: "manager"})
    assert managers_of(Problem((manager,), (WorkloadInfo(name="x", terminating=True),))) == {"m"}


def test_plain_engines_say_what_would_stop(roost):
    answer = answer_to(roost, f"a {STACK} --as engines --allow-downtime")
    assert answer["waves"][0]["moves"] == []
    assert sorted(each["workload"] for each in answer["downtime"]) == ["api", "cache", "web"]


def test_an_empty_cluster_can_be_drained_and_down_takes_globs(roost):
    Path("cluster.yml").write_text(NODES)
    answer = answer_to(roost, "--selector pool=old --rolling --at-once 2 --cluster cluster.yml")
    assert [wave["nodes"] for wave in answer["waves"]] == [["n-1", "n-2"], ["n-3"]]
    plan = json.loads(roost(f"plan {manifests(controller())} --down 'n-[12]' -o json").stdout)
    assert plan["workloads"][0]["nodes"] == {"n-3": 3}


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "Say which nodes"),
        ("a --selector x=y", "Say which nodes"),
        ("z*", "no node is called `z*`"),
        ("--selector node.role=boss", "The values are manager and worker"),
        ("--selector pool", "is not KEY=VALUE"),
        ("--selector pool=x --selector pool=y", "no node has both"),
        ("a --exec true", "needs --rolling and --apply"),
        ("a --apply", "takes no -f or --cluster"),
    ],
)
def test_bad_usage_is_named(roost, words, complaint):
    done = roost(f"drain {words} {STACK}")
    assert (done.exit_code, complaint in done.stderr) == (2, True)


def test_python_can_assert_that_a_pool_can_be_upgraded():
    cluster = api.Cluster.load(Path(__file__).parents[2] / "examples/python/cluster.yml")
    web = api.Workload("web", image="i", replicas=2)
    upgrade = api.drain([web], cluster, "*", rolling=True)
    assert (upgrade.is_complete, upgrade.blocked, sum(upgrade.nodes(web).values())) == (True, (), 2)
    assert {move.why for wave in upgrade.waves for move in wave.moves} == {"start-first"}
    assert upgrade.to_dict()["schema"] == "roost.drain/1"
    assert "Wave" in upgrade._repr_html_()
    running = api.plan([api.StatefulSet("db", image="i")], cluster)
    (node,) = running.nodes("db")
    (blocked,) = api.drain([], running.cluster, [node]).blocked
    assert (blocked.workload, blocked.node) == ("default/db", node)
    assert api.drain([], running.cluster, node, allow_downtime=True).downtime
