"""Judges a Swarm as it stands, for `roost status`."""

import math
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from roost import engine
from roost.docker import DockerClient
from roost.formats.docker_json.overlays import HELD_LABEL, STEERING_LABEL, overlay_in, squeezed
from roost.formats.docker_json.services import has_unreadable_rule
from roost.model import NOWHERE, Mode, Outcome, Reason, Workload
from roost.model.standing import RuleStanding, ServiceStanding, Standing
from roost.model.wording import count_of
from roost.swarm.board import EVERYTHING, Board, Failure, read_board
from roost.swarm.failures import current_failures
from roost.swarm.fences import carriers_in, constraints_of, managed, plan_fences
from roost.swarm.native import is_swarms_own, wanted_fences
from roost.swarm.upkeep import has_paused_update
from roost.swarm.view import Observer, View, is_damaged, is_steered
from roost.swarm.writer import Writer

_HOPE = "a move would meet it"
_HOPE_WITH_A_CONTROLLER = f"{_HOPE}, once the node has been steady for the controller's --settle"


async def read_standing(client: DockerClient) -> Standing:
    view, board = await Observer(client).look(), await read_board(client)
    failures = await current_failures(Writer(client, None), view, board)
    shown = managed(view) | {
        name
        for name, service in view.services.items()
        if is_steered(service) or name in view.with_rules or service.spec.name in board.paused
    }
    has_controller = board.has_controller(view.now)
    hope = _HOPE_WITH_A_CONTROLLER if has_controller else _HOPE
    outcomes = _explained_outcomes(view, hope)
    return Standing(
        controller=board.controller.holder if board.controller and has_controller else None,
        paused=EVERYTHING in board.paused,
        services=tuple(
            _service(view, board, outcomes[name], tuple(_remarks(view, board, name, failures)))
            for name in sorted(shown)
        ),
        warnings=(*view.problem.warnings, *(Reason(NOWHERE, why) for why in _warnings(view))),
    )


def _as_it_stands(view: View) -> Sequence[Outcome]:
    """A plan that wants just what runs changes nothing, and so judges what runs."""
    live = {node.name for node in view.problem.nodes if node.state.is_live}
    frozen = tuple(
        replace(
            workload,
            mode=Mode.REPLICATED,
            replicas=sum(count for node, count in workload.running.items() if node in live),
        )
        for workload in view.problem.workloads
    )
    return engine.plan(replace(view.problem, workloads=frozen), time_limit=0).outcomes


def _explained_outcomes(view: View, hope: str) -> dict[str, Outcome]:
    """Each rule that is missed says why no move would meet it, or else has the `hope`."""

    def explained(missed: Sequence[Reason], at_best: Sequence[Reason]) -> tuple[Reason, ...]:
        lasting = {reason.origin.text: reason.why for reason in at_best}
        return tuple(replace(each, why=lasting.get(each.origin.text, hope)) for each in missed)

    outcomes = _as_it_stands(view)
    # With no rule to explain, there is no need to search for moves.
    movable = managed(view) if any(each.broken or each.unmet for each in outcomes) else frozenset()
    at_best = engine.rebalance(view.problem, movable=movable, time_limit=2).outcomes
    return {
        now.name: replace(
            now,
            wanted=best.wanted,
            broken=explained(now.broken, best.broken),
            unmet=explained(now.unmet, best.unmet),
        )
        for now, best in zip(outcomes, at_best, strict=True)
    }


def _service(
    view: View, board: Board, outcome: Outcome, remarks: tuple[str, ...]
) -> ServiceStanding:
    service = view.services[outcome.name]
    steering = None if is_damaged(service) else overlay_in(service.spec.labels, STEERING_LABEL)
    rules = tuple(_rules(view.workloads[outcome.name], outcome))
    return ServiceStanding(
        name=outcome.name,
        service=service.spec.name,
        wanted=outcome.wanted,
        nodes=outcome.nodes,
        rules=rules,
        paused=board.is_paused(service.spec.name),
        updating=service.is_updating,
        pin=(steering and steering.why) or "steered" if is_steered(service) else None,
        remarks=remarks,
    )


def _rules(workload: Workload, outcome: Outcome) -> Iterator[RuleStanding]:
    missed = {
        (reason.origin.text, hard): reason.why
        for reasons, hard in ((outcome.broken, True), (outcome.unmet, False))
        for reason in reasons
    }
    written = [
        (rule.origin.text, rule.weight is None)
        for rule in workload.rules
        if not is_swarms_own(rule)
    ]
    for text, hard in dict.fromkeys([*written, *missed]):
        why = missed.get((text, hard))
        yield RuleStanding(text, hard, met=why is None, why=why or "")


def _remarks(
    view: View, board: Board, name: str, failures: Mapping[tuple[str, str], Failure]
) -> Iterator[str]:
    service = view.services[name]
    is_leased = board.lease is not None and view.now < board.lease.until
    if is_steered(service) and has_paused_update(service):
        yield "A paused update holds its pin. `roost unpin` undoes that, and resumes the update."
    elif is_steered(service) and not is_leased:
        yield "Its pin was left behind, and acts as a hard rule. `roost unpin` undoes it."
    for (workload, node), failure in failures.items():
        if workload == name:
            wait = count_of(math.ceil((failure.until - view.now) / 60), "minute")
            yield (
                f"A move to {node} failed ({failure.why}). The next try is in {wait}, or after "
                "`roost resume`."
            )


def _warnings(view: View) -> Iterator[str]:
    names = {name: service.spec.name for name, service in view.services.items()}
    for name, fence in wanted_fences(view.problem, names, carriers_in(view)).items():
        service = view.services[name]
        has = set(map(squeezed, constraints_of(service)))
        missing = [text for text in fence.constraints if squeezed(text) not in has]
        if missing and not has_unreadable_rule(view.workloads[name]):
            yield (
                f"{service.spec.name} lacks the constraint `{missing[0]}`, so Swarm may break its "
                "hard rules. A stock deploy wipes it; the controller or `roost deploy` puts it back"
            )
    yield from plan_fences(view).obstacles
    for node in view.nodes.values():
        if HELD_LABEL in (node.spec.labels or ()):
            yield f"roost has paused {view.node_name(node.id)} for a move; `roost unpin` ends that"
