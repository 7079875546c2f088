"""Limits on attached volumes, against kube-scheduler's NodeVolumeLimits filter."""

import json

from roost import engine
from roost.formats.reading import ReadOptions
from roost.inputs import load as loading
from tests.labs import wait_for
from tests.oracle.scheduler import consult, name_of

EBS, OTHER = "ebs.csi.aws.com", "other.example.com"
LIMITS = {"zero": {EBS: 0}, "one-left": {EBS: 2}, "three": {EBS: 3, OTHER: 1}, "uncounted": {}}
NODES = {*LIMITS, "no-driver"}
STORAGE = "storage.k8s.io/v1"
ROOM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def thing(kind, name, version="v1", **fields):
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def csi_node(name, limits):
    drivers = [
        {"name": key, "nodeID": name, "allocatable": {"count": n}} for key, n in limits.items()
    ]
    node = thing(
        "CSINode", name, STORAGE, spec={"drivers": drivers or [{"name": EBS, "nodeID": name}]}
    )
    node["metadata"]["annotations"] = {
        "storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"
    }
    return node


def bound(name, **source):
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, **source}
    claim = thing("PersistentVolumeClaim", name, spec={**ROOM, "volumeName": name})
    return [thing("PersistentVolume", name, spec=spec), claim]


def user(name, *claims, **spec):
    volumes = [
        {"name": f"v{n}", "persistentVolumeClaim": {"claimName": claim}}
        for n, claim in enumerate(claims)
    ]
    containers = [{"name": "c", "image": "app"}]
    return thing("Pod", name, spec={"containers": containers, "volumes": volumes, **spec})


def test_verdicts(kube_lab, tmp_path):
    api = kube_lab.api
    kube_lab.start_controllers()
    waits = {"provisioner": EBS, "volumeBindingMode": "WaitForFirstConsumer"}
    items = [thing("Node", name, status={"allocatable": {"pods": "9"}}) for name in NODES]
    items += [csi_node(name, limits) for name, limits in LIMITS.items()]
    items += [thing("StorageClass", "waits", STORAGE, **waits)]
    for name, driver in dict.fromkeys(["used", "a", "b"], EBS).items() | {
        ("x", OTHER),
        ("y", OTHER),
    }:
        items += bound(name, csi={"driver": driver, "volumeHandle": name})
    items += bound("old", awsElasticBlockStore={"volumeID": "vol-1"})
    api.create_all(items)
    api.create(thing("PersistentVolumeClaim", "new", spec={**ROOM, "storageClassName": "waits"}))
    for node in api.items("Node"):
        api.patch(node, {"spec": {"taints": None}})
    api.create(user("running", "used", nodeName="one-left"))
    wait_for(
        lambda: (
            sum(c["status"]["phase"] == "Bound" for c in api.items("PersistentVolumeClaim")) == 6
        )
    )
    pods = [
        user("none"),
        user("one", "a"),
        user("twice", "a", "a"),
        user("two", "a", "b"),
        user("drivers", "a", "x"),
        user("others", "x", "y"),
        user("unbound", "a", "new"),
        user("in-tree", "a", "old"),
        user("shared", "a", "used"),
    ]
    kinds = [("Node",), ("Pod",), ("PersistentVolume",), ("PersistentVolumeClaim",)]
    kinds += [("CSINode", STORAGE), ("StorageClass", STORAGE)]
    live = [item for kind in kinds for item in api.items(*kind)]
    with consult(kube_lab) as oracle:
        theirs = oracle.ask(pods)
    assert theirs["default/two"] == {"three", "uncounted", "no-driver"}

    dump, app, extra = (tmp_path / name for name in ("dump.json", "pod.json", "extra.yml"))
    dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": live}))
    extra.write_text("nodes: [{name: extra}]")
    ours = {}
    for pod in pods:
        app.write_text(json.dumps(pod))
        problem = loading.load(
            [str(app)], [str(dump), str(extra)], ReadOptions(horizon="now")
        ).problem
        (verdict,) = engine.explain(problem, None, [name_of(pod)])
        assert "extra" in verdict.admitted
        ours[verdict.name] = set(verdict.admitted) - {"extra"}
    # roost counts a volume once for each pod that uses it.
    assert theirs.pop("default/shared") - ours.pop("default/shared") == {"one-left"}
    assert ours == theirs
