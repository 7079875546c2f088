"""A pod that the API server won't let roost write to costs others no room, rule or eviction.

The start of a pod's name says what fails. The binding of a `barred` one is refused, and so is the
status of a `mute` one. For a `doubtful` one both end in a server error, which may hide a write.
"""

import socket

import pytest

from tests.backends.kubernetes.live import (
    ADMISSION,
    Scheduler,
    forbid,
    is_refused,
    near,
    node,
    nodes_of,
    pod,
    run,
    spread,
    terminating,
    wait_until_bound,
    why_pending,
    writes_to,
)
from tests.labs import wait_for

HIGH, MIDDLE = {"priorityClassName": "high"}, {"priorityClassName": "middle"}
WEBHOOKS = f"/apis/{ADMISSION}/validatingwebhookconfigurations"


@pytest.fixture(scope="module", autouse=True)
def _policies(kube_lab):
    priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    for name, value in ("high", 100), ("middle", 50):
        kube_lab.api.create(priority | {"metadata": {"name": name}, "value": value})
    forbid(kube_lab, "status", "request.name.startsWith('mute')")
    forbid(kube_lab, "binding", "request.name.startsWith('barred')")
    wait_for(lambda: is_refused(kube_lab, "barred"))


@pytest.fixture
def end_doubts(lab):
    """Until it is called, writes to doubtful pods need a webhook that takes no connections."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hook = {
            "name": "deaf.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{deaf.getsockname()[1]}"},
            "rules": [writes_to("binding", "status")],
            "matchConditions": [{"name": "n", "expression": "request.name.startsWith('doubtful')"}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        lab.api.request("POST", WEBHOOKS, {"metadata": {"name": "deaf"}, "webhooks": [hook]})
        wait_for(lambda: is_refused(lab, "doubtful"))
        yield lambda: lab.api.request("DELETE", WEBHOOKS)
        lab.api.request("DELETE", WEBHOOKS)


def test_the_room_of_a_refused_pod_goes_to_one_that_it_outranks(lab):
    lab.api.create_all([node("a", 1), pod("barred", **HIGH), pod("welcome")])
    with Scheduler(lab):
        assert why_pending(lab, "barred", "not you")["reason"] == "SchedulerError"
        assert wait_until_bound(lab, 1) == {"welcome": "a"}


def test_room_is_not_held_for_good_for_a_refused_pod(lab):
    lab.api.create_all([node("a", 1), pod("barred", **HIGH), pod("welcome")])
    lab.api.patch(pod("barred"), {"status": {"nominatedNodeName": "a"}}, "status")
    with Scheduler(lab):
        assert wait_until_bound(lab, 1) == {"welcome": "a"}


def test_pods_that_come_after_a_refused_one_in_a_spread_are_bound(lab):
    lab.api.create_all([node("a"), pod("barred", app="web", **HIGH, **spread("web"))])
    lab.api.create_all(pod(f"web{n}", app="web", **spread("web")) for n in range(2))
    with Scheduler(lab):
        assert wait_until_bound(lab, 2) == {"web0": "a", "web1": "a"}


def test_no_part_of_a_group_is_bound_if_a_member_is_refused(lab):
    labels = {"roost/group": "g", "roost/group-size": "2"}
    lab.api.create_all([node("a", 2), pod("loner", 2)])
    lab.api.create_all(pod(name, labels=labels, **HIGH) for name in ("barred", "member"))
    with Scheduler(lab):
        why_pending(lab, "member", "not you")
        assert wait_until_bound(lab, 1) == {"loner": "a"}


@pytest.mark.parametrize("name", ["barred", "mute"])
def test_nothing_is_evicted_for_it_and_the_victim_is_left_to_others(lab, name):
    lab.api.create(node("a", 1))
    run(lab, pod("low", nodeName="a"))
    lab.api.create(pod(name, **HIGH))
    with Scheduler(lab) as scheduler:
        scheduler.wait_until("preemption-failed", 2)
        assert not terminating(lab)
        lab.api.create(pod("welcome", **MIDDLE))
        scheduler.wait_until("preempted")
        assert "for=default/welcome" in scheduler.said("preempted")[0]


def test_no_pod_is_bound_beside_room_that_is_only_held_for_its_peer(lab):
    lab.api.create_all([node("a"), pod("follower", **near("db"))])
    lab.api.create(pod("barred", app="db", **HIGH))
    lab.api.create(pod("nominee", app="db", schedulerName="another", **HIGH))
    lab.api.patch(pod("nominee"), {"status": {"nominatedNodeName": "a"}}, "status")
    with Scheduler(lab) as scheduler:
        scheduler.wait_until("binding-failed", 2)
    assert not any(nodes_of(lab).values())


def test_nothing_is_evicted_for_a_pod_whose_peer_may_never_come(lab):
    lab.api.create_all([node("a", 2), pod("follower", **near("db"), **HIGH)])
    run(lab, pod("low", nodeName="a"))
    lab.api.create(pod("nominee", app="db", schedulerName="another", **HIGH))
    lab.api.patch(pod("nominee"), {"status": {"nominatedNodeName": "a"}}, "status")
    with Scheduler(lab):
        why_pending(lab, "follower", "Nothing is evicted on a")
    assert not terminating(lab)


def test_a_pod_in_doubt_keeps_its_room_and_holds_up_only_those_that_count_it(lab, end_doubts):
    lab.api.create_all([node("a", 4), pod("doubtful", app="db")])
    lab.api.create_all([pod("follower", **near("db")), pod("mute")])
    with Scheduler(lab) as scheduler:
        scheduler.wait_until("binding-failed")
        lab.api.create_all([pod("even", app="db", **spread("db")), pod("vast", 3)])
        why_pending(lab, "even", "whether default/doubtful was bound")
        why_pending(lab, "vast", "No node admits")
        assert wait_until_bound(lab, 1) == {"mute": "a"}
        lab.api.delete(pod("vast"))
        end_doubts()
        wait_until_bound(lab, 4)
