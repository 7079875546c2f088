"""Random pods and Deployments, as a user would write them."""

from tests.labs.kube_api import Object
from tests.oracle import random_containers as containers, random_rules as rules
from tests.oracle.dice import HOST, POD_LABELS, ZONE, Dice

FEATURES = (
    rules.add_node_selector,
    rules.add_node_affinity,
    rules.add_pod_affinity,
    rules.add_pod_anti_affinity,
    rules.add_preferences,
    rules.add_spread,
    rules.add_spread,
    containers.add_resources,
    containers.add_resources,
    containers.add_ports,
)


def plain_pod(dice: Dice, name: str) -> Object:
    labels = dice.labels(POD_LABELS, presence=0.8)
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": dice.namespace(), "labels": labels},
        "spec": {"containers": [containers.container("main")]},
    }


def random_pod(dice: Dice, name: str) -> Object:
    """Few features to a pod, or one that closes a node would hide a mistake in another."""
    pod = plain_pod(dice, name)
    containers.add_more_containers(dice, pod)
    if dice.chance(0.35):
        pod["spec"]["tolerations"] = [{"operator": "Exists"}]
    elif dice.chance(0.7):
        rules.add_tolerations(dice, pod)
    for feature in dict.fromkeys(dice.some(FEATURES, most=3)):
        feature(dice, pod)
    return pod


def _add_everyday_rule(dice: Dice, pod: Object, earlier: list[Object]) -> None:
    """The rules that real Deployments have, whose verdicts change as their own replicas land."""
    spec, metadata = pod["spec"], pod["metadata"]
    kind = dice.choice(("podAffinity", "podAntiAffinity", "spread"))
    about = pod if kind == "spread" or not earlier or dice.chance(0.5) else dice.choice(earlier)
    term = {
        "labelSelector": {"matchLabels": {"name": about["metadata"]["name"]}},
        "topologyKey": dice.choice((HOST, ZONE)),
    }
    if kind == "spread":
        skew = {"maxSkew": dice.choice((1, 2)), "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [term | skew]
        return
    if about["metadata"]["namespace"] != metadata["namespace"]:
        term["namespaces"] = [about["metadata"]["namespace"]]
    spec.setdefault("affinity", {}).setdefault(kind, {})[rules.REQUIRED] = [term]


def random_deployments(dice: Dice, count: int) -> list[Object]:
    pods: list[Object] = []
    for index in range(count):
        name = f"app-{index}"
        pod = random_pod(dice, name) if dice.chance(0.6) else plain_pod(dice, name)
        pod["metadata"]["labels"]["name"] = name
        for _ in range(dice.choice((0, 1, 1, 2))):
            _add_everyday_rule(dice, pod, pods)
        pods.append(pod)
    dice.shuffle(pods)
    return [_deployment(pod, dice.randint(2, 7)) for pod in pods]


def _deployment(pod: Object, replicas: int) -> Object:
    name, namespace, labels = (pod["metadata"][key] for key in ("name", "namespace", "labels"))
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"name": name}},
            "template": {"metadata": {"labels": labels}, "spec": pod["spec"]},
        },
    }


def replica_of(deployment: Object, suffix: object) -> Object:
    """The pod that the controllers would make."""
    name, template = deployment["metadata"]["name"], deployment["spec"]["template"]
    metadata = {
        "name": f"{name}-{suffix}",
        "namespace": deployment["metadata"]["namespace"],
        "labels": {**template["metadata"]["labels"], "pod-template-hash": f"hash-of-{name}"},
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
