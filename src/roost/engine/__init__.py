"""Pure functions from a problem to a plan, an explanation, moves, waves of them, or nodes.

Each raises `VerificationError` rather than return what the verifier has not passed. All but
`plan` import their search when they are first called, to keep start-up quick.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from roost.engine.explanations.results import subject_of, verdict_on
from roost.engine.search import planning
from roost.engine.state.compiled import State
from roost.engine.verify import VerificationError, verify, verify_rebalancing
from roost.engine.verify.drain import verify_drain
from roost.engine.verify.moves import verify_moves
from roost.engine.verify.plans import replayed, verify_verdict
from roost.model import Change, PlanResult, Problem, RebalanceResult, Strategy, Verdict
from roost.model.drain import DrainRequest, DrainResult
from roost.model.sizing import SizeRequest, SizeResult

if TYPE_CHECKING:
    from roost.engine.search.size.buying import Losses

__all__ = ["VerificationError", "drain", "explain", "plan", "rebalance", "size", "still_gaining"]


def plan(
    problem: Problem,
    strategy: Strategy = Strategy.SPREAD,
    *,
    time_limit: float = 10,
    on_progress: Callable[[int, int], None] | None = None,
    on_verify: Callable[[], None] = lambda: None,
) -> PlanResult:
    """The first pass always runs to its end; `time_limit` bounds the search for a better one."""
    found = planning.find_plan(problem, strategy, time.monotonic() + time_limit, on_progress)
    on_verify()
    verify(problem, found)
    return found


def rebalance(
    problem: Problem,
    strategy: Strategy = Strategy.SPREAD,
    *,
    max_moves: int | None = None,
    movable: Collection[str] | None = None,
    closed: Collection[str] = frozenset(),
    barred: Collection[tuple[str, str]] = frozenset(),
    time_limit: float = 10,
    first_gain: bool = False,
    on_verify: Callable[[], None] = lambda: None,
) -> RebalanceResult:
    """`movable` names the workloads that may move, `closed` the nodes that take no moved replica
    yet, and `barred` pairs of a workload and a node that it may not move to.

    A chain of moves that doesn't fit in `max_moves` is not begun, so `max_moves=1` finds none. A
    caller that makes one move and asks again wants `first_gain`, which stops after the first
    move or whole chain that pays.
    """
    from roost.engine.search.rebalance import find_moves
    from roost.engine.search.rebalance.safety import Permits

    state = State(problem)
    permits = Permits(problem, state, movable, closed, barred)
    deadline = time.monotonic() + time_limit
    found = find_moves(problem, state, permits, strategy, deadline, max_moves, first_gain)
    on_verify()
    verify_rebalancing(problem, found)
    return found


def still_gaining(
    problem: Problem, moves: Iterable[tuple[str, str, str]], strategy: Strategy
) -> list[Change]:
    """Moves that were found earlier, each by the names of a workload, a source and a target.

    They come back if they are still safe in that order, and gain together.
    """
    from roost.engine.search.rebalance import safe_gain
    from roost.engine.search.rebalance.safety import Permits

    state = State(problem)
    changes = safe_gain(state, Permits(problem, state, None, (), ()), strategy, moves)
    verify_moves(problem, changes)
    return changes


def drain(
    problem: Problem,
    request: DrainRequest,
    strategy: Strategy = Strategy.SPREAD,
    *,
    time_limit: float = 10,
    most_waves: int | None = None,
    on_verify: Callable[[], None] = lambda: None,
) -> DrainResult:
    """Moves only what runs. `time_limit` bounds the search for room, where there is too little.

    A caller that carries out one wave and asks again wants `most_waves`, and gets no outcomes.
    """
    from roost.engine.search.drain import find_waves

    found = find_waves(problem, request, strategy, time_limit, most_waves)
    on_verify()
    verify_drain(problem, request, found)
    return found


def size(
    problem: Problem,
    request: SizeRequest,
    losses: "Losses" = lambda *_: [],
    *,
    time_limit: float = 10,
    on_verify: Callable[[], None] = lambda: None,
) -> SizeResult:
    """The problem must have no surplus replicas. `losses` tries those that are to be survived.

    A first answer is always found; `time_limit` bounds the search for a cheaper one.
    """
    from roost.engine.search.size import find_nodes
    from roost.engine.search.size.transition import as_a_drain

    found = find_nodes(problem, request, losses, time.monotonic() + time_limit)
    on_verify()
    if found.remove or found.moves:
        verify_drain(found.start, *as_a_drain(found))
    verify(found.moved, found.plan)
    return found


def explain(problem: Problem, plan: PlanResult | None, names: Sequence[str]) -> Iterator[Verdict]:
    """Judges one more replica of each named workload: after the plan, or with none, as things are.

    Once a plan has placed all of a workload, the nodes that it took count as admitted.
    """
    state = State(problem) if plan is None else State.after(problem, plan)
    replay = replayed(problem, plan)
    for name in names:
        entry = subject_of(state, name)
        verdict = verdict_on(state, entry, planned=plan is not None)
        verify_verdict(replay, entry.index, verdict, planned=plan is not None)
        yield verdict
