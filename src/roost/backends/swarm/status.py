"""Judges a Swarm as it stands, for `roost status`."""

import math
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from roost.backends.swarm.deciding import Circumstances, as_it_stands, paused_workloads, rebalanced
from roost.backends.swarm.fences import carriers_in, constraints_of, managed, plan_fences
from roost.backends.swarm.fences.constraints import is_swarms_own, wanted_fences
from roost.backends.swarm.fences.data import occupied_homes
from roost.backends.swarm.lost_rules import lost_rules
from roost.backends.swarm.moves.failures import current_failures
from roost.backends.swarm.shared_state import EVERYTHING, FailedMove, SharedState, read_shared_state
from roost.backends.swarm.view import View, is_damaged, is_steered
from roost.backends.swarm.waits import waits
from roost.backends.swarm.writer import Writer
from roost.clients.docker import DockerClient
from roost.formats.docker_json.overlays import STEERING_LABEL, overlay_in, squeezed
from roost.formats.docker_json.services import has_unreadable_rule
from roost.formats.node_labels import DENY_PREFIX, HELD_LABEL, is_deny_constraint
from roost.model import NOWHERE, Outcome, RuleReason, WorkloadInfo
from roost.model.status import ClusterStatus, RuleStatus, ServiceStatus
from roost.model.wording import count_of, some_of

_HOPE = "a move would meet it"
_HOPE_WITH_A_CONTROLLER = f"{_HOPE}, once the node has been steady for the controller's --settle"


async def read_status(client: DockerClient) -> ClusterStatus:
    writer = Writer(client, None)
    view, shared = await writer.look(), await read_shared_state(client)
    failures = await current_failures(writer, view, shared)
    lost = lost_rules(view, shared)
    shown = {*managed(view), *view.with_rules, *lost} | {
        name
        for name, service in view.services.items()
        if is_steered(service) or service.spec.name in shared.paused
    }
    has_controller = shared.has_controller(view.now)
    outcomes = _explained_outcomes(view, _HOPE_WITH_A_CONTROLLER if has_controller else _HOPE)
    # One look can't tell whether a claim is renewed, so this goes by the clock. It writes nothing.
    claimed = {
        s: each.holder for each in shared.claims if view.now < each.until for s in each.services
    }
    waiting = waits(
        view,
        list(outcomes.values()),
        shown,
        claimed=claimed,
        paused=paused_workloads(view, shared),
        settling=shared.settling if has_controller else (),
    )
    services = (
        replace(
            _service(view, shared, outcomes[name]),
            waiting=waiting.get(name),
            lost_rules=name in lost,
            remarks=tuple(_remarks(view, name, claimed, failures, has_lost_rules=name in lost)),
        )
        for name in sorted(shown)
    )
    warnings = (RuleReason(NOWHERE, why) for why in _warnings(view, claimed))
    return ClusterStatus(
        controller=shared.controller.holder if shared.controller and has_controller else None,
        paused=EVERYTHING in shared.paused,
        services=tuple(services),
        warnings=(*view.problem.warnings, *warnings),
    )


def _explained_outcomes(view: View, hope: str) -> dict[str, Outcome]:
    """Each rule that is missed says why no move would meet it, or else has the `hope`."""

    def explained(
        missed: Sequence[RuleReason], at_best: Sequence[RuleReason]
    ) -> tuple[RuleReason, ...]:
        lasting = {reason.origin.text: reason.why for reason in at_best}
        return tuple(replace(each, why=lasting.get(each.origin.text, hope)) for each in missed)

    at_best = rebalanced(view, Circumstances(), managed(view))
    return {
        now.name: replace(
            now, broken=explained(now.broken, best.broken), unmet=explained(now.unmet, best.unmet)
        )
        for now, best in zip(as_it_stands(view, at_best), at_best.outcomes, strict=True)
    }


def _service(view: View, shared: SharedState, outcome: Outcome) -> ServiceStatus:
    service = view.services[outcome.name]
    steering = None if is_damaged(service) else overlay_in(service.spec.labels, STEERING_LABEL)
    running = view.running_on(service)
    return ServiceStatus(
        name=outcome.name,
        service=service.spec.name,
        wanted=outcome.wanted,
        running=running.total(),
        finished=view.finished(service),
        restarting=view.restarting(service),
        nodes={node.name: running[node.name] for node in view.problem.nodes if running[node.name]},
        rules=tuple(_rules(view.workloads[outcome.name], outcome, has_tasks=bool(running))),
        paused=shared.is_paused(service.spec.name),
        updating=service.is_updating,
        pin=(steering and steering.why) or "steered" if is_steered(service) else None,
    )


def _rules(workload: WorkloadInfo, outcome: Outcome, *, has_tasks: bool) -> Iterator[RuleStatus]:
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
        if why := missed.get((text, hard)):
            yield RuleStatus(text, hard, met=False, why=why)
        else:
            why = "" if has_tasks else "no task runs"
            yield RuleStatus(text, hard, met=has_tasks, why=why, checked=has_tasks)


def _remarks(
    view: View,
    name: str,
    claimed: Mapping[str, str],
    failures: Mapping[tuple[str, str], FailedMove],
    *,
    has_lost_rules: bool,
) -> Iterator[str]:
    service = view.services[name]
    own = service.spec.name
    if has_lost_rules:
        yield (
            "It has lost its rules, as when a stock deploy drops `x-roost`. `roost deploy` puts "
            f"them back; if they are meant to be gone, say so with `roost resume {own}`."
        )
    if is_steered(service) and service.has_paused_update:
        yield "A paused update holds its steering. `roost unpin` undoes that, and resumes it."
    elif is_steered(service) and own not in claimed:
        yield "Its steering was left behind. `roost unpin` undoes it, and puts its count right."
    denied = view.labelled(DENY_PREFIX).get(own, set()) - occupied_homes(view).get(own, set())
    if denied and own not in claimed:
        yield f"It was left shut out of {some_of(sorted(denied))}. `roost unpin` ends that."
    if (status := service.update_status) and status.is_spent:
        yield f"Swarm paused its last update, though every task has the new spec: {status.message}."
    for (workload, node), failure in failures.items():
        if workload == name:
            wait = count_of(math.ceil((failure.until - view.now) / 60), "minute")
            yield (
                f"A move to {node} failed ({failure.why}). The next try is in {wait}, or after "
                "`roost resume`."
            )


def _warnings(view: View, claimed: Mapping[str, str]) -> Iterator[str]:
    names = {name: service.spec.name for name, service in view.services.items()}
    for name, fence in wanted_fences(view.problem, names, carriers_in(view)).items():
        service = view.services[name]
        has = set(map(squeezed, constraints_of(service)))
        missing = [
            t for t in fence.constraints if squeezed(t) not in has and not is_deny_constraint(t)
        ]
        if missing and not has_unreadable_rule(view.workloads[name]):
            yield (
                f"{service.spec.name} lacks the constraint `{missing[0]}`, so Swarm may break its "
                "hard rules. A stock deploy wipes it; the controller or `roost deploy` puts it back"
            )
    yield from plan_fences(view, claimed=claimed).obstacles
    for node in view.nodes.values():
        if HELD_LABEL in (node.spec.labels or ()):
            yield f"roost has paused {view.node_name(node.id)} for a move; `roost unpin` ends that"
