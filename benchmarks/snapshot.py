"""One more Deployment, planned from the snapshot of a full Kubernetes cluster.

Exits 1 if a replica is left out or, at full size, a target is missed.
"""

import argparse
import json
import sys
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchmarks import mix as mixes
from benchmarks.mix import Mix, Object
from benchmarks.roost_process import median_run, time_roost
from roost.formats.kubernetes.listed import Listed, decode_listed
from roost.formats.kubernetes.snapshot import take_snapshot

TARGET_SECONDS = 10
TARGET_MEGABYTES = 2_000
NEW_REPLICAS = 30
_WHEN = "2025-01-01T00:00:00Z"
_POD_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "PodScheduled")
_TOLERATIONS = [
    {
        "key": f"node.kubernetes.io/{state}",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 300,
    }
    for state in ("not-ready", "unreachable")
]


def _metadata(name: str, namespace: str, owner: Object | None = None, **more: object) -> Object:
    uid = str(uuid.uuid5(uuid.NAMESPACE_URL, name))
    metadata = {"name": name, "namespace": namespace, "uid": uid, "creationTimestamp": _WHEN}
    if owner:
        link = {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata["ownerReferences"] = [{"kind": owner["kind"], "controller": True, **link}]
    return metadata | more


def _running_pod(replica_set: Object, index: int, node: str) -> Object:
    """With what admission, the scheduler and a kubelet add to a template."""
    owner, template = replica_set["metadata"], replica_set["spec"]["template"]
    main = template["spec"]["containers"][0]
    name = f"{owner['name']}-{index:05}"
    more = {"generateName": f"{owner['name']}-", "labels": owner["labels"]}
    return {
        "kind": "Pod",
        "metadata": _metadata(name, owner["namespace"], replica_set, **more),
        "spec": {
            **template["spec"],
            "containers": [
                {
                    **main,
                    "env": [{"name": "DATABASE_URL", "value": "postgres://app:hunter2@db/app"}],
                    "ports": [{"containerPort": 8080, "protocol": "TCP"}],
                }
            ],
            "nodeName": node,
            "priority": 0,
            "preemptionPolicy": "PreemptLowerPriority",
            "schedulerName": "default-scheduler",
            "tolerations": [*template["spec"].get("tolerations", ()), *_TOLERATIONS],
            "volumes": [{"name": f"kube-api-access-{index:05}", "projected": {"sources": []}}],
        },
        "status": {
            "phase": "Running",
            "conditions": [{"type": each, "status": "True"} for each in _POD_CONDITIONS],
            "containerStatuses": [
                {
                    "name": main["name"],
                    "ready": True,
                    "resources": main["resources"],
                    "allocatedResources": main["resources"]["requests"],
                }
            ],
        },
    }


def _cluster(mix: Mix, seed: int, plan: Object) -> Iterator[Object]:
    yield from mixes.make_nodes(mix, seed)
    placed = {workload["name"]: workload["nodes"] for workload in plan["workloads"]}
    deployments = mixes.make_deployments(mix, seed)
    for namespace in sorted({each["metadata"]["namespace"] for each in deployments}):
        yield {"kind": "Namespace", "metadata": _metadata(namespace, "")}
    for written in deployments:
        name, namespace = written["metadata"]["name"], written["metadata"]["namespace"]
        yield (deployment := written | {"metadata": _metadata(name, namespace)})
        revision = f"{zlib.crc32(name.encode()):010}"
        labels = {
            "app": name,
            "app.kubernetes.io/name": name,
            "app.kubernetes.io/part-of": namespace,
            "app.kubernetes.io/version": "1.2.3",
            "pod-template-hash": revision,
        }
        metadata = _metadata(f"{name}-{revision}", namespace, deployment, labels=labels)
        yield (replica_set := {"kind": "ReplicaSet", "metadata": metadata, "spec": written["spec"]})
        counts = placed[f"{namespace}/{name}"]
        nodes = (node for node, count in counts.items() for _ in range(count))
        yield from (_running_pod(replica_set, index, node) for index, node in enumerate(nodes))


def write_snapshot(mix: Mix, seed: int, folder: Path) -> tuple[Path, int]:
    """The pods run where roost would put them. Also returns their number."""
    time_roost(*mixes.write_mix(mix, seed, folder), folder / "placed.json")
    listed = Listed(objects={})
    for item in _cluster(mix, seed, json.loads((folder / "placed.json").read_bytes())):
        sent = msgspec.Raw(msgspec.json.encode(item))
        listed.objects.setdefault(item["kind"], []).append(decode_listed(sent, item["kind"]))
    path = folder / "snapshot.json"
    with path.open("wb") as file:
        file.writelines(take_snapshot(listed, _WHEN)[1])
    return path, len(listed.objects["Pod"])


def write_newcomer(folder: Path) -> Path:
    own = {"labelSelector": {"matchLabels": {"app": "newcomer"}}}
    apart = [{**own, "topologyKey": mixes.HOST}]
    spread = {**own, "topologyKey": mixes.ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    pod = {
        "containers": [{"name": "main", "resources": {"requests": {"cpu": "1", "memory": "2Gi"}}}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}},
        "topologySpreadConstraints": [spread],
    }
    template = {"metadata": {"labels": {"app": "newcomer"}}, "spec": pod}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "newcomer", "namespace": "team-000"},
        "spec": {"replicas": NEW_REPLICAS, "selector": own["labelSelector"], "template": template},
    }
    path = folder / "newcomer.json"
    path.write_text(json.dumps(deployment))
    return path


def _benchmark(options: argparse.Namespace, folder: Path) -> list[str]:
    mix = mixes.REPLICATED.scaled(options.scale)
    snapshot, pods = write_snapshot(mix, options.seed, folder)
    print(
        f"{pods:,} running pods on {mix.nodes:,} nodes, in {snapshot.stat().st_size / 1e6:.0f} MB"
    )
    newcomer, output = write_newcomer(folder), folder / "plan.json"
    median = median_run(snapshot, newcomer, output, options.runs)
    print(median.timing)
    print(f"{median.peak_megabytes:.0f} MB at peak")
    left_out = sum(each["unplaced"] for each in json.loads(output.read_bytes())["workloads"])
    missed = [f"{left_out:,} replicas are left out"] if left_out else []
    if options.scale == 1 and median.seconds >= TARGET_SECONDS:
        missed.append(f"the target is under {TARGET_SECONDS} s")
    if options.scale == 1 and median.peak_megabytes >= TARGET_MEGABYTES:
        missed.append(f"the target is under {TARGET_MEGABYTES:,} MB")
    return missed


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.snapshot", description=__doc__)
    mixes.add_mix_options(parser)
    parser.add_argument("--runs", type=int, default=3, help="the median counts")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the files here")
    options = parser.parse_args(arguments)
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    with tempfile.TemporaryDirectory(prefix="roost-benchmark-") as folder:
        missed = _benchmark(options, options.keep or Path(folder))
    for shortfall in missed:
        print(f"MISSED: {shortfall}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
