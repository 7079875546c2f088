"""A Node object as a node of the model."""

from collections.abc import Sequence
from functools import lru_cache
from sys import intern

from msgspec.structs import replace

from roost.formats.architectures import uname_arch
from roost.formats.kubernetes.attachments import volume_resource
from roost.formats.kubernetes.catalogue import Catalogue
from roost.formats.kubernetes.objects import NodeObject, TaintSpec
from roost.formats.kubernetes.places import UNWRITTEN, Place, hint
from roost.formats.kubernetes.quantities import read_amounts
from roost.formats.kubernetes.tolerations import EFFECTS
from roost.model import UNLIMITED, NodeInfo, NodeState, Taint, TaintEffect, Value, keys


def read_node(node: NodeObject, place: Place = UNWRITTEN) -> NodeInfo:
    """`Ready` is not read: the scheduler sees only the taints that controllers make of it."""
    name, labels = node.metadata.name, node.metadata.labels
    attributes: dict[str, Value] = dict(zip(_attribute_keys(*labels), labels.values(), strict=True))
    attributes[keys.NODE_NAME] = name
    attributes[keys.NODE_HOSTNAME] = labels.get("kubernetes.io/hostname", name)
    manages = (
        "node-role.kubernetes.io/control-plane" in labels
        or "node-role.kubernetes.io/master" in labels
    )
    attributes[keys.NODE_ROLE] = "manager" if manages else "worker"
    attributes[keys.NODE_FEATURES] = node.status.declared_features or ""
    if system := labels.get("kubernetes.io/os") or labels.get("beta.kubernetes.io/os"):
        attributes[keys.NODE_OS] = system
    if arch := labels.get("kubernetes.io/arch") or labels.get("beta.kubernetes.io/arch"):
        attributes[keys.NODE_ARCH] = uname_arch(arch)

    if node.status.allocatable is None:
        capacity = read_amounts(node.status.capacity, place, "status", "capacity")
    else:
        capacity = read_amounts(node.status.allocatable, place, "status", "allocatable")
    taints = []
    for index, taint in enumerate(node.spec.taints):
        taints.append(read_taint(taint, place.at("spec", "taints", index)))
    return NodeInfo(
        name,
        attributes,
        capacity,
        tuple(taints),
        NodeState.PAUSE if node.spec.unschedulable else NodeState.READY,
        place.origin(f"node {name}"),
        "true"
        in (node.metadata.annotations.no_scale_down, node.metadata.annotations.do_not_disrupt),
    )


@lru_cache(maxsize=256)
def _attribute_keys(*labels: str) -> tuple[str, ...]:
    """The nodes of a pool have the same labels, whatever their values."""
    return tuple([intern(keys.NODE_LABEL + label) for label in labels])


def with_volume_limits(nodes: Sequence[NodeInfo], catalogue: Catalogue) -> list[NodeInfo]:
    """Gives each node a capacity for every CSI driver that any node limits."""
    limits = {volume_resource(driver): each for driver, each in catalogue.volume_limits.items()}

    def limited(node: NodeInfo) -> NodeInfo:
        own = {resource: each.get(node.name, UNLIMITED) for resource, each in limits.items()}
        return replace(node, capacity={**node.capacity, **own})

    return [limited(node) if limits else node for node in nodes]


def read_taint(taint: TaintSpec, place: Place) -> Taint:
    # An effect that is no slip of the pen is one of a later Kubernetes, and is taken to refuse.
    if taint.effect not in EFFECTS and (not taint.effect or hint(taint.effect, EFFECTS)):
        raise place.not_one_of("effect", taint.effect, EFFECTS)
    if not taint.key:
        raise place.error("a taint needs a key")
    text = f"taint {taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}"
    return Taint(
        taint.key,
        taint.value,
        EFFECTS.get(taint.effect, TaintEffect.NO_SCHEDULE),
        place.origin(text),
    )
