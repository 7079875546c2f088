"""`roost.plan`, `roost.explain` and `roost.rebalance`."""

from typing import Literal

from roost.intent import checks
from roost.intent.planning.cluster import Cluster
from roost.intent.planning.question import Question, Workloads
from roost.intent.planning.results import Explanation, Plan, Rebalancing


def plan(
    workloads: Workloads,
    cluster: Cluster,
    *,
    strategy: Literal["spread", "pack"] = "spread",
    namespace: str | None = None,
    time_limit: float = 10,
) -> Plan:
    """Where every replica would run. Those that run already stay where they are.

    Loaded workloads bring the volumes, classes and other objects that were loaded with them.
    `namespace` is for workloads that name none; on a Swarm it is the stack. `time_limit` is the
    most seconds to spend on looking for a better plan than the first.
    """
    question = Question(workloads, cluster, strategy, namespace, time_limit)
    return Plan(question.posed, question.plan(with_fixes=True), question.seconds)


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
    question = Question(workloads, cluster, strategy, namespace, time_limit)
    posed, planned = question.posed, None if alone else question.plan()
    verdicts = engine.explain(posed.problem, planned, list(posed.names.values()))
    return Explanation(posed, {verdict.name: verdict for verdict in verdicts})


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
    from roost import engine
    from roost.engine.verify import verify_rebalancing

    if max_moves is not None:
        checks.whole(max_moves, "max_moves", 0)
    question = Question(workloads, cluster, strategy, namespace, time_limit)
    posed = question.posed
    with question.step("solve"):
        found = engine.rebalance(
            posed.problem,
            question.strategy,
            max_moves=max_moves,
            movable=set(posed.names.values()),
            time_limit=time_limit,
        )
    with question.step("verify"):
        verify_rebalancing(posed.problem, found)
    return Rebalancing(posed, found, question.seconds)
