"""Brings back the tasks that a rollout has left worse placed than the plan had them.

A rollout is only kept off nodes. Among several open ones, or with no room there, Swarm chooses.
"""

from collections.abc import Iterable

from roost.model import Move, NodeState, Plan
from roost.swarm.deciding import checked_plan
from roost.swarm.deploy.arrival import Arrival
from roost.swarm.deploy.rollouts import has_room
from roost.swarm.fences import is_open
from roost.swarm.moves.trips import Trip, is_at_rest
from roost.swarm.view import View


def way_back(view: View, arrivals: Iterable[Arrival], plan: Plan) -> tuple[Arrival, Trip] | None:
    """The next move, if the Swarm meets fewer rules than it would under the plan."""
    astray = [each for each in arrivals if each.additions(view)]
    if not astray or _badness(checked_plan(view.problem)) <= _badness(plan):
        return None
    ready = {node.name for node in view.problem.nodes if node.state is NodeState.READY}
    for arrival in astray:
        workload, placed = view.workloads[arrival.key], arrival.placed(view)
        source = next(iter(placed - arrival.planned), None)
        may_move = workload.move is not Move.NEVER and is_at_rest(view, view.services[arrival.key])
        for target in arrival.additions(view) if may_move else ():
            if (
                source in ready
                and target in ready
                and is_open(view, arrival.key, target)
                and has_room(view.problem, workload, {target: placed[target]}, spare=True)
            ):
                return arrival, Trip(arrival.key, source, target, "its rollout took it away")
    return None


def _badness(plan: Plan) -> tuple[int, int]:
    return sum(len(o.broken) for o in plan.outcomes), sum(o.cost for o in plan.outcomes)
