"""Notices the services whose rules a stock deploy has dropped, as it does those in `x-roost`."""

from collections.abc import Mapping

from msgspec.structs import replace

from roost.backends.swarm.shared_state import SharedState
from roost.backends.swarm.view import View
from roost.formats.docker_json import Service
from roost.formats.docker_json.overlays import FENCE_LABEL
from roost.formats.docker_json.services import STACK_LABEL, has_written_rules
from roost.formats.rules import RULES_LABEL


def lost_rules(view: View, shared: SharedState) -> frozenset[str]:
    return frozenset(name for name, service in view.services.items() if _has_lost(service, shared))


def with_ruled(shared: SharedState, view: View, stated: Mapping[str, bool]) -> SharedState:
    """Notes which services should have rules. `stated` has those that a user has spoken for."""
    ruled = {}
    for service in view.services.values():
        should = has_written_rules(service.spec) or _has_lost(service, shared)
        should = stated.get(service.id, should)
        if _is_in_a_stack(service) and (should or _had_rules(service)):
            ruled[service.id] = should
    return replace(shared, ruled=ruled)


def _has_lost(service: Service, shared: SharedState) -> bool:
    """Whoever takes the rules out with `docker service update` means it, and leaves the fence."""
    if has_written_rules(service.spec) or not _is_in_a_stack(service):
        return False
    if service.id not in shared.ruled:
        return _had_rules(service) and FENCE_LABEL not in (service.spec.labels or ())
    return shared.ruled[service.id] and not _was_edited(service)


def _was_edited(service: Service) -> bool:
    fence = (service.spec.labels or {}).get(FENCE_LABEL)
    return (
        fence is not None
        and _had_rules(service)
        and service.previous_labels.get(FENCE_LABEL) == fence
    )


def _had_rules(service: Service) -> bool:
    return RULES_LABEL in service.previous_labels


def _is_in_a_stack(service: Service) -> bool:
    return STACK_LABEL in (service.spec.labels or ())
