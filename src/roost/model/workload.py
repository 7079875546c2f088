"""A set of alike replicas, and the problem of placing many such sets."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum

from msgspec import Struct

from roost.model.keys import NAMESPACE
from roost.model.node import NodeInfo, Toleration
from roost.model.origin import NOWHERE, Origin, RuleReason
from roost.model.predicates import Attributes, Predicate, holds
from roost.model.rollout import Rollout
from roost.model.rules import On, Rule
from roost.model.wording import some_of

MAX_REPLICAS = 10_000_000
MAX_REPLICAS_IN_ALL = 20_000_000


class Request(Struct, frozen=True, cache_hash=True):
    """An amount, above zero, of a resource that each replica books."""

    resource: str
    amount: int
    origin: Origin = NOWHERE


class Port(Struct, frozen=True, cache_hash=True):
    """A host port. `protocol` is in lower case, and an empty `address` means every address."""

    number: int
    protocol: str = "tcp"
    address: str = ""
    origin: Origin = NOWHERE


class Mode(Enum):
    REPLICATED = "replicated"
    GLOBAL = "global"
    """One replica on each node that its state, taints and hard On rules leave open, and that no
    hard Apart or Near rule closes."""
    DAEMON = "daemon"
    """The same, but a node closed by Apart or Near counts as a replica left out."""


class MovePolicy(Enum):
    """How a running replica may be moved."""

    START_FIRST = "start-first"
    STOP_FIRST = "stop-first"
    NEVER = "never"


class Strategy(Enum):
    SPREAD = "spread"
    PACK = "pack"


class Volumes(Struct, frozen=True, kw_only=True):
    """The named local volumes of a service that may not leave them. Each node has its own copy."""

    names: tuple[str, ...]
    origin: Origin = NOWHERE
    is_held: bool = True
    """False for a service that roost neither deploys nor looks after, and so can't hold."""
    homes: frozenset[str] | None = None
    """The nodes that have the data. `None` while there is none, and empty if they have left."""
    spares: frozenset[str] = frozenset()
    """The nodes that have the data of replicas which were scaled away."""
    copies: int = 0
    """How many homes it had when it last had all its replicas, if several."""
    by_slot: tuple[str, ...] = ()
    """The node of each replica that has one, from the first replica to the latest."""
    serves: int = 0
    """How many replicas those copies were made for."""
    per_node: int = 0
    """The most replicas on one copy, where that is settled already."""
    may_share: bool = False
    """Whether its updates start a replica beside the old one, which rules out such a limit."""

    @property
    def has_lost_a_home(self) -> bool:
        return self.homes is not None and len(self.homes) < max(self.copies, 1)


class WorkloadInfo(Struct, frozen=True, kw_only=True):
    """Replicas that are alike in everything that bears on placement.

    When one service's replicas differ (two revisions, or a volume each), a reader makes several
    workloads with the same `name`, and results add them up.
    """

    name: str
    kind: str = "service"
    attributes: Attributes = {}
    """What selectors test, by the names in `keys`."""
    replicas: int = 1
    """How many should run in all. Only `Mode.REPLICATED` reads it."""
    mode: Mode = Mode.REPLICATED
    running: Mapping[str, int] = {}
    """Replicas by node name. Those on a node that is not live are lost, and placed afresh."""
    requests: tuple[Request, ...] = ()
    """At most one for each resource."""
    ports: tuple[Port, ...] = ()
    rules: tuple[Rule, ...] = ()
    """In the order written, which breaks ties between soft rules."""
    tolerations: tuple[Toleration, ...] = ()
    ignores_pause: bool = False
    priority: int = 0
    terminating: bool = False
    """On its way out: it holds what `running` says, is never placed, and is left out of results."""
    is_job: bool = False
    """Its replicas run to an end, so none is ever moved or stopped for a rule's sake."""
    move: MovePolicy = MovePolicy.START_FIRST
    why_stays: str = ""
    """Why `move` is `NEVER`, where the reader worked that out: "it is a static pod"."""
    local_data: Origin | None = None
    """The mount, if any, whose data stays behind when a replica starts on another node."""
    volumes: Volumes | None = None
    """`held_to_data` turns these into rules."""
    moves_with_peers: bool = False
    """Whether its orchestrator can move it in one step with those that it must be near."""
    rollout: Rollout | None = None
    """How its replicas are replaced by a new revision, if an orchestrator does that."""
    given: bool = True
    """Whether the user asked about it, or it only shares the cluster."""
    origin: Origin = NOWHERE

    @property
    def node_requirements(self) -> tuple[Predicate, ...]:
        """What its hard On rules ask of a node."""
        return tuple([r.predicate for r in self.rules if isinstance(r, On) and r.weight is None])

    def suits(self, node: NodeInfo) -> bool:
        return all(holds(each, node.attributes) for each in self.node_requirements)

    @property
    def order_dependent_rules(self) -> list[Rule]:
        """The hard rules that a replica which comes late, or never, can break."""
        return [rule for rule in self.rules if rule.is_order_dependent and rule.weight is None]


class Budget(Struct, frozen=True, cache_hash=True):
    """A disruption budget: how many of the replicas that it picks may be evicted now."""

    name: str
    namespace: str
    selector: Predicate
    allowed: int

    def covers(self, workload: WorkloadInfo) -> bool:
        attributes = workload.attributes
        return attributes.get(NAMESPACE) == self.namespace and holds(self.selector, attributes)


def why_not_evicted(workload: WorkloadInfo, budgets: Iterable[Budget]) -> str:
    """Or "" if one may be. That is enough for any number of moves, if each awaits the last."""
    covering = [budget for budget in budgets if budget.covers(workload)]
    names = some_of([budget.name for budget in covering])
    if len(covering) > 1:
        return f"no pod is evicted that has several disruption budgets: {names}"
    if covering and covering[0].allowed < 1:
        return f"the disruption budget {names} allows no eviction now"
    return ""


class Problem(Struct, frozen=True):
    """Everything that the engine is asked about. `notes` say what the readers assumed."""

    nodes: tuple[NodeInfo, ...]
    workloads: tuple[WorkloadInfo, ...]
    warnings: tuple[RuleReason, ...] = ()
    notes: tuple[str, ...] = ()
    budgets: Sequence[Budget] = ()

    def why_stays(self, workload: WorkloadInfo) -> str:
        """Why its replicas may not be moved, where a reader or a budget says."""
        return workload.why_stays or why_not_evicted(workload, self.budgets)
