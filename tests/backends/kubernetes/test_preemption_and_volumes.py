"""Making room, and waiting for storage. The tests play the kubelet and the provisioner."""

from pathlib import Path

import pytest
import yaml

from tests.backends.kubernetes.live import (
    HOST,
    ZONE,
    Scheduler,
    apart,
    assert_no_rule_is_broken,
    events_of,
    finish_terminating,
    node,
    nodes_of,
    pod,
    run,
    spread,
    terminating,
    wait_until_bound,
    why_pending,
)
from tests.labs import wait_for

HIGH = {"priorityClassName": "high"}


@pytest.fixture(scope="module", autouse=True)
def _classes(kube_lab):
    kube_lab.start_controllers()
    priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    storage = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass"}
    storage["volumeBindingMode"] = "WaitForFirstConsumer"
    kube_lab.api.create_all(
        [
            priority | {"metadata": {"name": "middle"}, "value": 50},
            priority | {"metadata": {"name": "high"}, "value": 100},
            priority | {"metadata": {"name": "polite"}, "value": 100, "preemptionPolicy": "Never"},
            storage
            | {"metadata": {"name": "local"}, "provisioner": "kubernetes.io/no-provisioner"},
            storage | {"metadata": {"name": "cloud"}, "provisioner": "example.com/disks"},
        ]
    )


def test_only_as_much_is_evicted_as_a_critical_pod_needs_and_the_room_is_held_for_it(lab):
    lab.api.create_all([node("a", 8), node("b", 8)])
    run(lab, *(pod(f"a{n}", 1, nodeName="a") for n in range(8)))
    run(lab, *(pod(f"b{n}", cpus, nodeName="b") for n, cpus in enumerate((1, 1, 2, 2, 2))))
    with Scheduler(lab) as scheduler:
        lab.api.create(pod("critical", 4, **HIGH))
        scheduler.wait_until("preempted", 2)
        victims = terminating(lab)
        assert len(victims) == 2
        assert victims < {"b2", "b3", "b4"}
        assert lab.api.get(pod("critical"))["status"]["nominatedNodeName"] == "b"
        assert {reason for reason, _ in wait_for(lambda: events_of(lab, min(victims)))} == {
            "Preempted"
        }
        lab.api.delete(pod(min(victims)))
        lab.api.create(pod("sneak", 2))
        why_pending(lab, "sneak", "No node admits")
    with Scheduler(lab) as successor:
        successor.wait_until("pending", 2)
        assert terminating(lab) == {max(victims)}
        finish_terminating(lab)
        wait_for(lambda: nodes_of(lab)["critical"] == "b")
        assert not successor.said("preempted")
    assert nodes_of(lab)["sneak"] is None
    assert_no_rule_is_broken(lab)


def test_nothing_is_evicted_for_a_polite_pod_for_an_equal_or_in_vain(lab):
    lab.api.create(node("a", 2))
    run(lab, pod("low", 1, nodeName="a"), pod("peer", 1, nodeName="a", **HIGH))
    waiting = [
        pod("polite", 1, priorityClassName="polite"),
        pod("equal", 1),
        pod("vast", 2, **HIGH),
    ]
    with Scheduler(lab):
        for each in lab.api.create_all(waiting):
            why_pending(lab, each["metadata"]["name"], "No node admits")
    assert not terminating(lab)


def test_the_victim_is_the_one_in_the_way_and_of_the_lowest_priority(lab):
    lab.api.create_all([node("a"), node("b")])
    run(lab, pod("noisy-a", app="noisy", nodeName="a", priorityClassName="middle"))
    run(lab, pod("noisy-b", app="noisy", nodeName="b"), pod("bystander", nodeName="b"))
    with Scheduler(lab) as scheduler:
        lab.api.create(pod("critical", **HIGH, **apart("noisy")))
        scheduler.wait_until("preempted")
    assert terminating(lab) == {"noisy-b"}


def test_a_budget_is_never_overdrawn(lab):
    lab.api.create_all(node(name, 1) for name in "abc")
    run(lab, *(pod(f"db-{name}", app="db", nodeName=name) for name in "abc"))
    spec = {"minAvailable": 2, "selector": {"matchLabels": {"app": "db"}}}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "db"}}
    lab.api.create(budget | {"spec": spec})
    wait_for(lambda: lab.api.get(budget)["status"]["disruptionsAllowed"] == 1)
    lab.api.create_all(pod(f"critical{n}", **HIGH) for n in range(2))
    with Scheduler(lab) as scheduler:
        scheduler.wait_until("preempted")
        why_pending(lab, "critical1", "No node admits")
        assert len(terminating(lab)) == 1
        lab.api.patch(budget, {"spec": {"minAvailable": 1}})
        scheduler.wait_until("preempted", 2)
        finish_terminating(lab)
        wait_for(lambda: all(nodes_of(lab).values()))
    assert len(nodes_of(lab)) == 3


def test_a_group_evicts_only_if_all_of_it_then_fits(lab):
    lab.api.create_all([node("a", 1), node("b", 1)])
    run(lab, pod("low", nodeName="a"), pod("peer", nodeName="b", **HIGH))
    labels = {"roost/group": "g", "roost/group-size": "2"}
    lab.api.create_all(pod(f"g{n}", labels=labels, **HIGH) for n in range(2))
    with Scheduler(lab) as scheduler:
        why_pending(lab, "g1", "doesn't fit as a whole")
        assert not terminating(lab)
        lab.api.delete(pod("peer"))
        scheduler.wait_until("preempted")
        assert nodes_of(lab) == {"low": "a", "g0": None, "g1": None}
        finish_terminating(lab)
        wait_until_bound(lab, 2)
    assert_no_rule_is_broken(lab)


def claim(name, storage_class):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name},
        "spec": spec | {"storageClassName": storage_class},
    }


def volume(name, storage_class, key, value, size="1Gi", **spec):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": size},
            "storageClassName": storage_class,
            "local": {"path": "/data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            **spec,
        },
    }


def using(*claims):
    return {"volumes": [{"name": c, "persistentVolumeClaim": {"claimName": c}} for c in claims]}


def selected_node(lab, name):
    annotations = lab.api.get(claim(name, ""))["metadata"].get("annotations", {})
    return annotations.get("volume.kubernetes.io/selected-node")


def provision(lab, name, key, value):
    uid = lab.api.get(claim(name, ""))["metadata"]["uid"]
    reference = {"namespace": "default", "name": name, "uid": uid}
    lab.api.create(volume(f"for-{name}", "cloud", key, value, claimRef=reference))


def test_a_bound_claim_decides_the_node_and_a_missing_one_is_named(lab):
    lab.api.create_all(node(name) for name in "abc")
    lab.api.create(pod("db", **using("kept")))
    with Scheduler(lab):
        why_pending(lab, "db", "there is no such claim")
        lab.api.create(volume("kept", "", HOST, "c"))
        wait_for(lambda: lab.api.get(volume("kept", "", "", ""))["status"]["phase"] == "Available")
        lab.api.create(claim("kept", ""))
        assert wait_until_bound(lab, 1) == {"db": "c"}


def test_claims_that_wait_get_the_smallest_free_volumes_on_one_node_each(lab):
    lab.api.create_all(node(name) for name in "abc")
    disks = ("a1", "1Gi"), ("b1", "1Gi"), ("c1", "1Gi"), ("c2", "2Gi"), ("c9", "9Gi")
    lab.api.create_all(volume(name, "local", HOST, name[0], size) for name, size in disks)
    lab.api.create_all(claim(name, "local") for name in "wxyz")
    with Scheduler(lab):
        lab.api.create(pod("double", **using("w", "x")))
        assert wait_until_bound(lab, 1) == {"double": "c"}
        assert {lab.api.get(claim(c, ""))["spec"]["volumeName"] for c in "wx"} == {"c1", "c2"}
        lab.api.create_all(pod(name, **using(name)) for name in "yz")
        placed = wait_until_bound(lab, 3)
    assert all(lab.api.get(claim(c, ""))["spec"]["volumeName"][0] == placed[c] for c in "yz")


def test_pods_wait_in_spread_out_room_while_their_volumes_are_made(lab):
    lab.api.create_all(node(zone, 2 if zone == "a" else 1, zone) for zone in "abc")
    names = [f"data{n}" for n in range(3)]
    lab.api.create_all(claim(name, "cloud") for name in names)
    with Scheduler(lab):
        for name in names:
            lab.api.create(pod(name, app="db", **using(name), **spread("db")))
            assert why_pending(lab, name, "until these claims")["reason"] == "WaitingForVolumes"
        chosen = {name: selected_node(lab, name) for name in names}
        assert sorted(chosen.values()) == list("abc")
        lab.api.create(pod("sneak", 2))
        why_pending(lab, "sneak", "No node admits")
        assert not any(nodes_of(lab).values())
        for name, zone in chosen.items():
            provision(lab, name, ZONE, zone)
        assert wait_until_bound(lab, 3) == chosen


def test_another_node_is_tried_when_the_provisioner_gives_one_up(lab):
    lab.api.create_all([node("a"), node("b"), claim("fussy", "cloud"), pod("db", **using("fussy"))])
    with Scheduler(lab):
        first = wait_for(lambda: selected_node(lab, "fussy"))
        undone = {"annotations": {"volume.kubernetes.io/selected-node": None}}
        lab.api.patch(claim("fussy", ""), {"metadata": undone})
        second = wait_for(lambda: selected_node(lab, "fussy"))
        assert second != first
        provision(lab, "fussy", HOST, second)
        assert wait_until_bound(lab, 1) == {"db": second}


def test_nothing_is_evicted_for_claims_that_cannot_all_get_volumes(lab):
    lab.api.create_all([node("scarce", 2), volume("only", "local", HOST, "scarce")])
    lab.api.create_all(claim(name, "local") for name in ("one", "two"))
    run(lab, *(pod(f"low{n}", nodeName="scarce") for n in range(2)))
    with Scheduler(lab) as scheduler:
        lab.api.create(pod("greedy", **HIGH, **using("one", "two")))
        why_pending(lab, "greedy", "No node admits")
        assert not terminating(lab)
        lab.api.delete(pod("greedy"))
        lab.api.create(pod("first", **HIGH, **using("one")))
        scheduler.wait_until("preempted")
        lab.api.create(pod("second", **HIGH, **using("two")))
        why_pending(lab, "second", "can't all get volumes")
        assert len(terminating(lab)) == 1


def test_two_lowly_pods_go_sooner_than_one_that_matters(lab):
    lab.api.create_all([node("a"), node("b")])
    run(lab, pod("db", 4, nodeName="a", priorityClassName="middle"))
    run(lab, *(pod(f"batch{n}", 2, nodeName="b") for n in range(2)))
    with Scheduler(lab) as scheduler:
        lab.api.create(pod("urgent", 4, **HIGH))
        scheduler.wait_until("preempted", 2)
    assert terminating(lab) == {"batch0", "batch1"}


def test_a_group_is_preempted_whole_and_only_if_no_lone_pod_will_do(lab):
    lab.api.create_all(node(name, 1) for name in "abc")
    labels = {"roost/group": "g", "roost/group-size": "2"}
    run(lab, pod("lone", nodeName="c"), *(pod(f"g{n}", labels=labels, nodeName=n) for n in "ab"))
    with Scheduler(lab) as scheduler:
        lab.api.create(pod("first", **HIGH))
        scheduler.wait_until("preempted")
        assert terminating(lab) == {"lone"}
        lab.api.create(pod("second", **HIGH))
        scheduler.wait_until("preempted", 3)
    assert terminating(lab) == {"lone", "ga", "gb"}


def test_a_claim_gets_a_volume_of_its_attributes_class(lab):
    lab.api.create(node("a"))
    text = (
        Path(__file__).parents[2] / "faults/kubernetes/volume-attributes-class.yaml"
    ).read_text()
    storage, _, *others = filter(None, yaml.safe_load_all(text))
    *_, claim, _ = (lab.api.create(each) for each in (storage, *others))
    with Scheduler(lab):
        wait_for(lambda: nodes_of(lab)["db"], "a node")
    assert lab.api.get(claim)["spec"]["volumeName"] == "fast-big"
