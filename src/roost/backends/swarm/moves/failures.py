"""Remembers moves that didn't work, so that none is tried in a loop, even across restarts."""

from contextlib import suppress

from msgspec.structs import replace

from roost.backends.swarm.errors import Outdated
from roost.backends.swarm.history import digest
from roost.backends.swarm.shared_state import FailedMove, SharedState, change_shared_state
from roost.backends.swarm.view import View
from roost.backends.swarm.writer import Writer
from roost.formats.docker_json.overlays import UnreadableOverlay, essence

FIRST_PAUSE = 300
LONGEST_PAUSE = 24 * 3600
_MOST_KEPT = 200
_LONGEST_REASON = 300


async def record_failure(writer: Writer, service_id: str, node_id: str, why: str) -> float:
    """Returns the seconds until the next try, which are four times more after each failure."""
    template, now = await _template(writer, service_id), writer.client.now()
    pause = FIRST_PAUSE

    def recorded(shared: SharedState) -> SharedState:
        nonlocal pause
        recent = [each for each in shared.failures if now < each.until + LONGEST_PAUSE]
        same = [each for each in recent if (each.service, each.node) == (service_id, node_id)]
        attempts = 1 + sum(each.attempts for each in same if each.template == template)
        pause = min(FIRST_PAUSE * 4 ** min(attempts - 1, 10), LONGEST_PAUSE)
        new = FailedMove(
            service_id, node_id, why[:_LONGEST_REASON], attempts, now + pause, template
        )
        kept = [each for each in recent if each not in same]
        return replace(shared, failures=(*kept, new)[-_MOST_KEPT:])

    await change_shared_state(writer.client, recorded)
    return pause


async def current_failures(
    writer: Writer, view: View, shared: SharedState
) -> dict[tuple[str, str], FailedMove]:
    """Those that still bar a move, by workload and node name. A changed task may be tried again."""
    names = {service.id: name for name, service in view.services.items()} if shared.failures else {}
    return {
        (names[failure.service], view.node_name(failure.node)): failure
        for failure in shared.failures
        if view.now < failure.until
        and failure.service in names
        and failure.template == await _template(writer, failure.service)
    }


async def _template(writer: Writer, service_id: str) -> str:
    with suppress(Outdated, UnreadableOverlay):
        return digest(essence((await writer.inspect(service_id))["Spec"])["TaskTemplate"])
    return ""
