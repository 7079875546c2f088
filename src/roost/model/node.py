"""A machine that can run containers."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum

from msgspec import Struct

from roost.model.keys import NODE_IDENTITIES, NODE_IMAGES
from roost.model.origin import NOWHERE, Origin
from roost.model.predicates import Attributes, Compare, Predicate

CPU = "cpu"  # In billionths of a CPU.
MEMORY = "memory"  # In bytes.
PODS = "pods"
STORAGE = "ephemeral-storage"  # In bytes.
NANO = 10**9
UNLIMITED = 2**62  # Also the most that a reader may let a capacity or a request be.


class NodeState(Enum):
    READY = "ready"
    PAUSE = "pause"
    """Keeps what it runs and takes nothing new. A cordon is this."""
    DRAIN = "drain"
    DOWN = "down"

    @property
    def is_live(self) -> bool:
        """Whether replicas that were put on such a node still count."""
        return self is NodeState.READY or self is NodeState.PAUSE


class TaintEffect(Enum):
    NO_SCHEDULE = "NoSchedule"
    NO_EXECUTE = "NoExecute"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    """A soft rule of weight 1, listed last, against nodes with any such untolerated taint."""


HARD_EFFECTS = (TaintEffect.NO_SCHEDULE, TaintEffect.NO_EXECUTE)
SOFT_EFFECTS = (TaintEffect.PREFER_NO_SCHEDULE,)


class Taint(Struct, frozen=True, cache_hash=True):
    key: str
    value: str = ""
    effect: TaintEffect = TaintEffect.NO_SCHEDULE
    origin: Origin = NOWHERE

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect.value}"


CORDON = Taint("node.kubernetes.io/unschedulable")


class Toleration(Struct, frozen=True, cache_hash=True):
    """Covers the taints that agree with each field that is not `None`."""

    key: str | None = None
    value: str | None = None
    effect: TaintEffect | None = None
    bound: Compare | None = None
    """What the taint's value must be as a number."""

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in (None, taint.key)
            and self.value in (None, taint.value)
            and (self.bound is None or self.bound.accepts(taint.value))
            and self.effect in (None, taint.effect)
        )


def untolerated(
    taints: Iterable[Taint], tolerations: Sequence[Toleration], effects: Sequence[TaintEffect]
) -> list[Taint]:
    return [
        taint
        for taint in taints
        if taint.effect in effects and not any(each.covers(taint) for each in tolerations)
    ]


class NodeInfo(Struct, frozen=True):
    """`attributes` uses the names in `keys`, and includes `NODE_NAME`.

    A node has none of a resource that `capacity` leaves out.
    """

    name: str
    attributes: Attributes
    capacity: Mapping[str, int] = {}
    taints: tuple[Taint, ...] = ()
    state: NodeState = NodeState.READY
    origin: Origin = NOWHERE
    is_kept: bool = False
    """Whether it has data, or is marked to stay, so that `size` may not remove it."""

    def fresh_copy(self, name: str) -> "NodeInfo":
        """Another machine of its kind, ready and with no images."""
        attributes = {
            key: name if key in NODE_IDENTITIES else value
            for key, value in self.attributes.items()
            if key != NODE_IMAGES
        }
        return NodeInfo(name, attributes, self.capacity, self.taints, origin=self.origin)


class NodePool(Struct, frozen=True, kw_only=True):
    """The nodes that an autoscaler may start. Keys are those of attributes."""

    name: str
    label: str
    """Its nodes have its name under this key."""
    labels: Mapping[str, str]
    requirements: Mapping[str, Predicate]
    taints: tuple[Taint, ...]
    limits: Mapping[str, int]
    """By resource, on all its nodes together."""
    origin: Origin
