"""Which pods may not be evicted, and what roost's scheduler doesn't do."""

import msgspec
import pytest

from roost.formats.kubernetes.objects import PodObject
from roost.formats.kubernetes.unsupported import unsupported
from roost.model import MovePolicy
from tests.formats.kubernetes.building import controller, only, owned, pod, read, thing

SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SCRATCH = {"name": "scratch", "emptyDir": {}}
LOGS = {"name": "logs", "hostPath": {"path": "/var/log"}}
CLAIM = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}


def replica(name="p", marks=None, volumes=(), kind="ReplicaSet"):
    return owned(name, kind, "web", "n", meta={"annotations": marks or {}}, volumes=list(volumes))


@pytest.mark.parametrize(
    ("item", "why"),
    [
        (pod(nodeName="n"), "no controller"),
        (replica(kind="Node"), "static"),
        (pod(meta={"annotations": {"kubernetes.io/config.mirror": "1f"}}), "static"),
        (replica(kind="DaemonSet"), "every node"),
        (replica(kind="Job"), "job"),
        (replica(marks={"roost/move": "never"}), "roost/move"),
        (replica(marks={"roost/move": "never", SAFE: "true"}), "roost/move"),
        (replica(marks={SAFE: "false"}), SAFE),
        (replica(marks={"karpenter.sh/do-not-disrupt": "true"}), "do-not-disrupt"),
        (replica(marks={"karpenter.sh/do-not-evict": "true"}), "do-not-evict"),
        (replica(volumes=[SCRATCH]), "emptyDir `scratch`"),
        (replica("p", {f"{SAFE}-local-volumes": "scratch"}, [SCRATCH, LOGS]), "hostPath `logs`"),
    ],
)
def test_what_stays(item, why):
    workload = only(live=[item])
    assert workload.move is MovePolicy.NEVER
    assert why in workload.why_stays


@pytest.mark.parametrize(
    "item",
    [
        replica(),
        replica(marks={"karpenter.sh/do-not-disrupt": "false"}),
        replica(volumes=[{"name": "shm", "emptyDir": {"medium": "Memory"}}]),
        replica(volumes=[{"name": "settings", "configMap": {"name": "web"}}]),
        replica("p", {SAFE: "true"}, [SCRATCH, LOGS]),
        replica("p", {f"{SAFE}-local-volumes": "scratch, logs"}, [SCRATCH, LOGS]),
    ],
)
def test_what_may_go(item):
    workload = only(live=twice(item))
    assert (workload.move, workload.why_stays) == (MovePolicy.STOP_FIRST, "")


def twice(item):
    return [item, item | {"metadata": item["metadata"] | {"name": "twin"}}]


def test_an_only_pod_moves_start_first_or_not_at_all():
    lone = owned("p", "ReplicaSet", "web-1", "n", {"pod-template-hash": "1"})
    assert only(live=[lone]).move is MovePolicy.START_FIRST
    assert (
        "only ready pod" in only(live=[lone, controller(strategy={"type": "Recreate"})]).why_stays
    )
    assert "only ready pod" in only(live=[replica("web-0", kind="StatefulSet")]).why_stays


@pytest.mark.parametrize(("source", "stays"), [("local", True), ("hostPath", True), ("csi", False)])
def test_a_persistent_volume_may_be_local(source, stays):
    storage = [
        thing("PersistentVolumeClaim", "data", spec={"volumeName": "v"}),
        thing("PersistentVolume", "v", spec={source: {}}),
    ]
    assert bool(only(live=[*twice(replica(volumes=[CLAIM])), *storage]).why_stays) == stays


def test_pods_of_one_owner_are_told_apart_only_by_what_matters():
    tokens = [[{"name": f"kube-api-access-{n}", "projected": {}}] for n in range(2)]
    pods = [replica("a", volumes=tokens[0]), replica("b", volumes=tokens[1])]
    pods += [replica("c", {SAFE: "false"}), replica("d", volumes=[SCRATCH])]
    found = sorted((each.replicas, each.move.value) for each in read(live=pods).workloads)
    assert found == [(1, "never"), (1, "never"), (2, "stop-first")]


@pytest.mark.parametrize(
    ("spec", "word"),
    [
        ({"resourceClaims": [{"name": "gpu"}]}, "resourceClaims"),
        ({"workloadRef": {"name": "training"}}, "workloadRef"),
        ({"schedulingGroup": {"podGroupName": "training"}}, "schedulingGroup"),
        *(
            ({"volumes": [SCRATCH, {"name": "disk", source: {}}]}, source)
            for source in ("gcePersistentDisk", "awsElasticBlockStore", "rbd", "iscsi")
        ),
    ],
)
def test_what_the_scheduler_declines_is_a_warning_offline(spec, word):
    assert word in unsupported(msgspec.convert(pod(**spec), PodObject))
    (warning,) = read([controller(pod_spec=spec)]).warnings
    assert word in warning.origin.text
    assert warning.origin.line


def test_ordinary_volumes_are_supported():
    assert unsupported(msgspec.convert(pod(volumes=[SCRATCH, LOGS, CLAIM]), PodObject)) is None
