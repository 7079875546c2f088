"""`roost.drain`, and what it answers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from roost.api import checks
from roost.api.planning.arguments import CheckedQuestion, Workloads
from roost.api.planning.cluster import Cluster
from roost.api.planning.results import ApiResult, Move, Reason, moves_in, reasons_of
from roost.api.verbs import Placeable
from roost.inputs.names import nodes_called, nodes_labelled
from roost.model.drain import DrainRequest, DrainResult, Hindrance
from roost.report import as_html
from roost.report.changes import outcomes_to_show
from roost.report.drain import drain_json, drain_summary, how_of, workload_of
from roost.report.page import Page
from roost.report.summary_table import write_summary


@dataclass(frozen=True)
class DrainWave:
    """The nodes are empty once the moves are made. Each move's `why` says which starts first."""

    nodes: tuple[str, ...]
    moves: tuple[Move, ...]


@dataclass(frozen=True)
class Blocker:
    """Why a workload can't leave a node, or not without downtime. A manager has no `workload`."""

    workload: str | None
    node: str
    reason: Reason
    proven: bool
    fixes: tuple[str, ...]

    def __str__(self) -> str:
        return f"{' on '.join(filter(None, (self.workload, self.node)))}: {self.reason}"


@dataclass(frozen=True, eq=False, repr=False)
class Drain(ApiResult):
    """Waves of moves that take nodes out, and what blocks that."""

    _request: DrainRequest
    _found: DrainResult
    _seconds: Mapping[str, float]

    @property
    def is_complete(self) -> bool:
        """Whether nothing is blocked, and every given replica had a node to begin with."""
        given = (each for each in self._found.outcomes if each.given)
        return not self._found.blocked and all(sum(o.before.values()) >= o.wanted for o in given)

    @property
    def timed_out(self) -> bool:
        """Whether `time_limit` cut short the search for room, or for fixes."""
        return self._found.timed_out

    @property
    def waves(self) -> tuple[DrainWave, ...]:
        problem = self._posed.problem
        return tuple(
            DrainWave(
                tuple(problem.nodes[n].name for n in wave.nodes),
                moves_in(problem, wave.moves, how_of),
            )
            for wave in self._found.waves
        )

    @property
    def blocked(self) -> tuple[Blocker, ...]:
        return tuple(map(self._blocker, self._found.blocked))

    @property
    def downtime(self) -> tuple[Blocker, ...]:
        """What `allow_downtime` has accepted."""
        return tuple(map(self._blocker, self._found.downtime))

    def nodes(self, workload: Placeable | str) -> dict[str, int]:
        """Its replicas by node after the last wave."""
        name = self._name(workload)
        return next(dict(each.nodes) for each in self._found.outcomes if each.name == name)

    def _blocker(self, each: Hindrance) -> Blocker:
        problem, (reason,) = self._posed.problem, reasons_of([each.reason])
        node = problem.nodes[each.node].name
        return Blocker(workload_of(problem, each), node, reason, each.proven, each.fixes)

    def _json(self) -> Iterable[bytes]:
        problem = self._posed.problem
        return drain_json(
            problem, self._found, outcomes_to_show(problem, self._found), self._seconds
        )

    def _write(self, page: Page) -> None:
        problem = self._posed.problem
        write_summary(page, problem, drain_summary(problem, self._request, self._found))

    def _html(self) -> str:
        problem = self._posed.problem
        return as_html.summary_html(problem, drain_summary(problem, self._request, self._found))


def drain(
    workloads: Workloads,
    cluster: Cluster,
    nodes: str | Iterable[str] = (),
    *,
    selector: Mapping[str, str] | None = None,
    rolling: bool = False,
    at_once: int = 1,
    allow_downtime: bool = False,
    strategy: Literal["spread", "pack"] = "spread",
    namespace: str | None = None,
    time_limit: float = 10,
    at: Literal["max"] | None = None,
) -> Drain:
    """How to empty the nodes with these names or globs, or with the labels in `selector`.

    The workloads are placed first. With none, it starts from what runs in the cluster.
    """
    words = [nodes] if isinstance(nodes, str) else nodes and checks.several(nodes, "nodes")
    names = [checks.instance(each, str, "Each of the nodes") for each in words]
    if selector is not None and not isinstance(selector, Mapping):
        raise checks.wrong_type(selector, "selector", "a dict of labels")
    if bool(names) == bool(selector):
        raise ValueError("Say which nodes to take out, with either nodes or selector.")
    checks.whole(at_once, "at_once", 1)
    question = CheckedQuestion(
        workloads, cluster, strategy, namespace, time_limit, at=at, may_be_empty=True
    )
    from roost.analysis.drain import managers_of

    posed = question.posed
    known = posed.problem.nodes
    request = DrainRequest(
        nodes=nodes_called(known, names, "drain")
        or nodes_labelled(known, selector or {}, "selector"),
        rolling=checks.instance(rolling, bool, "rolling"),
        at_once=at_once,
        allow_downtime=checks.instance(allow_downtime, bool, "allow_downtime"),
        voters=managers_of(posed.problem),
    )
    problem, found = question.drain(posed.problem, request, plans_first=bool(posed.names or at))
    return Drain(posed._replace(problem=problem), request, found, question.seconds)
