"""After each fault, no rule is broken, no node is overbooked and no pod is forgotten."""

import signal

from benchmarks.kube_scheduler import pods_of
from benchmarks.tight_clusters import TightCluster
from tests.backends.kubernetes.live import (
    Scheduler,
    apart,
    assert_no_rule_is_broken,
    near,
    node,
    nodes_of,
    pod,
    spread,
    wait_until_bound,
)
from tests.labs import wait_for

NODES, PODS = 30, 300


def fill_queue(lab):
    """Pods for all of the room, so that one that is counted wrongly overbooks or strands."""
    lab.api.create_all(node(f"n{i}", PODS // NODES, "abc"[i % 3]) for i in range(NODES))
    kinds = {
        "lone": (NODES, apart("lone")),
        "even": (150, spread("even")),
        "follower": (NODES, near("lone")),
        "plain": (PODS - 150 - 2 * NODES, {}),
    }
    lab.api.create_all(
        pod(f"{app}-{n}", app=app, **rules)
        for app, (count, rules) in kinds.items()
        for n in range(count)
    )


def bound(lab):
    return sum(map(bool, nodes_of(lab).values()))


def test_kill_during_binding(lab):
    fill_queue(lab)
    with Scheduler(lab, lease=3) as first:
        first.wait_until("bound", 20).process.kill()
    assert bound(lab) < PODS
    assert_no_rule_is_broken(lab)
    with Scheduler(lab):
        wait_until_bound(lab, PODS)
    assert_no_rule_is_broken(lab)


def test_a_leader_that_is_paused_past_its_lease_binds_nothing_more(lab):
    fill_queue(lab)
    with Scheduler(lab, lease=3) as first:
        first.wait_until("bound", 20).process.send_signal(signal.SIGSTOP)
        assert bound(lab) < PODS
        # These take the room that the rest of its plan counts on.
        urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 10}
        lab.api.create(urgent | {"metadata": {"name": "calm"}, "preemptionPolicy": "Never"})
        lab.api.create_all(pod(f"late-{n}", priorityClassName="calm") for n in range(40))
        with Scheduler(lab, "--time-limit", "1") as second:
            second.wait_until("pending")
            settled = nodes_of(lab)
            first.process.send_signal(signal.SIGCONT)
            first.wait_until("deposed")
            assert_no_rule_is_broken(lab)
            assert all(settled[f"late-{n}"] for n in range(40))
        first.wait_until("leading", 2)
        lab.api.create_all(node(f"more{i}", 100, "abc"[i % 3]) for i in range(NODES))
        wait_until_bound(lab, PODS + 40)
    assert_no_rule_is_broken(lab)


def test_a_restarted_api_server(lab):
    fill_queue(lab)
    with Scheduler(lab, lease=300) as scheduler:
        scheduler.wait_until("bound", 20).process.send_signal(signal.SIGSTOP)
        lab.stop_api_server()
        scheduler.process.send_signal(signal.SIGCONT)
        scheduler.wait_until("binding-failed")
        lab.start_api_server()
        wait_until_bound(lab, PODS)
        assert len(scheduler.said("leading")) == 1
    assert_no_rule_is_broken(lab)


def test_changes_made_while_the_watch_is_broken(lab):
    lab.api.create_all([node("a"), node("b"), node("c", 5)])
    lab.api.create_all([pod("old", 4, nodeName="a"), pod("other", 5, nodeName="c")])
    with Scheduler(lab, lease=300) as scheduler:
        scheduler.wait_until("ready").process.send_signal(signal.SIGSTOP)
        lab.restart_api_server()
        for gone in pod("old"), pod("other"), node("c"):
            lab.api.delete(gone)
        lab.api.create_all([pod("unseen", 4, nodeName="b"), pod("new", 4), pod("second", 1)])
        scheduler.process.send_signal(signal.SIGCONT)
        scheduler.wait_until("pending")
        assert scheduler.said("watch-broken")
        assert sorted(map(str, nodes_of(lab).values())) == ["None", "a", "b"]
    assert_no_rule_is_broken(lab)


def test_pods_and_nodes_deleted_while_it_plans(lab):
    tight = TightCluster(30, 1, seed=1)
    for each in tight.deployments:
        each["metadata"]["namespace"] = "default"
        each["spec"]["template"]["spec"]["schedulerName"] = "roost"
    pods = list(pods_of(lab, tight.deployments, bare=True))
    lab.api.create_all([*tight.nodes, *pods])
    lost = tight.nodes[0]
    with Scheduler(lab, "--time-limit", "3", lease=30) as scheduler:
        scheduler.wait_until("ready").process.send_signal(signal.SIGSTOP)
        for gone in lost, *pods[:5]:
            lab.api.delete(gone)
        assert not scheduler.said("planned")
        scheduler.process.send_signal(signal.SIGCONT)
        wait_for(lambda: all(each["status"].get("conditions") for each in lab.api.items("Pod")))
        assert f" pods={len(pods)} " in scheduler.said("planned")[0]
    placed = nodes_of(lab)
    assert lost["metadata"]["name"] not in placed.values()
    assert sum(map(bool, placed.values())) > len(pods) * 0.8
    assert_no_rule_is_broken(lab)
