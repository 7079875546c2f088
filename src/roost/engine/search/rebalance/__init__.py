"""From a problem to the fewest moves that make its placement better."""

from collections.abc import Iterable

from msgspec.structs import replace

from roost.engine.demand import most_that_fit, unplaced
from roost.engine.explanations.results import outcomes
from roost.engine.search.fewest_nodes import fewest_nodes, nodes_in_use
from roost.engine.search.rebalance.history import History
from roost.engine.search.rebalance.loop import MoveSearch
from roost.engine.search.rebalance.packing import as_it_ends, movable_replicas
from roost.engine.search.rebalance.safety import Permits, is_safe
from roost.engine.search.rebalance.steps import Stepper
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Change, Problem, RebalanceResult, Strategy
from roost.model.results import NodesUsed


def find_moves(
    problem: Problem,
    state: State,
    permits: Permits,
    strategy: Strategy,
    deadline: float,
    max_moves: int | None,
    first_gain: bool,
) -> RebalanceResult:
    with state.listening() as bookings:
        history = History(state, bookings, strategy)
        stepper = Stepper(history, permits, strategy, deadline)
        search = MoveSearch(stepper, float("inf") if max_moves is None else max_moves)
        search.run(first_gain=first_gain)

    def why_stays(entry: CompiledWorkload) -> str:
        if why := permits.why_fixed(entry):
            return why
        if stepper.timed_out:
            return "the search ran out of time"
        if search.script.moves == max_moves or (first_gain and search.script.moves):
            return "no more moves are allowed"
        if (permits.targets(entry) & permits.steady).sum() < state.open_to(entry.workload).sum():
            return "no safe move to a node that may take it does better"
        return "no safe move does better"

    entries = set(history.checks)
    content = entries - {term.entry for term in history.missed if term.weight is not None}
    sound = entries - {term.entry for term in history.missed if term.weight is None}
    left_out = [entry for entry in stepper.lacking if unplaced(state, entry)]
    return RebalanceResult(
        outcomes=outcomes(state, _unproven(problem, state, left_out), content, sound, why_stays),
        changes=tuple(as_it_ends(state, change) for change in search.script.changes),
        timed_out=stepper.timed_out,
        nodes_used=_nodes_used(state, permits) if history.packs else None,
    )


def safe_gain(
    state: State, permits: Permits, strategy: Strategy, moves: Iterable[tuple[str, str, str]]
) -> list[Change]:
    """These moves, if each is safe in its turn and they gain together. Otherwise none."""
    index = state.table.index
    with state.listening() as bookings:
        history = History(state, bookings, strategy)
        mark = history.mark()
        for name, source, target in moves:
            if source not in index or target not in index:
                return []
            possible = (
                Change(entry.index, index[source], index[target])
                for entry in state.by_name.get(name, ())
                if entry in permits.movers and index[source] in entry.placed.by_node
                if permits.targets(entry)[index[target]]
            )
            if (move := next((each for each in possible if is_safe(history, each)), None)) is None:
                return []
            history.record([move])
        return history.changes if history.gain_since(mark).helps() else []


def _unproven(
    problem: Problem, state: State, left_out: list[CompiledWorkload]
) -> set[CompiledWorkload]:
    """Since others may move, only what an empty cluster holds is a bound."""
    if not left_out:
        return set()
    workloads = tuple(replace(workload, running={}) for workload in problem.workloads)
    empty = State(replace(problem, workloads=workloads))
    return {
        entry
        for entry in left_out
        if state.open_to(entry.workload)[entry.placed.nodes()].sum() < len(entry.placed.by_node)
        or entry.placed.total != most_that_fit(empty, empty.entries[entry.index])
    }


def _nodes_used(state: State, permits: Permits) -> NodesUsed:
    return NodesUsed(nodes_in_use(state), fewest_nodes(state, movable_replicas(permits)))
