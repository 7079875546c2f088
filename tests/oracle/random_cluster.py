"""Random clusters, and putting one into the lab."""

from dataclasses import dataclass

from tests.labs import KubeApi
from tests.labs.kube_api import Object
from tests.oracle import dice as words, random_containers as containers, random_rules as rules
from tests.oracle.dice import Dice
from tests.oracle.random_pods import plain_pod


@dataclass(frozen=True)
class Resident:
    """A pod that is already bound."""

    pod: Object
    status: Object
    terminating: bool


@dataclass(frozen=True)
class Cluster:
    namespace_labels: dict[str, dict[str, str]]
    nodes: list[Object]
    residents: list[Resident]


def _taints(dice: Dice) -> list[Object]:
    taints = []
    for key in dice.some(words.TAINT_KEYS):
        value = dice.choice(words.TAINT_VALUES)
        taint = {"key": key, "effect": dice.choice(words.EFFECTS)}
        taints.append(taint | ({"value": value} if value else {}))
    # Admission gives every pod a toleration for these with NoExecute, and none with NoSchedule.
    if dice.chance(0.3):
        key = f"node.kubernetes.io/{dice.choice(('not-ready', 'unreachable'))}"
        return [{"key": key, "effect": dice.choice(("NoExecute", "NoExecute", "NoSchedule"))}]
    return taints


def _node(dice: Dice, name: str, presence: float, trouble: float) -> Object:
    labels = dice.labels(words.NODE_LABELS, presence)
    if dice.chance(max(presence, 0.9)):
        # Nothing makes this label the node's name, or even unique.
        labels[words.HOST] = name if dice.chance(0.9) else dice.choice(words.NODE_NAMES)
    spec: Object = {}
    if dice.chance(trouble):
        spec["taints"] = _taints(dice)
    if dice.chance(trouble / 2):
        spec["unschedulable"] = True
    allocatable = {
        "cpu": dice.choice(("1", "1500m", "2", "3", "4")),
        "memory": dice.choice(("1Gi", "2G", "2Gi", "3Gi", "4Gi")),
        "pods": dice.choice(("2", "3", "4")) if dice.chance(trouble / 2) else "110",
    }
    optional = {
        "ephemeral-storage": ("2Gi", "5G", "1Ti"),
        words.GPU: ("0", "1", "2", "4"),
        words.HUGE_PAGES: ("2Mi", "4Mi", "10Mi", "12Mi"),
    }
    allocatable |= dice.labels(optional, presence=0.75)
    ready = "True" if dice.chance(0.85) else dice.choice(("False", "Unknown"))
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": spec,
        "status": {
            "capacity": allocatable | {"cpu": "64", "memory": "64Gi"},
            "allocatable": allocatable,
            "conditions": [{"type": "Ready", "status": ready}],
        },
    }


def _resident(dice: Dice, name: str, node: str, hostility: float) -> Resident:
    pod = plain_pod(dice, name)
    pod["spec"]["nodeName"] = node
    if dice.chance(0.2):
        pod["spec"]["schedulerName"] = "another"
    containers.add_more_containers(dice, pod)
    for feature, probability in (
        (containers.add_resources, 0.35),
        (containers.add_ports, 0.4),
        (rules.add_pod_anti_affinity, hostility),
        # A bound pod's other rules must bind nobody, and it stays even where it breaks them.
        (rules.add_pod_affinity, 0.1),
        (rules.add_preferences, 0.1),
        (rules.add_spread, 0.1),
    ):
        if dice.chance(probability):
            feature(dice, pod)
    phase = dice.choices(("Running", "Pending", "Succeeded", "Failed"), (12, 2, 1, 1))[0]
    status = {"phase": phase}
    if phase == "Running" and dice.chance(0.25):
        status |= containers.resize_status(dice, pod)
    return Resident(pod, status, terminating=phase == "Running" and dice.chance(0.2))


def random_cluster(dice: Dice) -> Cluster:
    """Clusters differ in kind: tidy or patchy labels, calm or troubled nodes, few or many pods."""
    presence, trouble = dice.choice((0.7, 0.85, 1)), dice.choice((0.1, 0.3, 0.5))
    hostility = dice.choice((0.05, 0.1, 0.2))
    names = words.NODE_NAMES[: dice.randint(4, len(words.NODE_NAMES))]
    population = round(len(names) * dice.choice((0.7, 1.5, 2.5)))
    return Cluster(
        {name: dice.labels(words.NAMESPACE_LABELS, presence=0.7) for name in words.NAMESPACES},
        [_node(dice, name, presence, trouble) for name in names],
        [
            _resident(dice, f"resident-{index}", dice.choice(names), hostility)
            for index in range(population)
        ],
    )


def install(api: KubeApi, cluster: Cluster) -> Object:
    """Replaces whatever the lab holds, and returns the API server's own account of the result."""
    api.delete_all("Node")
    existing = {item["metadata"]["name"] for item in api.items("Namespace")}
    for name, labels in cluster.namespace_labels.items():
        # With no controllers a deleted namespace never goes away, so each is emptied and reused.
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        if name not in existing:
            api.create(namespace)
        api.delete_all("Pod", namespace=name)
        unset = dict.fromkeys(words.NAMESPACE_LABELS)
        api.patch(namespace, {"metadata": {"labels": unset | labels}})
    defaults = []
    for item in containers.RUNTIME_CLASS, containers.LIMIT_RANGE:
        defaults += api.items(item["kind"], item["apiVersion"]) or [api.create(item)]
    api.create_all([*cluster.nodes, *(resident.pod for resident in cluster.residents)])
    for resident in cluster.residents:
        api.patch(resident.pod, {"status": resident.status}, "status")
        if resident.terminating:
            api.delete(resident.pod, grace_seconds=3600)
    items = [item for kind in ("Namespace", "Node", "Pod") for item in api.items(kind)]
    return {"apiVersion": "v1", "kind": "List", "items": items + defaults}
