"""A set of alike replicas, and the problem of placing many such sets."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum

from msgspec import Struct

from roost.model.admission import Autoscaling, Charge, NewVolume, Quorum, Refusal, SingleNodeVolume
from roost.model.keys import NAMESPACE
from roost.model.node import NodeInfo, NodePool, Toleration
from roost.model.origin import NOWHERE, Origin, RuleReason
from roost.model.predicates import Attributes, Predicate, holds
from roost.model.rollout import Portion, Rollout
from roost.model.rules import On, Rule, TopologyKey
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


class Stay(Enum):
    """Why a replica can't simply be moved, and so what taking its node out means for it."""

    WITH_NODE = "with its node"
    """It serves that node, so nothing is lost when both go."""
    WITH_ENGINE = "with its engine"
    """No orchestrator moves it."""
    UNOWNED = "unowned"
    """Nothing starts another once it has stopped."""
    MARKED = "marked"
    """It is not to be stopped."""
    SCRATCH_DATA = "scratch data"
    """Its data goes when it stops."""
    LOCAL_DATA = "local data"
    PINNED = "pinned"
    """Like one with local data, it may stop, but not start elsewhere."""
    JOB = "job"
    SHARED_DISK = "shared disk"
    """It and others use a volume that only one node can have at a time."""
    ONLY_READY = "only ready"
    """It can be moved, but its workload is down meanwhile."""


class Strategy(Enum):
    SPREAD = "spread"
    PACK = "pack"


class Template(Enum):
    """What it means when a file differs from the replicas that run."""

    IN_PLACE = "in place"
    """Its rules apply to them at once. Only another size or an unsuitable node replaces one."""
    APPROXIMATE = "approximate"
    """An operator fills it in, so only a larger size or an unsuitable node shows an edit."""
    EXACT = "exact"
    """Any difference is an edit."""
    EDITED = "edited"
    """It differs from the template that they were made from, so all are replaced."""
    APPLIED = "applied"
    """They were made from it, so a difference came later, as by a resize, and stays."""


class Preempts(Enum):
    """Whether a replica with no room has those of lower priority evicted."""

    NEVER = "never"
    WITHIN_BUDGETS = "within budgets"
    ALWAYS = "always"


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
    preempts: Preempts = Preempts.NEVER
    quorum: Quorum | None = None
    spreads_over: TopologyKey | None = None
    """Where the rules leave a choice, `Strategy.SPREAD` evens it out over these before nodes."""
    revision: str = ""
    """The strategy spreads each revision by itself, since the others are about to go."""
    terminating: bool = False
    """On its way out: it holds what `running` says, is never placed, and is left out of results."""
    is_job: bool = False
    """Its replicas run to an end, so none is ever moved or stopped for a rule's sake."""
    move: MovePolicy = MovePolicy.START_FIRST
    why_stays: str = ""
    """Why `move` is `NEVER`, where the reader worked that out: "it is a static pod"."""
    stay: Stay | None = None
    """The kind of that reason, where `move`, `local_data` and `is_job` don't tell."""
    may_overlap: bool = False
    """Whether a drain can have its owner start another beside it, whatever `move` says."""
    local_data: Origin | None = None
    """The mount, if any, whose data stays behind when a replica starts on another node."""
    volumes: Volumes | None = None
    """`held_to_data` turns these into rules."""
    moves_with_peers: bool = False
    """Whether its orchestrator can move it in one step with those that it must be near."""
    rollout: Rollout | None = None
    """How its replicas are replaced by a new revision, if an orchestrator does that."""
    earlier: "tuple[WorkloadInfo, ...]" = ()
    """The replicas in `running` as they really are, where the rest is read from a file."""
    template: Template = Template.IN_PLACE
    is_outdated: bool = False
    """It runs now, and a namesake is to take its place."""
    refusal: Refusal | None = None
    charges: tuple[Charge, ...] = ()
    autoscaling: Autoscaling | None = None
    single_node_volumes: tuple[SingleNodeVolume, ...] = ()
    new_volumes: tuple[NewVolume, ...] = ()
    ingress_ports: tuple[Port, ...] = ()
    """Those that it takes on every node of a Swarm."""
    busy_minutes: int = 0
    """For a job on a schedule, a bit for each minute of the week in which it may be running."""
    given: bool = True
    """Whether the user asked about it, or it only shares the cluster."""
    origin: Origin = NOWHERE

    @property
    def node_requirements(self) -> tuple[Predicate, ...]:
        """What its hard On rules ask of a node."""
        required = []
        for rule in self.rules:
            if rule.weight is None and isinstance(rule, On):
                required.append(rule.predicate)
        return tuple(required)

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
    needs: Portion | None = None
    """How many must stay available."""
    spares: Portion | None = None
    """How many may be unavailable, if it says that instead."""
    origin: Origin = NOWHERE
    given: bool = False
    shortfall: int = 0
    """How many more must be healthy for it to hold."""

    def allowed_of(self, healthy: int) -> int:
        """How many may be evicted when all are healthy."""
        if self.spares is not None:
            return min(self.spares.of(healthy), healthy)
        return 0 if self.needs is None else max(healthy - self.needs.of(healthy), 0)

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
    pools: Sequence[NodePool] = ()

    def why_stays(self, workload: WorkloadInfo) -> str:
        """Why its replicas may not be moved, where a reader or a budget says."""
        return workload.why_stays or why_not_evicted(workload, self.budgets)
