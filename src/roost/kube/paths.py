"""Where the API serves each kind."""

from urllib.parse import quote

_GROUPS = {
    "apps/v1": ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"),
    "batch/v1": ("Job", "CronJob"),
    "storage.k8s.io/v1": ("StorageClass", "CSINode"),
    "scheduling.k8s.io/v1": ("PriorityClass",),
    "node.k8s.io/v1": ("RuntimeClass",),
    "policy/v1": ("PodDisruptionBudget",),
    "coordination.k8s.io/v1": ("Lease",),
    "events.k8s.io/v1": ("Event",),
}
_VERSIONS = {kind: version for version, kinds in _GROUPS.items() for kind in kinds}


def collection_path(kind: str, namespace: str = "") -> str:
    """With no namespace, that of all the kind's objects."""
    root = f"/apis/{_VERSIONS[kind]}" if kind in _VERSIONS else "/api/v1"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{root}{scope}/{kind.lower()}{'es' if kind.endswith('s') else 's'}"


def object_path(kind: str, namespace: str, name: str) -> str:
    return f"{collection_path(kind, namespace)}/{quote(name, safe='')}"
