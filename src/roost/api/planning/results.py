"""What `plan`, `explain` and `rebalance` answer. Ask by a workload, or by its name."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from roost import model
from roost.api import checks
from roost.api.planning.cluster import Cluster, cluster_in
from roost.api.planning.problem import Posed, state_after
from roost.api.verbs import Placeable
from roost.inputs.names import WorkloadNames
from roost.report import as_html, as_json
from roost.report.changes import outcomes_to_show
from roost.report.explain import write_explanation
from roost.report.page import Page
from roost.report.plan import plan_summary
from roost.report.reasons import write_warnings
from roost.report.rebalance import rebalance_summary
from roost.report.summary import Summary
from roost.report.summary_table import write_summary

_Answer = TypeVar("_Answer", model.PlanResult, model.RebalanceResult)


@dataclass(frozen=True)
class Reason:
    """A rule, where it was written, and why it matters here."""

    rule: str
    file: str | None
    line: int | None
    why: str
    replicas: int | None = None
    """For a preference, how many replicas miss it."""

    def __str__(self) -> str:
        place = model.Origin("", self.file, self.line).place
        return ": ".join(part for part in (place, self.rule, self.why) if part)


@dataclass(frozen=True)
class Move:
    """One replica goes from the node `source` to the node `target`."""

    workload: str
    source: str
    target: str
    why: str


@dataclass(frozen=True, eq=False, repr=False)
class ApiResult(ABC):
    _posed: Posed

    def __bool__(self) -> bool:
        raise TypeError("A result is neither true nor false. Did you mean `.is_complete`?")

    @property
    def warnings(self) -> tuple[Reason, ...]:
        """What is doubtful in the input, such as a topology that no node has."""
        return reasons_of(self._posed.problem.warnings)

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `-o json`."""
        document: dict[str, Any] = json.loads(b"".join(self._json()))
        return document

    def __repr__(self) -> str:
        page = Page(has_flags=False)
        self._write(page)
        page.gap()
        write_warnings(page, self._posed.problem.warnings)
        return page.take().strip("\n")

    def _repr_html_(self) -> str:
        return self._html() + as_html.warnings_html(self._posed.problem.warnings)

    @abstractmethod
    def _json(self) -> Iterable[bytes]: ...
    @abstractmethod
    def _write(self, page: Page) -> None: ...
    @abstractmethod
    def _html(self) -> str: ...

    @cached_property
    def _known(self) -> WorkloadNames:
        return WorkloadNames(self._posed.problem.workloads)

    def _name(self, workload: Placeable | str) -> str:
        if isinstance(workload, Placeable):
            home = workload.namespace or self._posed.namespace
            workload = self._posed.names.get(workload) or f"{home}/{workload.name}"
        elif not isinstance(workload, str):
            raise checks.wrong_type(workload, "workload", "a workload or its name")
        return self._known.resolve(workload, model.NOWHERE, type(self).__name__)


@dataclass(frozen=True, eq=False, repr=False)
class ApiPlacement(ApiResult, Generic[_Answer]):
    """Where a method's workload is optional, leaving it out means all that were given."""

    _answer: _Answer
    _seconds: Mapping[str, float]

    @property
    def is_complete(self) -> bool:
        """Whether every replica of the given workloads has a node."""
        return not self.unplaced()

    @property
    def timed_out(self) -> bool:
        """Whether `time_limit` cut short the search for something better."""
        return self._answer.timed_out

    @property
    def nodes_used(self) -> int | None:
        """Under `pack`, the nodes that run more than DaemonSets and global services."""
        return None if (used := self._answer.nodes_used) is None else used.count

    @property
    def nodes_bound(self) -> int | None:
        """Under `pack`, a number of nodes below which no plan of the same replicas can go."""
        return None if (used := self._answer.nodes_used) is None else used.bound

    @property
    def cluster(self) -> Cluster:
        """The cluster once this is carried out, to plan on again."""
        return cluster_in(state_after(self._posed, self._answer))

    def nodes(self, workload: Placeable | str) -> dict[str, int]:
        """Its replicas by node in the end, with those that already ran."""
        return dict(self._outcomes[self._name(workload)].nodes)

    def unplaced(self, workload: Placeable | str | None = None) -> int:
        """How many replicas are left out."""
        return sum(each.unplaced for each in self._of(workload))

    def proven(self, workload: Placeable | str | None = None) -> bool:
        """Whether no plan places more, except at the cost of equal or higher priority."""
        return all(each.proven for each in self._of(workload))

    def conflict(self, workload: Placeable | str | None = None) -> tuple[Reason, ...]:
        """Required rules that between them keep replicas out."""
        return reasons_of(reason for each in self._of(workload) for reason in each.conflict)

    def unmet(self, workload: Placeable | str | None = None) -> tuple[Reason, ...]:
        """Preferences that some replicas miss."""
        return reasons_of(reason for each in self._of(workload) for reason in each.unmet)

    def broken(self, workload: Placeable | str | None = None) -> tuple[Reason, ...]:
        """Required rules that replicas which already ran don't keep."""
        return reasons_of(reason for each in self._of(workload) for reason in each.broken)

    @cached_property
    def _outcomes(self) -> dict[str, model.Outcome]:
        return {outcome.name: outcome for outcome in self._answer.outcomes}

    @property
    def _shown(self) -> list[model.Outcome]:
        return outcomes_to_show(self._posed.problem, self._answer)

    def _of(self, workload: Placeable | str | None) -> list[model.Outcome]:
        names = self._posed.names.values() if workload is None else [self._name(workload)]
        return [self._outcomes[name] for name in names]

    @property
    @abstractmethod
    def _summary(self) -> Summary: ...

    def _write(self, page: Page) -> None:
        write_summary(page, self._posed.problem, self._summary)

    def _html(self) -> str:
        return as_html.summary_html(self._posed.problem, self._summary)


@dataclass(frozen=True, eq=False, repr=False)
class Plan(ApiPlacement[model.PlanResult]):
    """Where every replica would run, what is left out, and which preferences are unmet."""

    def fixes(self, workload: Placeable | str) -> tuple[str, ...]:
        """Changes that would each place its missing replicas, as planning again has shown."""
        return self._outcomes[self._name(workload)].fixes

    def _json(self) -> Iterable[bytes]:
        return as_json.plan_json(self._posed.problem, self._answer, self._shown, self._seconds)

    @property
    def _summary(self) -> Summary:
        return plan_summary(self._posed.problem, self._answer, self._shown)


@dataclass(frozen=True, eq=False, repr=False)
class Rebalancing(ApiPlacement[model.RebalanceResult]):
    """Moves, and all that a plan says of how things stand after them."""

    @property
    def moves(self) -> tuple[Move, ...]:
        """In an order that is safe to carry out."""
        return moves_in(self._posed.problem, self._answer.changes, lambda change: change.why)

    def _json(self) -> Iterable[bytes]:
        return as_json.rebalance_json(self._posed.problem, self._answer, self._shown, self._seconds)

    @property
    def _summary(self) -> Summary:
        return rebalance_summary(self._posed.problem, self._answer, self._shown)


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(ApiResult):
    """Node by node, why a replica may or may not run there."""

    _verdicts: Mapping[str, model.Verdict]
    _timed_out: bool

    @property
    def timed_out(self) -> bool:
        """Whether `time_limit` cut short the search for the plan that is explained."""
        return self._timed_out

    def admitted(self, workload: Placeable | str) -> tuple[str, ...]:
        """The nodes where it may run."""
        return self._of(workload).admitted

    def refused(self, workload: Placeable | str) -> dict[str, tuple[Reason, ...]]:
        """For each other node, every required rule that it fails."""
        return {node: reasons_of(why) for node, why in self._of(workload).refused.items()}

    def drawbacks(self, workload: Placeable | str) -> dict[str, tuple[Reason, ...]]:
        """The preferences that a replica would miss, on admitted nodes where there are any."""
        return {node: reasons_of(why) for node, why in self._of(workload).drawbacks.items()}

    def _of(self, workload: Placeable | str) -> model.Verdict:
        if (name := self._name(workload)) not in self._verdicts:
            raise ValueError(f"{name} only shares the cluster. Give it to explain() to ask of it.")
        return self._verdicts[name]

    def _json(self) -> Iterable[bytes]:
        return as_json.explain_json(
            self._posed.problem, self._verdicts.values(), timed_out=self._timed_out
        )

    def _write(self, page: Page) -> None:
        write_explanation(
            page, self._verdicts.values(), (), self._posed.problem.notes, timed_out=self._timed_out
        )

    def _html(self) -> str:
        return as_html.verdicts_html(self._verdicts.values())


def reasons_of(reasons: Iterable[model.RuleReason]) -> tuple[Reason, ...]:
    return tuple(
        Reason(each.origin.text, each.origin.file, each.origin.line, each.why, each.replicas)
        for each in reasons
    )


def moves_in(
    problem: model.Problem, changes: Iterable[model.Change], why: Callable[[model.Change], str]
) -> tuple[Move, ...]:
    workloads, nodes = problem.workloads, problem.nodes
    return tuple(
        Move(workloads[c.workload].name, nodes[c.source].name, nodes[c.target].name, why(c))
        for c in changes
        if c.source is not None and c.target is not None
    )
