"""`roost.plan`, `roost.explain`, `roost.rebalance` and `roost.check`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from roost import model
from roost.api import checks
from roost.api.nodes import Topology
from roost.api.planning.arguments import CheckedQuestion, Workloads, listed, words_for_losses
from roost.api.planning.cluster import Cluster
from roost.api.planning.results import Explanation, Plan, Rebalancing
from roost.inputs.check_options import findings_to_ignore, topologies_to_lose


def plan(
    workloads: Workloads,
    cluster: Cluster,
    *,
    strategy: Literal["spread", "pack"] = "spread",
    namespace: str | None = None,
    time_limit: float = 10,
    at: Literal["max"] | None = None,
) -> Plan:
    """Where every replica would run. Those that run already stay, unless they are edited.

    Loaded workloads bring the volumes, classes and other objects that were loaded with them.
    `namespace` is for workloads that name none; on a Swarm it is the stack. `time_limit` is the
    most seconds to spend after the first pass, on a better plan and fixes. `at="max"` puts every
    autoscaled workload at its maximum.
    """
    question = CheckedQuestion(workloads, cluster, strategy, namespace, time_limit, at=at)
    return Plan(
        question.posed, question.plan(question.posed.problem, with_fixes=True), question.seconds
    )


def explain(
    workloads: Workloads,
    cluster: Cluster,
    *,
    alone: bool = False,
    strategy: Literal["spread", "pack"] = "spread",
    namespace: str | None = None,
    time_limit: float = 10,
) -> Explanation:
    """Node by node, why each workload may or may not run there once all are planned.

    `alone` judges one more replica of each against the cluster as it stands, placing nothing.
    """
    from roost import engine

    checks.instance(alone, bool, "alone")
    question = CheckedQuestion(
        workloads, cluster, strategy, namespace, time_limit, "now" if alone else "applied"
    )
    posed = question.posed
    planned = None if alone else question.plan(posed.problem)
    verdicts = engine.explain(posed.problem, planned, list(posed.names.values()))
    timed_out = planned is not None and planned.timed_out
    return Explanation(posed, {verdict.name: verdict for verdict in verdicts}, timed_out)


def rebalance(
    workloads: Workloads,
    cluster: Cluster,
    *,
    max_moves: int | None = None,
    strategy: Literal["spread", "pack"] = "spread",
    namespace: str | None = None,
    time_limit: float = 10,
) -> Rebalancing:
    """The fewest moves of these workloads' replicas to a better placement."""
    if max_moves is not None:
        checks.whole(max_moves, "max_moves", 0)
    question = CheckedQuestion(workloads, cluster, strategy, namespace, time_limit, "running")
    posed = question.posed
    found = question.rebalance(posed.problem, set(posed.names.values()), max_moves)
    return Rebalancing(posed, found, question.seconds)


@dataclass(frozen=True)
class Finding:
    """Something that will go wrong, the rule that it comes from, and what to do."""

    code: str
    severity: Literal["error", "warning"]
    workload: str
    rule: str
    file: str | None
    line: int | None
    why: str
    fix: str

    def __str__(self) -> str:
        place = model.Origin("", self.file, self.line).place
        return ": ".join(filter(None, (place, self.code, self.workload, self.why)))


def check(
    workloads: Workloads,
    cluster: Cluster,
    *,
    survive: Iterable[Topology] = (),
    ignore: Iterable[str] = (),
    strategy: Literal["spread", "pack"] = "spread",
    namespace: str | None = None,
    time_limit: float = 10,
    at: Literal["max"] | None = None,
) -> tuple[Finding, ...]:
    """What will go wrong later, errors first.

    The loss of each domain of each topology in `survive` is tried. An entry of `ignore` is a code,
    or `CODE:WORKLOAD`. What `time_limit` left untried is a finding too, with the
    code `out-of-time`.
    """
    labels = words_for_losses(survive)
    words = [checks.instance(each, str, "Each of ignore") for each in listed(ignore, "ignore")]
    question = CheckedQuestion(workloads, cluster, strategy, namespace, time_limit, at=at)
    problem = question.posed.problem
    topologies = topologies_to_lose(labels, problem, "survive")
    ignored = findings_to_ignore(words, problem, "ignore")
    _, report = question.check(problem, topologies, ignored)
    return tuple(
        Finding(
            each.code,
            each.severity,
            each.workload,
            each.origin.text,
            each.origin.file,
            each.origin.line,
            each.why,
            each.fix,
        )
        for each in report.findings
    )
