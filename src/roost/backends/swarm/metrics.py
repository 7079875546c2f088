"""What the controller tells Prometheus about a Swarm."""

from collections.abc import Collection

from roost.backends.swarm.deciding import Circumstances, Decision
from roost.backends.swarm.fences import managed
from roost.backends.swarm.fences.data import occupied_homes
from roost.backends.swarm.view import View
from roost.formats.node_labels import DENY_PREFIX
from roost.runtime import Monitor

_LEFTOVERS = "Services and nodes that are steered, paused or denied, with no roost at work on them."
_BY_SERVICE = {
    "pending_replicas": "Replicas that don't run, keep failing, or have yet to pass their check.",
    "broken_rules": "Hard rules that the service's tasks break.",
    "unmet_rules": "Soft rules that the service's tasks miss.",
}


def measure(
    monitor: Monitor, view: View, given: Circumstances, decision: Decision, lost: Collection[str]
) -> None:
    monitor.count("roost_controller_passes_total", "Times that the Swarm was read.")
    for name, meaning, value in (
        ("services", "Services that have rules.", len(managed(view))),
        ("paused_services", "Services that roost is paused for.", len(given.paused)),
        ("unsettled_nodes", "Nodes that take no moves yet.", len(given.unsettled)),
        ("barred_moves", "Failed moves that are not retried yet.", len(given.barred)),
        ("moves_under_way", "Moves under way.", len(given.under_way)),
        ("leftover_steering", _LEFTOVERS, _leftovers(view, given, decision)),
    ):
        monitor.gauge(f"roost_controller_{name}", meaning, value)
    for name in _BY_SERVICE:
        monitor.forget(f"roost_controller_{name}")
    meaning = "1 for a service whose rules a stock deploy has dropped."
    monitor.forget("roost_controller_lost_rules")
    for name in lost:
        monitor.gauge(
            "roost_controller_lost_rules", meaning, 1, service=view.services[name].spec.name
        )
    shown = {*managed(view), *view.with_rules}
    for outcome in (each for each in decision.outcomes if each.name in shown):
        service = view.services[outcome.name]
        served = view.running_on(service).total() + view.finished(service)
        served -= view.restarting(service)
        values = {
            "pending_replicas": max(outcome.wanted - served, 0),
            "broken_rules": len(outcome.broken),
            "unmet_rules": len(outcome.unmet),
        }
        for name, meaning in _BY_SERVICE.items():
            monitor.gauge(
                f"roost_controller_{name}", meaning, values[name], service=service.spec.name
            )


def _leftovers(view: View, given: Circumstances, decision: Decision) -> int:
    left, occupied = decision.leftovers, occupied_homes(view)
    denied = (
        name
        for name, nodes in view.labelled(DENY_PREFIX).items()
        if name not in given.claimed and nodes.difference(occupied.get(name, ()))
    )
    services = {*denied, *(each.spec.name for each in (*left.steered, *left.deferred))}
    return len(services) + len(left.held_nodes)
