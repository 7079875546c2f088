"""`roost.check`: what will go wrong later."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from roost import model
from roost.formats.check_options import findings_to_ignore, topologies_to_lose
from roost.intent import checks
from roost.intent.nodes import Topology
from roost.intent.planning.cluster import Cluster
from roost.intent.planning.question import Question, Workloads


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
) -> tuple[Finding, ...]:
    """What will go wrong later, errors first.

    The loss of each domain of each topology in `survive` is tried. An entry of `ignore` is a code,
    or `CODE:WORKLOAD`.
    """
    from roost import engine
    from roost.engine import findings

    lost = [
        checks.instance(each, Topology, "Each of survive") for each in _listed(survive, "survive")
    ]
    words = [checks.instance(each, str, "Each of ignore") for each in _listed(ignore, "ignore")]
    question = Question(workloads, cluster, strategy, namespace, time_limit)
    problem = question.posed.problem
    labels = ["node" if each == Topology.HOST else each.key for each in lost]
    topologies = topologies_to_lose(labels, problem, "survive")
    ignored = findings_to_ignore(words, problem, "ignore")
    plan = engine.cure(problem, question.plan(), question.strategy, time_limit)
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
        for each in findings.check(
            problem, plan, topologies, ignored, question.strategy, time_limit
        )
    )


def _listed(items: Iterable[object], what: str) -> list[object]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise checks.wrong_type(items, what, "a list")
    return list(items)
