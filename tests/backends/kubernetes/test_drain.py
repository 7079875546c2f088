"""`roost drain --apply` beside the stock controllers and scheduler, with the shipped rights.

`ROOST_KILL_EVERY=1` kills it at each of its writes.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.backends.kubernetes.live import ADMISSION, HOST, near, pod, writes_to
from tests.backends.kubernetes.moving import cluster_of, condition, finish, thing, three_nodes
from tests.backends.swarm.live import sampled
from tests.labs import wait_for

pytestmark = pytest.mark.lab

ROLE = Path(__file__).parents[3] / "deploy" / "roost-drain.yaml"
STOCK = {"schedulerName": "default-scheduler"}
KILL_EVERY = int(os.environ.get("ROOST_KILL_EVERY", "2"))
WRITES = range(KILL_EVERY, 7, KILL_EVERY)
DIES_AT_A_WRITE = """
import os, sys
from roost.cli.main import main
from roost.clients.kube import KubeClient
send, left = KubeClient.send, int(sys.argv.pop(1))
async def last(client, method, *words, **options):
    global left
    answer = await send(client, method, *words, **options)
    if method != "GET" and not (left := left - 1):
        os.kill(os.getpid(), 9)
    return answer
KubeClient.send = last
main()
"""


@pytest.fixture(scope="module")
def lab(kube_lab):
    three_nodes(kube_lab, "resourcequota").start_scheduler()
    role = kube_lab.api.create(yaml.safe_load(ROLE.read_text()))
    kube_lab.api.create(thing("ServiceAccount", "drainer"))
    binding = {
        "roleRef": {
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": "ClusterRole",
            "name": "roost-drain",
        },
        "subjects": [{"kind": "ServiceAccount", "name": "drainer", "namespace": "default"}],
    }
    kube_lab.api.create(role | {"kind": "ClusterRoleBinding", "metadata": {"name": "d"}, **binding})
    return kube_lab


@pytest.fixture
def cluster(lab):
    with cluster_of(lab) as cluster:
        cluster.kubeconfig = lab.kubeconfig_for("default", "drainer")
        yield cluster
    cordon(cluster, "")


def cordon(cluster, names):
    for name in "abc":
        change = {"spec": {"unschedulable": name in names}, "status": {}}
        change["metadata"] = {"annotations": {"roost/drain": None}}
        cluster.api.patch(thing("Node", name), change)


def cordoned(cluster):
    return "".join(
        n["metadata"]["name"] for n in cluster.api.items("Node") if n["spec"].get("unschedulable")
    )


def deploy_on_a(cluster, app, replicas=1, **fields):
    cordon(cluster, "bc")
    cluster.deploy(app, [None] * replicas, **(STOCK | fields))
    cordon(cluster, "")


def ready(cluster, app):
    pods = (each for each in cluster.pods(app) if "deletionTimestamp" not in each["metadata"])
    return sum(condition(each, "Ready").get("status") == "True" for each in pods)


def start(cluster, *flags):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return cluster.start("drain", "--apply", "--yes", "-o", "json", *flags, **pipes)


def test_each_kind_of_owner_keeps_its_pods_and_its_budget(cluster):
    deploy_on_a(cluster, "lone", cpu="100m")
    cluster.protect("lone", "lone", minAvailable=1)
    deploy_on_a(cluster, "set", 2, kind="StatefulSet", cpu="100m")
    cluster.protect("set", "set", maxUnavailable=1)
    deploy_on_a(cluster, "app", cpu="100m", **near("lone"))
    apps = ("lone", "set", "app")
    with sampled(lambda: [ready(cluster, app) for app in apps]) as counts:
        answer, _ = finish(start(cluster, "a"))
    hows = {move["workload"]: move["how"] for move in answer["waves"][0]["moves"]}
    assert hows == {
        "default/lone": "start-first",
        "default/app": "start-first",
        "default/set": "stop-first",
    }
    assert min(map(min, counts)) == 1
    assert (cordoned(cluster), [cluster.nodes(app)["a"] for app in apps]) == ("a", [0, 0, 0])
    assert cluster.nodes("app") == cluster.nodes("lone")


def test_what_blocks_changes_nothing_and_downtime_lifts_only_its_own_part(cluster):
    deploy_on_a(cluster, "set", kind="StatefulSet")
    bare = cluster.api.create(pod("bare", nodeName="a"))
    before = cluster.uids()
    answer, _ = finish(start(cluster, "a"), code=1)
    fixes = {each["workload"]: each["fixes"] for each in answer["blocked"]}
    assert fixes == {
        "default/bare": ["remove it, if it may be lost"],
        "default/set": ["run 2 replicas", "accept downtime, with --allow-downtime"],
    }
    finish(start(cluster, "a", "--allow-downtime"), code=1)
    assert (cluster.uids(), cordoned(cluster)) == (before, "")
    cluster.api.delete(bare)
    answer, _ = finish(start(cluster, "a", "--allow-downtime"))
    assert (len(answer["downtime"]), cluster.nodes("set")["a"], ready(cluster, "set")) == (1, 0, 1)


def test_room_is_made_for_the_pods_of_roosts_scheduler(cluster):
    for app, node, cpu in (("big", "a", "4"), ("x", "b", "2"), ("y", "c", "2")):
        cluster.deploy(app, [node], cpu=cpu)
    cluster.start_scheduler()
    finish(start(cluster, "a"))
    assert cluster.nodes("x") == cluster.nodes("y")
    assert (cluster.nodes("big")["a"], ready(cluster, "big")) == (0, 1)


def test_a_replacement_that_is_never_ready_is_withdrawn(cluster):
    deploy_on_a(cluster, "lone")
    before, cluster.starts_pods = cluster.uids(), False
    _, said = finish(start(cluster, "a", "--timeout", "2"), code=3)
    assert "which stays, is not ready" in said
    wait_for(lambda: cluster.uids() == before)
    process = start(cluster, "a")
    wait_for(lambda: len(cluster.uids()) == 2)
    process.send_signal(signal.SIGINT)
    finish(process, code=130)
    wait_for(lambda: cluster.uids() == before)
    assert "pod-template-hash" in cluster.pods("lone")[0]["metadata"]["labels"]


@pytest.mark.parametrize("pinned", [{}, {"nodeSelector": {HOST: "a"}}], ids=["moved", "stopped"])
def test_no_pod_is_evicted_whose_replacement_would_be_refused(cluster, pinned):
    deploy_on_a(cluster, "set", 2, kind="StatefulSet", cpu="100m", **pinned)
    cluster.enforce_pod_security()
    before = cluster.uids()
    flags = ["--rolling", "--allow-downtime"] * bool(pinned)
    _, said = finish(start(cluster, "a", "--timeout", "5", *flags), code=3)
    assert cluster.uids() == before
    assert "violates PodSecurity" in " ".join(said.split())


def test_the_replacement_that_is_tried_is_the_one_that_the_controller_would_make(cluster):
    def status():
        return cluster.api.get(thing("StatefulSet", "set", "apps/v1"))["status"]

    def patch(kind, partition=None, **metadata):
        strategy = {"type": kind, "rollingUpdate": partition and {"partition": partition}}
        spec = {"updateStrategy": strategy, "template": {"metadata": metadata}}
        made = cluster.api.patch(thing("StatefulSet", "set", "apps/v1"), {"spec": spec})
        newest = made["metadata"]["generation"]
        wait_for(lambda: status()["observedGeneration"] == newest)

    deploy_on_a(cluster, "set", 2, kind="StatefulSet", cpu="100m")
    before = cluster.uids()
    cordon(cluster, "bc")
    patch("RollingUpdate", namespace="left-over")
    wait_for(lambda: ready(cluster, "set") == 2 and not cluster.uids() & before, "the rollout")
    wait_for(lambda: len({status()[f"{each}Revision"] for each in ("current", "update")}) == 1)
    cordon(cluster, "")
    patch("OnDelete", finalizers=["no pod may have this"])
    assert "metadata.finalizers" in finish(start(cluster, "a"), code=3)[1]
    patch("RollingUpdate", partition=2)
    _, said = finish(start(cluster, "a"))
    assert "replacement-not-tried" not in said
    assert (cluster.nodes("set")["a"], ready(cluster, "set")) == (0, 2)


def test_with_no_partition_the_last_old_pod_would_come_back_as_a_new_one(cluster):
    deploy_on_a(cluster, "set", 2, kind="StatefulSet", in_order=True, cpu="100m")
    stateful_set = thing("StatefulSet", "set", "apps/v1")
    spec = {
        # The rollout waits this long before it replaces a pod.
        "minReadySeconds": 3600,
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": None},
        "template": {"metadata": {"finalizers": ["no pod may have this"]}},
    }
    newest = cluster.api.patch(stateful_set, {"spec": spec})["metadata"]["generation"]
    wait_for(lambda: cluster.api.get(stateful_set)["status"]["observedGeneration"] == newest)
    _, said = finish(start(cluster, "a", "--timeout", "5"), code=3)
    assert "set-1 stays, since its replacement would be refused" in " ".join(said.split())
    assert "set-1" in {each["metadata"]["name"] for each in cluster.pods("set")}


def test_an_eviction_waits_for_a_webhook_but_not_for_the_old_pods_quota_or_name(cluster):
    deploy_on_a(cluster, "set", 2, kind="StatefulSet", cpu="100m", has_claim=True)
    hook = {
        "name": "pods.roost.test",
        "clientConfig": {"service": {"namespace": "default", "name": "gone"}},
        "rules": [writes_to() | {"resources": ["pods"], "operations": ["CREATE"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    webhook = thing("ValidatingWebhookConfiguration", "gone", ADMISSION, webhooks=[hook])
    cluster.api.create(webhook)
    wait_for(lambda: not cluster.admits_pods(), "the webhook to be called")
    before = cluster.uids()
    try:
        _, said = finish(start(cluster, "a", "--timeout", "1"), code=3)
        assert ("failed calling webhook" in " ".join(said.split()), cluster.uids()) == (
            True,
            before,
        )
        quota = cluster.api.create(thing("ResourceQuota", "full", spec={"hard": {"pods": "2"}}))
        cluster.cleanup.callback(cluster.api.delete, quota)
        wait_for(lambda: cluster.api.get(quota)["status"].get("used") == {"pods": "2"})
        process = start(cluster, "a")
        assert any("waiting-for-admission" in line for line in process.stderr)
    finally:
        cluster.api.delete(webhook)
    finish(process)
    assert (cluster.nodes("set")["a"], ready(cluster, "set")) == (0, 2)


def test_a_second_run_evicts_no_second_pod_while_the_first_is_missing(cluster):
    deploy_on_a(cluster, "set", 3, kind="StatefulSet", cpu="100m")
    cluster.starts_pods = False
    for why in ("which was evicted, is not ready", "not all its pods are ready"):
        _, said = finish(start(cluster, "a", "--timeout", "1"), code=3)
        assert (why in " ".join(said.split()), ready(cluster, "set")) == (True, 2)


def test_a_pod_that_is_given_back_while_its_budget_refuses_is_not_evicted(cluster):
    deploy_on_a(cluster, "lone")
    (old,), cluster.starts_pods = cluster.pods("lone"), False
    # Of two pods of about the same age, a ReplicaSet may otherwise drop either.
    cost = {"controller.kubernetes.io/pod-deletion-cost": "1"}
    cluster.api.patch(old, {"metadata": {"annotations": cost}})
    process = start(cluster, "a")
    wait_for(lambda: cluster.nodes("lone").keys() - {"a", None})
    cluster.protect("strict", "lone", minAvailable=2)
    cluster.starts_pods = True
    wait_for(lambda: ready(cluster, "lone") == 2)
    with sampled(lambda: ready(cluster, "lone")) as counts:
        finish(start(cluster, "a"), code=1)  # It gives the pod back, and the budget blocks it.
        wait_for(lambda: cluster.uids() == {old["metadata"]["uid"]})
        cluster.api.delete_all("PodDisruptionBudget", "policy/v1", "default")
        _, said = finish(process)
    assert (min(counts), cluster.nodes("lone")["a"]) == (1, 0)
    assert "someone else has given" in said


def test_the_death_of_a_replacements_node_leads_to_another(cluster):
    deploy_on_a(cluster, "lone")
    cluster.starts_pods = False
    process = start(cluster, "a")
    (target,) = wait_for(lambda: cluster.nodes("lone").keys() - {"a", None})

    def report(state, taints):
        cluster.api.patch(thing("Node", target), {"spec": {"taints": taints}})
        conditions = [{"type": "Ready", "status": state}]
        cluster.api.patch(thing("Node", target), {"status": {"conditions": conditions}}, "status")

    effects = "NoSchedule", "NoExecute"  # As the node controller sets. Pods tolerate the second.
    report("Unknown", [{"key": "node.kubernetes.io/unreachable", "effect": e} for e in effects])
    (other,) = wait_for(lambda: cluster.nodes("lone").keys() - {"a", None, target}, timeout=60)
    cluster.starts_pods = True
    _, said = finish(process)
    report("True", None)
    assert f"{target} went down" in said
    assert cluster.nodes("lone") == {other: 1}


@pytest.mark.parametrize("write", WRITES)
def test_it_goes_on_after_being_killed(cluster, write):
    deploy_on_a(cluster, "web", 2)
    cluster.renews_leases = True
    words = "drain", "a", "--rolling", "--apply", "--yes", "--kubeconfig", cluster.kubeconfig
    with sampled(lambda: ready(cluster, "web")) as counts:
        killed = subprocess.run(
            [sys.executable, "-c", DIES_AT_A_WRITE, str(write), *words], timeout=90
        )
        assert killed.returncode == -signal.SIGKILL
        assert "roost/drain" in cluster.api.get(thing("Node", "a"))["metadata"]["annotations"]
        finish(start(cluster, "a", "--rolling"))
    assert min(counts) == 2
    wait_for(lambda: cluster.nodes("web").total() == 2)
    assert (cluster.nodes("web")["a"], cordoned(cluster)) == (0, "")
    assert all(
        each["metadata"]["ownerReferences"][0].get("controller") for each in cluster.pods("web")
    )
    assert all(
        "roost/drain" not in n["metadata"].get("annotations", {}) for n in cluster.api.items("Node")
    )
