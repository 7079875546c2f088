"""`roost rebalance --apply` against a real control plane, its controllers and `roost scheduler`."""

import asyncio
import signal
import subprocess
from collections import Counter

import msgspec
import pytest

from roost.backends.kubernetes.rebalancer.evicting import PodMove, Stopped
from roost.clients.kube import KubeClient, find_access
from roost.formats.kubernetes.objects import PodObject
from tests.backends.kubernetes.live import HOST, forbid, is_refused, terminating
from tests.backends.kubernetes.moving import (
    HELD,
    STRATEGIC,
    await_question,
    cluster_of,
    condition,
    finish,
    moves_in,
    pod_spec,
    thing,
    three_nodes,
)
from tests.labs import wait_for
from tests.labs.kube_api import object_path


@pytest.fixture(scope="module")
def lab(kube_lab):
    return three_nodes(kube_lab)


@pytest.fixture
def cluster(lab):
    with cluster_of(lab) as cluster:
        yield cluster


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_it_evens_out_within_a_budget_and_a_second_run_moves_nothing(cluster, kind):
    cluster.deploy("web", "aaa", kind)
    cluster.protect("web", "web", maxUnavailable=1)
    cluster.start_scheduler()
    shown, said = cluster.apply()
    assert sorted(moves_in(shown)) == [("default/web", "a", "b"), ("default/web", "a", "c")]
    assert f"Made 2 moves in the Kubernetes cluster lab at {cluster.lab.url}." in said
    assert cluster.nodes("web") == Counter("abc")
    before = cluster.uids()
    assert cluster.apply()[0]["moves"] == []
    assert cluster.uids() == before


def test_the_replacement_goes_where_the_scheduler_would_not_have_put_it(cluster):
    cluster.deploy("web", "abb")
    cluster.start_scheduler()
    shown, _ = cluster.apply("--strategy", "pack")
    assert moves_in(shown) == [("default/web", "a", "b")]
    assert cluster.nodes("web") == {"b": 3}


def test_two_pods_swap_through_a_third_node(cluster):
    cluster.deploy("left", "a", cpu="3", prefers="b")
    cluster.deploy("right", "b", cpu="3", prefers="a")
    cluster.start_scheduler()
    assert len(cluster.apply()[0]["moves"]) == 3
    assert (cluster.nodes("left"), cluster.nodes("right")) == ({"b": 1}, {"a": 1})


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_move_makes_room_for_a_pending_pod_with_the_least_rights(cluster, kind):
    volumes = ["persistentvolumes", "persistentvolumeclaims"]
    listed = {
        "": [
            "pods",
            "nodes",
            "namespaces",
            "replicationcontrollers",
            *volumes,
            "resourcequotas",
            "limitranges",
        ],
        "scheduling.k8s.io": ["priorityclasses"],
        "node.k8s.io": ["runtimeclasses"],
        "apps": ["deployments", "replicasets", "statefulsets"],
        "batch": ["jobs"],
        "policy": ["poddisruptionbudgets"],
        "storage.k8s.io": ["storageclasses", "csinodes"],
    }
    rights = [(group, resources, ["list"]) for group, resources in listed.items()]
    rights += [("apps", ["replicasets"], ["get"])]
    rights += [("", ["pods"], ["get", "patch"]), ("", ["pods/eviction"], ["create"])]
    rules = [{"apiGroups": [group], "resources": r, "verbs": verbs} for group, r, verbs in rights]
    rbac, account = "rbac.authorization.k8s.io/v1", {"name": "mover", "namespace": "default"}
    grant = {
        "subjects": [{"kind": "ServiceAccount", **account}],
        "roleRef": {"kind": "ClusterRole", "name": "mover"},
    }
    for each in (
        thing("ServiceAccount", "mover"),
        thing("ClusterRole", "mover", rbac, rules=rules),
        thing("ClusterRoleBinding", "mover", rbac, **grant),
    ):
        cluster.cleanup.callback(cluster.api.delete, cluster.api.create(each))

    cluster.deploy("web", "abc", kind)
    big = cluster.api.create(thing("Pod", "big", spec=pod_spec("4")))
    cluster.start_scheduler()
    cluster.kubeconfig = cluster.lab.kubeconfig_for("default", "mover")
    shown, said = cluster.apply()
    ((_, emptied, _),) = moves_in(shown)
    assert wait_for(lambda: cluster.api.get(big)["spec"].get("nodeName"), "a node") == emptied
    assert ("event=replacement-not-tried" in said) == (kind == "StatefulSet")


def test_a_chain_is_not_begun_if_a_budget_would_stop_it_halfway(cluster):
    cluster.deploy("left", "a", cpu="3", prefers="b")
    cluster.deploy("right", "b", cpu="3", prefers="a")
    before = cluster.uids()
    applying = cluster.start_applying("--timeout", "0")
    assert "Make 3 moves" in await_question(applying)
    cluster.protect("strict", "right", minAvailable=1)
    _, said = finish(applying, 3, "y\n")
    assert "default/right stays because the disruption budget strict" in said
    assert cluster.uids() == before


def test_a_move_that_was_not_shown_is_not_made(cluster):
    cluster.deploy("web", "aa", cpu="2")
    applying = cluster.start_applying("--timeout", "0")
    await_question(applying)
    cluster.api.create(thing("Pod", "squatter", spec=pod_spec("3", nodeName="b")))
    before = cluster.uids()
    shown, said = finish(applying, 3, "y\n")
    assert moves_in(shown) == [("default/web", "a", "b")]
    assert "the cluster has changed" in said
    assert cluster.uids() == before


def test_a_competitor_does_not_take_the_held_room(cluster):
    cluster.deploy("db", "ac", "StatefulSet", cpu="3", prefers="b")
    cluster.stops_pods = False
    cluster.start_scheduler()
    applying = cluster.start_applying("--yes")
    wait_for(lambda: terminating(cluster.lab), "the eviction")
    rival = cluster.api.create(thing("Pod", "rival", spec=pod_spec("3", nodeSelector={HOST: "b"})))
    verdict = wait_for(lambda: condition(cluster.api.get(rival), "PodScheduled"), "a verdict")
    assert verdict["status"] == "False"
    cluster.stops_pods = True
    finish(applying)
    assert cluster.nodes("db")["b"] == 1
    assert "nodeName" not in cluster.api.get(rival)["spec"]


@pytest.mark.parametrize(("kind", "left"), [("Deployment", 3), ("StatefulSet", 2)])
def test_it_stops_at_a_replacement_that_is_never_ready(cluster, kind, left):
    cluster.deploy("web", "aaa", kind)
    cluster.starts_pods = False
    cluster.start_scheduler()
    probe = cluster.api.create(thing("Pod", "probe", spec=pod_spec("0")))
    wait_for(lambda: condition(cluster.api.get(probe), "PodScheduled"), "the scheduler")
    _, said = cluster.apply("--timeout", "3", code=3)
    assert "is not ready" in said
    assert cluster.nodes("web")["a"] == left
    wait_for(lambda: len(cluster.pods("web")) == 3, "no pod to be left over")


def test_no_pod_is_evicted_that_is_the_last_or_could_not_be_replaced(cluster):
    cluster.deploy("last", "a", "StatefulSet", cpu="0", prefers="b")
    cluster.deploy("lone", "a", cpu="0", prefers="b")
    cluster.deploy("shrunk", "aa", cpu="1", prefers="b")
    for pod in cluster.pods("shrunk"):
        smaller = {"containers": [{"name": "main", "resources": {"requests": {"cpu": "100m"}}}]}
        cluster.api.request("PATCH", f"{object_path(pod)}/resize", {"spec": smaller}, STRATEGIC)
    quota = cluster.api.create(thing("ResourceQuota", "full", spec={"hard": {"pods": "4"}}))
    cluster.cleanup.callback(cluster.api.delete, quota)
    shown, _ = cluster.apply()
    whys = {each["workload"].removeprefix("default/"): each["why"] for each in shown["staying"]}
    assert shown["moves"] == []
    assert "only ready pod" in whys["last"]
    assert "ResourceQuota full" in whys["lone"]
    assert "more cpu" in whys["shrunk"]


def test_what_may_not_move_is_only_reported(cluster):
    small = {"cpu": "0", "prefers": "b"}
    for app, fields in {
        "stock": {"schedulerName": "default-scheduler"},
        "scratch": {"volumes": [{"name": "tmp", "emptyDir": {}}]},
        "never": {"marks": {"roost/move": "never"}},
        "unsafe": {"marks": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
        "karpenter": {"marks": {"karpenter.sh/do-not-disrupt": "true"}},
        "grouped": {"labels": {"roost/group": "g", "roost/group-size": "1"}},
        "disk": {"volumes": [{"name": "d", "gcePersistentDisk": {"pdName": "d"}}]},
        "budgeted": {},
        "doubly": {},
    }.items():
        cluster.deploy(app, "a", **small, **fields)
    cluster.protect("strict", "budgeted", minAvailable=1)
    cluster.protect("one", "doubly", maxUnavailable=1)
    cluster.protect("two", "doubly", maxUnavailable=1)
    turned = cluster.deploy("turned", "a", "ReplicaSet", **small)
    cluster.api.patch(turned, {"spec": {"template": {"spec": {"schedulerName": "other"}}}})
    rolling = cluster.deploy("rolling", "a", **small)
    cluster.api.patch(rolling, {"spec": {"template": {"metadata": {"labels": {"new": "yes"}}}}})
    wait_for(lambda: len(cluster.pods("rolling")) == 2, "the rollout")
    cluster.api.create(thing("Pod", "bare", spec=pod_spec(**small, nodeName="a")))
    before = cluster.uids()

    shown, _ = cluster.apply()
    assert shown["moves"] == []
    assert cluster.uids() == before
    whys = {each["workload"].removeprefix("default/"): each["why"] for each in shown["staying"]}
    words = {
        "stock": "its scheduler is default-scheduler",
        "scratch": "local data",
        "never": "roost/move",
        "unsafe": "safe-to-evict",
        "karpenter": "do-not-disrupt",
        "grouped": "group",
        "disk": "gcePersistentDisk",
        "budgeted": "budget strict",
        "doubly": "one and two",
        "turned": "now names the scheduler other",
        "rolling": "rolled out",
        "bare": "no controller",
    }
    assert whys.keys() == words.keys()
    assert {app: whys[app] for app, word in words.items() if word not in whys[app]} == {}
    table = cluster.start("rebalance", "--apply", stdout=subprocess.PIPE).stdout.read()
    assert "default/bare: it has no controller to replace it" in table


def test_nothing_is_evicted_unasked_or_with_no_scheduler(cluster):
    cluster.deploy("web", "a", prefers="b")
    before = cluster.uids()
    assert "Nothing was changed" in finish(cluster.start_applying(), 2, "n\n")[1]
    assert "no `roost scheduler` answered" in cluster.apply("--timeout", "0.5", code=3)[1]
    assert cluster.is_unmarked()

    applying = cluster.start_applying("--yes")
    pod = cluster.await_request("web")
    applying.send_signal(signal.SIGINT)
    finish(applying, 130)
    assert cluster.is_unmarked()

    stale = {"status": {"conditions": [{"type": HELD, "status": "True", "message": "b"}]}}
    cluster.api.request("PATCH", f"{object_path(pod)}/status", stale, STRATEGIC)
    assert "no `roost scheduler` answered" in cluster.apply("--timeout", "0.5", code=3)[1]
    assert cluster.uids() == before


def test_nothing_is_evicted_if_the_replacement_could_not_be_made(cluster):
    cluster.deploy("set", "aa", "StatefulSet")
    cluster.enforce_pod_security()
    cluster.start_scheduler()
    before = cluster.uids()
    said = cluster.apply("--timeout", "5", code=3)[1]
    assert cluster.uids() == before
    assert "violates PodSecurity" in " ".join(said.split())


def test_nothing_is_evicted_if_the_replacement_could_not_be_bound(cluster):
    forbid(cluster.lab, "binding", "request.name.startsWith('tied') && object.target.name == 'b'")
    cluster.deploy("tied", "a", prefers="b")
    cluster.start_scheduler()
    wait_for(lambda: is_refused(cluster.lab, "tied", "b"))
    before = cluster.uids()
    assert "not you" in cluster.apply("--timeout", "15", code=3)[1]
    assert cluster.uids() == before


@pytest.mark.parametrize(
    ("target", "budgets", "why"),
    [("b", 1, "disruption budget"), ("b", 2, "more than one"), ("c", 0, "can't hold room on c")],
)
def test_a_refusal_at_the_last_moment_drops_the_hold(cluster, target, budgets, why):
    """The command looks first, so only a race would bring it here."""
    cluster.deploy("web", "a", cpu="3")
    cluster.deploy("full", "c", cpu="3")
    for number in range(budgets):
        cluster.protect(f"strict-{number}", "web", minAvailable=1)
    cluster.start_scheduler()
    before, (pod,) = cluster.uids(), cluster.pods("web")

    async def evict():
        async with KubeClient(find_access(str(cluster.lab.kubeconfig), None, {})) as client:
            move = PodMove(client, msgspec.convert(pod, PodObject), target, 60)
            await move.make({"app": "web"}, starts_first=False)

    with pytest.raises(Stopped, match=why):
        asyncio.run(evict())
    assert cluster.is_unmarked()
    wait_for(lambda: not condition(cluster.api.get(pod), HELD), "the hold to be dropped")
    assert cluster.uids() == before
