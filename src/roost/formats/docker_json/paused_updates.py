"""Tells a paused update that has tasks left to replace from one that has none.

Any write resumes a paused update. Where every task has the current spec already, that stops none.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from roost.formats.docker_json.overlays import pruned
from roost.formats.docker_json.schema import Service

_NOT_OF_THE_CONTAINER = ("Placement", "Runtime")


class _Service(Struct, rename="pascal"):
    id: str = field(name="ID")
    spec: Raw = Raw(b"{}")
    previous_spec: Raw = Raw(b"{}")
    update_status: dict[str, Any] | None = None


class _Task(Struct, rename="pascal"):
    service_id: str = field(default="", name="ServiceID")
    desired_state: str = ""
    created_at: str = ""
    spec: Raw = Raw(b"{}")


def with_spent_pauses(
    services: Sequence[Service], raw_services: bytes, raw_tasks: bytes
) -> list[Service]:
    paused = {service.id for service in services if service.has_paused_update}
    tasks = defaultdict(list)
    for task in msgspec.json.decode(raw_tasks, type=list[_Task] | None) or ():
        if task.service_id in paused and task.desired_state in ("ready", "running"):
            tasks[task.service_id].append(task)
    spent = {
        each.id
        for each in msgspec.json.decode(raw_services, type=list[_Service])
        if each.id in paused and _are_current(each, tasks[each.id])
    }
    return [
        replace(each, update_status=replace(each.update_status, is_spent=True))
        if each.id in spent and each.update_status
        else each
        for each in services
    ]


def _are_current(service: _Service, tasks: Sequence[_Task]) -> bool:
    spec, previous = (
        msgspec.json.decode(each) or {} for each in (service.spec, service.previous_spec)
    )
    template = spec.get("TaskTemplate") or {}
    # New ports or constraints put a task out of date too, and only its age shows that.
    is_age_needed = _unseen_in_tasks(spec) != _unseen_in_tasks(previous)
    begun = (service.update_status or {}).get("StartedAt") or ""
    return all(
        _plain(msgspec.json.decode(task.spec)) == _plain(template)
        and not (is_age_needed and _instant(task.created_at) < _instant(begun))
        for task in tasks
    )


def _unseen_in_tasks(spec: dict[str, Any]) -> Any:
    placement = (spec.get("TaskTemplate") or {}).get("Placement") or {}
    return pruned([spec.get("EndpointSpec"), placement.get("Constraints")])


def _plain(template: dict[str, Any]) -> Any:
    return pruned({key: each for key, each in template.items() if key not in _NOT_OF_THE_CONTAINER})


def _instant(text: str) -> str:
    """Docker's times are in UTC, and sort as text but for the `Z` after a shorter fraction."""
    return text.removesuffix("Z")
