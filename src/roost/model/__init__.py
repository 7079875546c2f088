"""Frozen values: nodes, workloads, rules, results, and the place in the input that each is from."""

from roost.model import keys as keys
from roost.model.node import (
    CPU as CPU,
    MEMORY as MEMORY,
    NANO as NANO,
    PODS as PODS,
    STORAGE as STORAGE,
    UNLIMITED as UNLIMITED,
    NodeInfo as NodeInfo,
    NodeState as NodeState,
    Taint as Taint,
    TaintEffect as TaintEffect,
    Toleration as Toleration,
)
from roost.model.origin import (
    NOWHERE as NOWHERE,
    InputError as InputError,
    Origin as Origin,
    RuleReason as RuleReason,
)
from roost.model.predicates import (
    ALWAYS as ALWAYS,
    NEVER as NEVER,
    AllOf as AllOf,
    AnyOf as AnyOf,
    Attributes as Attributes,
    Compare as Compare,
    Exists as Exists,
    Glob as Glob,
    InNetwork as InNetwork,
    Not as Not,
    OneOf as OneOf,
    Predicate as Predicate,
    Regex as Regex,
    SameText as SameText,
    Value as Value,
    all_of as all_of,
    any_of as any_of,
    equals as equals,
    holds as holds,
)
from roost.model.results import (
    Change as Change,
    Eviction as Eviction,
    Outcome as Outcome,
    PlanResult as PlanResult,
    RebalanceResult as RebalanceResult,
    Step as Step,
    Verdict as Verdict,
)
from roost.model.rules import (
    NODE as NODE,
    Apart as Apart,
    Counted as Counted,
    Near as Near,
    On as On,
    Rule as Rule,
    Spread as Spread,
    TopologyKey as TopologyKey,
)
from roost.model.workload import (
    Budget as Budget,
    Mode as Mode,
    MovePolicy as MovePolicy,
    Port as Port,
    Preempts as Preempts,
    Problem as Problem,
    Request as Request,
    Stay as Stay,
    Strategy as Strategy,
    Template as Template,
    Volumes as Volumes,
    WorkloadInfo as WorkloadInfo,
)
