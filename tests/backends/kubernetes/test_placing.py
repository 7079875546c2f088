"""The scheduler beside the real controllers and the stock scheduler."""

import re
import socket
import subprocess
import sys
from collections import Counter
from copy import deepcopy
from urllib.request import ProxyHandler, build_opener

import pytest

from benchmarks.kube_scheduler import pods_of
from benchmarks.tight_clusters import TightCluster
from tests.backends.kubernetes.live import (
    Scheduler,
    apart,
    assert_no_rule_is_broken,
    clear,
    deployment,
    events_of,
    near,
    node,
    nodes_of,
    pod,
    spread,
    wait_until_bound,
    why_pending,
)
from tests.labs import wait_for

STOCK = {"schedulerName": "default-scheduler"}


@pytest.fixture(scope="module", autouse=True)
def _stock_programs(kube_lab):
    kube_lab.start_controllers()
    kube_lab.start_scheduler()


def test_deployments_scaled_at_once_keep_their_rules_beside_the_stock_scheduler(lab):
    lab.api.create_all(node(f"n{i}", 64, "abc"[i % 3]) for i in range(12))
    wanted = {"lone": 12, "even": 31, "shy": 3, "stock": 60}
    made = [
        deployment("lone", 0, **apart("lone")),
        deployment("even", 0, **spread("even")),
        deployment("shy", 0, **apart("even", "rack") | spread("shy")),
        deployment("stock", 0, **STOCK),
    ]
    with Scheduler(lab) as scheduler:
        scheduler.wait_until("ready")
        for each in lab.api.create_all(made):
            lab.api.patch(each, {"spec": {"replicas": wanted[each["metadata"]["name"]]}})
        placed = wait_until_bound(lab, sum(wanted.values()))
        scheduler.wait_until("bound", 46)
    assert len(scheduler.said("bound")) == 46
    assert len({at for name, at in placed.items() if name.startswith("lone")}) == 12
    zones = Counter(int(at[1:]) % 3 for name, at in placed.items() if name.startswith("even"))
    assert sorted(zones.values()) == [10, 10, 11]
    assert_no_rule_is_broken(lab)


def test_a_tight_cluster_on_which_the_stock_scheduler_strands_pods_is_filled(lab):
    tight = TightCluster(12, 1, seed=1)
    for each in tight.deployments:
        each["metadata"]["namespace"] = "default"
    pods = list(pods_of(lab, tight.deployments, bare=True))
    lab.api.create_all(tight.nodes)
    lab.api.create_all(pods)
    wait_for(lambda: all(each["status"].get("conditions") for each in lab.api.items("Pod")))
    assert None in nodes_of(lab).values()

    clear(lab)
    lab.api.create_all(tight.nodes)
    for each in (pods := deepcopy(pods)):
        each["spec"]["schedulerName"] = "roost"
    lab.api.create_all(pods)
    with Scheduler(lab, "--time-limit", "100"):
        wait_until_bound(lab, tight.replicas)
    assert_no_rule_is_broken(lab)


def test_jobs_of_2_4_and_4_fill_nodes_of_4_4_and_2(lab):
    lab.api.create_all([node("a", 4), node("b", 4), node("c", 2)])
    with Scheduler(lab, "--gather", "0.2") as scheduler:
        scheduler.wait_until("ready")
        for name, cpus in ("small", 2), ("first", 4), ("second", 4):
            lab.api.create(pod(name, cpus))
        assert wait_until_bound(lab, 3)["small"] == "c"
        assert wait_for(lambda: events_of(lab, "small")) == {
            ("Scheduled", "Assigned default/small to c")
        }


def test_a_pod_that_does_not_fit_is_told_why_and_bound_when_it_does(lab):
    lab.api.create_all([node("a", 2), node("b", 2)])
    lab.api.create(pod("theirs", 2, nodeName="a", **STOCK))
    lab.api.create(pod("rival", 0, nodeName="b", **apart("ours")))
    lab.api.create(pod("ours", 1))
    with Scheduler(lab):
        condition = why_pending(lab, "ours", "No node admits the pod")
        assert (condition["status"], condition["reason"]) == ("False", "Unschedulable")
        assert "a: needs 1 CPU, 0" in condition["message"]
        assert "b: the node holds default/rival" in condition["message"]
        assert wait_for(lambda: events_of(lab, "ours")) == {
            ("FailedScheduling", condition["message"])
        }
        lab.api.delete(pod("theirs"))
        wait_for(lambda: nodes_of(lab)["ours"] == "a")
        lab.api.create(pod("large", 8))
        why_pending(lab, "large", "No node admits")
        lab.api.create(node("c", 8))
        wait_for(lambda: nodes_of(lab)["large"] == "c")


def test_a_follower_is_bound_once_another_scheduler_has_placed_its_leader(lab):
    lab.api.create_all(node(name) for name in "abc")
    lab.api.create(pod("follower", **near("leader")))
    with Scheduler(lab):
        why_pending(lab, "follower", "no workload matches")
        lab.api.create(pod("leader", **STOCK))
        placed = wait_until_bound(lab, 2)
    assert placed["follower"] == placed["leader"]


def test_a_change_of_a_namespaces_labels_is_heeded(lab):
    other = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}}
    rule = near("leader")
    (term,) = next(iter(rule["affinity"]["podAffinity"].values()))
    term["namespaceSelector"] = {"matchLabels": {"team": "web"}}
    lab.api.create_all([node("a"), node("b"), pod("leader", nodeName="b"), pod("follower", **rule)])
    with Scheduler(lab):
        why_pending(lab, "follower", "No node admits")
        lab.api.patch(other, {"metadata": {"labels": {"team": "web"}}})
        wait_for(lambda: nodes_of(lab)["follower"] == "b")


def test_gated_pods_wait_and_device_claims_are_refused_aloud(lab):
    lab.api.create(node("a"))
    gated = lab.api.create(pod("gated", schedulingGates=[{"name": "example.com/wait"}]))
    lab.api.create(pod("device", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]))
    with Scheduler(lab):
        assert why_pending(lab, "device", "roost doesn't allocate devices")
        assert wait_for(lambda: events_of(lab, "device"))
        assert nodes_of(lab) == {"gated": None, "device": None}
        lab.api.patch(gated, {"spec": {"schedulingGates": None}})
        assert wait_until_bound(lab, 1) == {"gated": "a"}


def member(group, number, size, cpus=2):
    return pod(f"{group}{number}", cpus, labels={"roost/group": group, "roost/group-size": size})


def test_a_group_is_bound_only_when_all_of_it_exists_and_fits(lab):
    lab.api.create(node("a", 4))
    lab.api.create_all(member("g", n, "3") for n in range(2))
    with Scheduler(lab):
        why_pending(lab, "g0", "Group g waits for 1 more pod, to make 3")
        lab.api.create(member("g", 2, "3"))
        for number in range(3):
            why_pending(lab, f"g{number}", "Group g doesn't fit as a whole")
        lab.api.create(pod("loose", 1))
        assert wait_until_bound(lab, 1) == {"loose": "a"}
        lab.api.create(node("b", 4))
        wait_until_bound(lab, 4)
        lab.api.delete(pod("g1"))
        lab.api.create(member("g", 3, "3"))
        wait_for(lambda: nodes_of(lab)["g3"], "a replacement to join those that are bound")


def test_a_groups_retry_is_bound_after_the_others_have_succeeded(lab):
    lab.api.create(node("a", 8))
    lab.api.create_all(member("g", n, "3") for n in range(3))
    with Scheduler(lab):
        wait_until_bound(lab, 3)
    for number, phase in enumerate(("Succeeded", "Succeeded", "Failed")):
        lab.api.patch(pod(f"g{number}"), {"status": {"phase": phase}}, "status")
    with Scheduler(lab):
        lab.api.create(member("g", 3, "3"))
        wait_for(lambda: nodes_of(lab)["g3"], "the retry to be bound")


def test_another_schedulers_group_is_declined_with_the_reason(lab):
    lab.api.create_all([node("a"), pod("p", labels={"scheduling.x-k8s.io/pod-group": "g"})])
    with Scheduler(lab):
        assert why_pending(lab, "p", "a pod group of Coscheduling")["reason"] == "Unsupported"


def test_of_two_groups_that_would_each_get_half_one_gets_all(lab):
    lab.api.create_all([node("a", 4), node("b", 4)])
    lab.api.create_all(member(group, n, "3") for group in "gh" for n in range(3))
    lab.api.create(member("bad", 0, "many"))
    with Scheduler(lab):
        placed = wait_until_bound(lab, 3)
        (winner,) = {name[0] for name in placed}
        why_pending(lab, "gh".replace(winner, "") + "0", "doesn't fit as a whole")
        why_pending(lab, "bad0", "needs one whole number from 1 up in roost/group-size, not many")
    assert sum(map(bool, nodes_of(lab).values())) == 3


def test_it_serves_metrics_and_health_and_gives_the_lease_up_when_stopped(lab):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    lab.api.create_all([node("a"), pod("one")])
    with Scheduler(lab, lease=3000) as first:
        first.wait_until("bound")
    with Scheduler(lab, "--metrics", address, lease=3000) as second:
        second.wait_until("ready")
        lab.api.create(pod("two"))
        second.wait_until("bound")
        fetch = build_opener(ProxyHandler({})).open
        assert fetch(f"http://{address}/healthz").read() == b"ok\n"
        metrics = fetch(f"http://{address}/metrics").read().decode()
    assert {"roost_leader 1.0", "roost_pods_bound_total 1.0"} <= set(metrics.splitlines())


def test_an_account_with_no_rights_is_told_which_it_lacks(lab):
    lab.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "nobody"}})
    config = lab.kubeconfig_for("default", "nobody")
    command = [sys.executable, "-m", "roost", "scheduler", "--kubeconfig", config]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 3
    assert re.search(r'^roost: .*cannot get resource "leases"', result.stderr, re.MULTILINE)
