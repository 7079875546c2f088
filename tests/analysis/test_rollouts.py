"""Updates that jam or end uneven, and their near misses, which must raise no alarm."""

import json
from pathlib import Path

import pytest

from roost.model import InputError
from roost.model.rollout import Pace, Portion
from tests.analysis.rollouts import (
    NODES,
    PORT,
    ZONE,
    apart,
    controller,
    found_for,
    found_in,
    rolling,
    spread,
)
from tests.api.small_clusters import node

BY_REVISION = {"matchLabelKeys": ["pod-template-hash"]}
BIG = {"resources": {"requests": {"cpu": "3"}}}
SURGING = rolling(maxSurge=1, maxUnavailable=0)
CAP = {"replicas": 2, "placement": {"max_replicas_per_node": 1}}
HOST_PORT = [{"target": 80, "published": 80, "mode": "host"}]


def line_of(finding):
    return Path(finding.origin.file).read_text().splitlines()[finding.origin.line - 1]


def in_stack(folder, deploy, order="start-first", nodes=2, parallelism=1, **service):
    deploy = {**deploy, "update_config": {"order": order, "parallelism": parallelism}}
    stack = {"services": {"web": {"image": "app", "deploy": deploy, **service}}}
    cluster = "nodes:\n" + "".join(f"- {{name: n{n}, cpus: 4, memory: 4g}}\n" for n in range(nodes))
    return found_in(folder, {"stack.yml": json.dumps(stack, indent=1)}, {"cluster.yml": cluster})


@pytest.mark.parametrize(
    ("replicas", "limits"), [(1, (1, 0)), (3, (1, 0)), (4, (1, 1)), (5, (2, 1)), (10, (3, 2))]
)
def test_a_quarter_rounds_up_to_surge_and_down_to_be_missing(replicas, limits):
    assert Pace(Portion(25, True), Portion(25, True, rounds_up=False)).of(replicas) == limits


def test_one_on_each_node_jams_the_default_update(tmp_path):
    (finding,) = found_for(tmp_path, controller(pod=apart()))
    assert (finding.code, finding.severity) == ("rollout-deadlock", "error")
    assert finding.workload == "default/web"
    assert "`maxUnavailable: 1`" in finding.fix
    assert f"{finding.origin.place} closes 3 nodes" in finding.why
    assert "app=web" in finding.origin.text


@pytest.mark.parametrize(
    ("manifest", "obstacle", "fix"),
    [
        (controller(container=PORT), "80/tcp", "maxUnavailable: 1"),
        (controller(container=BIG), "needs 3", "maxUnavailable: 1"),
        (controller(kind="DaemonSet", container=PORT, updateStrategy=SURGING), "80", "maxSurge: 0"),
        (controller(kind="DaemonSet", container=BIG, updateStrategy=SURGING), "3", "maxSurge: 0"),
        (
            controller(replicas=6, pod=apart(mismatchLabelKeys=["pod-template-hash"])),
            "other pod-template-hash",
            "Recreate",
        ),
    ],
)
def test_other_jams(tmp_path, manifest, obstacle, fix):
    (finding,) = found_for(tmp_path, manifest)
    assert finding.code == "rollout-deadlock"
    assert obstacle in finding.why
    assert fix in finding.fix


@pytest.mark.parametrize(
    "manifest",
    [
        controller(),
        controller(replicas=0, pod=apart()),
        controller(replicas=2, pod=apart()),
        controller(pod=apart(), strategy=rolling(maxUnavailable=1)),
        controller(pod=apart(), strategy=rolling(maxSurge=0, maxUnavailable="10%")),
        controller(pod=apart(), strategy={"type": "Recreate"}),
        controller(pod=apart(**BY_REVISION)),
        controller(pod=apart(), kind="StatefulSet"),
        controller(pod=apart(), kind="ReplicaSet"),
        controller(kind="DaemonSet", container=PORT),
        controller(kind="DaemonSet", updateStrategy=SURGING),
        controller(kind="DaemonSet", container=PORT, updateStrategy={"type": "OnDelete"}),
        controller(replicas=5, pod=spread(**BY_REVISION)),
        controller(replicas=5, pod=spread(whenUnsatisfiable="ScheduleAnyway")),
        controller(replicas=5, pod=spread(), strategy={"type": "Recreate"}),
        controller(replicas=5, pod=spread(), kind="StatefulSet"),
        controller(replicas=1, pod=spread()),
    ],
)
def test_no_alarm(tmp_path, manifest):
    assert found_for(tmp_path, manifest) == []


def test_four_replicas_may_lose_one_by_default(tmp_path):
    assert found_for(tmp_path, controller(replicas=4, pod=apart()), nodes=[*NODES, node("d")]) == []


def test_a_new_replica_may_displace_a_lower_priority(tmp_path):
    filler = controller("filler", 2, "ReplicaSet", container=BIG)
    assert len(found_for(tmp_path, controller(replicas=1, container=BIG), filler)) == 1
    urgent = controller(
        replicas=1, container=BIG, pod={"priorityClassName": "system-cluster-critical"}
    )
    assert found_for(tmp_path, urgent, filler) == []


def test_an_autoscaler_can_add_a_node_but_not_a_zone(tmp_path):
    (finding,) = found_for(tmp_path, controller(pod=apart()), autoscaled=True)
    assert finding.severity == "warning"
    nodes = [*NODES, node("a2", {ZONE: "a"})]
    by_zone = controller(pod=apart(topologyKey=ZONE))
    (finding,) = found_for(tmp_path, by_zone, nodes=nodes, autoscaled=True)
    assert finding.severity == "error"


@pytest.mark.parametrize(("replicas", "ending"), [(3, "2, 1, 0"), (5, "3, 2, 0")])
def test_a_spread_over_both_revisions_can_end_uneven(tmp_path, replicas, ending):
    nodes = [node(f"{zone}{n}", {ZONE: zone}) for zone in "abc" for n in range(3)]
    (finding,) = found_for(tmp_path, controller(replicas=replicas, pod=spread()), nodes=nodes)
    assert (finding.code, finding.severity) == ("rollout-skew", "warning")
    assert ending in finding.why
    assert finding.fix == "add `matchLabelKeys: [pod-template-hash]` to the constraint"


@pytest.mark.parametrize(
    "strategy",
    [
        rolling(maxSurge="many"),
        rolling(maxUnavailable=-1),
        rolling(maxSurge=0, maxUnavailable="0%"),
        {"type": "Rolling"},
    ],
)
def test_a_bad_strategy_is_refused_with_its_line(tmp_path, strategy):
    with pytest.raises(InputError, match=r"app\.json:\d+: (max|type)"):
        found_for(tmp_path, controller(strategy=strategy))


@pytest.mark.parametrize("parallelism", [0, 1, 2])
def test_start_first_jams_at_the_cap(tmp_path, parallelism):
    (finding,) = in_stack(tmp_path, CAP, parallelism=parallelism)
    assert (finding.code, finding.severity) == ("rollout-deadlock", "error")
    assert "max_replicas_per_node" in line_of(finding)
    assert "stop-first" in finding.fix
    assert in_stack(tmp_path, CAP, "stop-first", parallelism=parallelism) == []
    assert in_stack(tmp_path, CAP, nodes=3, parallelism=parallelism) == []


def test_start_first_needs_a_port_and_room(tmp_path):
    large = {"resources": {"reservations": {"memory": "3g"}}}
    for count in ({"replicas": 2}, {"mode": "global"}):
        assert in_stack(tmp_path, count) == []
        assert in_stack(tmp_path, count, ports=["80:80"]) == []
        assert in_stack(tmp_path, count, "stop-first", ports=HOST_PORT) == []
        assert "host port 80" in in_stack(tmp_path, count, ports=HOST_PORT)[0].why
        assert "memory" in in_stack(tmp_path, count | large)[0].why


def test_a_service_kept_apart_from_itself_has_a_cap_too(tmp_path):
    rules = {"x-roost": [{"separate": "web"}]}
    (finding,) = in_stack(tmp_path, {"replicas": 2}, **rules)
    assert "separate" in finding.origin.text
    assert in_stack(tmp_path, {"replicas": 2}, nodes=3, **rules) == []


def test_a_taint_that_is_only_a_preference_jams_no_update(tmp_path):
    taints = [{"key": "spot", "effect": "PreferNoSchedule"}]
    nodes = [each | {"spec": {"taints": taints}} for each in NODES]
    assert found_for(tmp_path, controller(strategy=SURGING), nodes=nodes) == []
