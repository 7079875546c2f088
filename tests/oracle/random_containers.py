"""Random, valid requests, limits and host ports. Each `add_` function adds to a pod."""

from tests.labs.kube_api import Object
from tests.oracle.dice import GPU, HUGE_PAGES, Dice

# In ascending order, and mostly round, so that a pod often fits a node exactly or just fails to.
AMOUNTS = {
    "cpu": (0, "0.0001", "250m", 0.25, ".5", "500m", "500001u", "75e-2", 1, "1.", "1500m"),
    "memory": ("0", "1500m", "262144Ki", "5e8", "512Mi", 536870912, "1G", "1Gi", "1.5Gi"),
    "ephemeral-storage": ("1G", "1Gi", "2Gi", "0.005T"),
}
# The API server insists that a pod's own figure is at least its containers' total.
MODEST_AMOUNTS = AMOUNTS | {"cpu": (0, "100m", 0.25), "memory": (0, "1e8", "256Mi")}
POD_AMOUNTS = {"cpu": ("1250m", "1.5", 2), "memory": ("1280Mi", "1.5Gi", "2Gi")}

RUNTIME_CLASS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "sandbox"},
    "handler": "sandbox",
    "overhead": {"podFixed": {"cpu": "250m", "memory": "256Mi"}},
}
LIMIT_RANGE = {
    "apiVersion": "v1",
    "kind": "LimitRange",
    "metadata": {"name": "defaults", "namespace": "batch"},
    "spec": {
        "limits": [{"type": "Container", "defaultRequest": {"cpu": "250m", "memory": "128Mi"}}]
    },
}


def container(name: str) -> Object:
    return {"name": name, "image": "example/app"}


def _all_containers(pod: Object) -> list[Object]:
    return [*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())]


def add_more_containers(dice: Dice, pod: Object) -> None:
    if dice.chance(0.4):
        pod["spec"]["containers"].append(container("second"))
    for index in range(dice.choice((0, 0, 1, 2, 3))):
        policy = {"restartPolicy": "Always"} if dice.chance(0.5) else {}
        pod["spec"].setdefault("initContainers", []).append(container(f"init-{index}") | policy)


def _ask(dice: Dice, resources: Object, name: str, amounts: tuple[object, ...]) -> None:
    low, high = sorted(dice.choices(range(len(amounts)), k=2))
    sides = dice.choice((("requests",), ("requests",), ("limits",), ("requests", "limits")))
    for side, index in zip(sides, (low, high), strict=False):
        resources.setdefault(side, {})[name] = amounts[index]


def _ask_exactly(dice: Dice, resources: Object, name: str, amount: object) -> None:
    """For resources that can't be overcommitted: a limit, and no request or the same."""
    for side in dice.choice((("limits",), ("limits", "requests"))):
        resources.setdefault(side, {})[name] = amount


def _container_resources(dice: Dice, *, modest: bool) -> Object:
    resources: Object = {}
    for name, amounts in (MODEST_AMOUNTS if modest else AMOUNTS).items():
        if dice.chance(0.15 if name == "ephemeral-storage" else 0.55):
            _ask(dice, resources, name, amounts)
    if dice.chance(0.08):
        _ask_exactly(dice, resources, GPU, dice.choice((0, 1, "1", 2)))
    has_cpu_or_memory = any(name in side for side in resources.values() for name in POD_AMOUNTS)
    if has_cpu_or_memory and dice.chance(0.1):
        _ask_exactly(dice, resources, HUGE_PAGES, "2Mi")
    return resources


def add_resources(dice: Dice, pod: Object) -> None:
    spec = pod["spec"]
    # The LimitRange could lift the containers' total above the pod's own figure, which is refused.
    limited = pod["metadata"]["namespace"] == LIMIT_RANGE["metadata"]["namespace"]
    at_pod_level = dice.chance(0.3) and not limited
    for each in _all_containers(pod):
        if resources := _container_resources(dice, modest=at_pod_level):
            each["resources"] = resources
    if at_pod_level:
        spec["resources"] = {}
        for name in dice.some(list(POD_AMOUNTS)):
            _ask(dice, spec["resources"], name, POD_AMOUNTS[name])
        if dice.chance(0.3):
            _ask_exactly(dice, spec["resources"], HUGE_PAGES, "10Mi")
    if dice.chance(0.25):
        spec["runtimeClassName"] = RUNTIME_CLASS["metadata"]["name"]
        if dice.chance(0.5):
            spec["overhead"] = dict(RUNTIME_CLASS["overhead"]["podFixed"])


def add_ports(dice: Dice, pod: Object) -> None:
    host_network = dice.chance(0.25)
    if host_network:
        pod["spec"]["hostNetwork"] = True
    for number in dice.some((80, 443)):
        port: Object = {"containerPort": number}
        if dice.chance(0.4 if host_network else 0.85):
            port["hostPort"] = number if dice.chance(0.85) else 0
        if dice.chance(0.4):
            port["protocol"] = dice.choice(("TCP", "UDP", "SCTP"))
        if dice.chance(0.55):
            port["hostIP"] = dice.choice(("0.0.0.0", "::", "10.0.0.1", "10.0.0.2"))
        dice.choice(_all_containers(pod)).setdefault("ports", []).append(port)


def resize_status(dice: Dice, pod: Object) -> Object:
    """What a kubelet reports while the requests in force differ from those in the spec."""

    def amounts() -> Object:
        return {name: dice.choice(AMOUNTS[name]) for name in dice.some(list(POD_AMOUNTS))}

    def status_of(each: Object) -> Object:
        status = container(each["name"]) | {"imageID": "", "ready": True, "restartCount": 0}
        if dice.chance(0.85):
            status["resources"] = {"requests": amounts()}
        if dice.chance(0.6):
            status["allocatedResources"] = amounts()
        return status

    status = {"containerStatuses": [status_of(each) for each in pod["spec"]["containers"]]}
    if init_containers := pod["spec"].get("initContainers"):
        status["initContainerStatuses"] = [status_of(each) for each in init_containers]
    if reason := dice.choice(("Infeasible", "Infeasible", "Deferred", None)):
        status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": reason}]
    return status
