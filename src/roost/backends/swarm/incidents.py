"""What an operator does in a hurry. None of it needs a controller."""

from contextlib import suppress

from msgspec.structs import replace

from roost.backends.swarm.errors import Unsafe
from roost.backends.swarm.fences.data import occupied_homes
from roost.backends.swarm.lost_rules import with_ruled
from roost.backends.swarm.scaling import unwind
from roost.backends.swarm.shared_state import (
    EVERYTHING,
    SharedState,
    change_shared_state,
    read_shared_state,
)
from roost.backends.swarm.steering import reactivate
from roost.backends.swarm.view import Observer, is_damaged, is_steered
from roost.backends.swarm.writer import Writer
from roost.clients.docker import DockerClient
from roost.formats.docker_json.services import has_written_rules
from roost.formats.node_labels import DENY_PREFIX, HELD_LABEL, deny_label
from roost.model import NOWHERE, InputError


async def pause(client: DockerClient, word: str | None) -> str:
    """Returns what is now paused."""
    view = await Observer(client).look()
    name = EVERYTHING if word is None else view.services[view.resolve(word, "pause")].spec.name
    await change_shared_state(client, lambda b: replace(b, paused=tuple(sorted({*b.paused, name}))))
    return "every service" if word is None else name


async def resume(client: DockerClient, word: str | None) -> str:
    """Also forgets failed moves, since whoever resumes may have mended their cause.

    Of a service that is named, it forgets that it once had rules.
    """
    view, shared = await Observer(client).look(), await read_shared_state(client)
    if word is None:
        await change_shared_state(client, lambda shared: replace(shared, paused=(), failures=()))
        return "every service"
    # A service that was removed while paused can still be named.
    service = None if word in shared.paused else view.services[view.resolve(word, "resume")]
    name = service.spec.name if service else word
    named = [each for each in view.services.values() if each.spec.name == name]
    ids = {each.id for each in named}
    if EVERYTHING in shared.paused:
        problem = "roost is paused for every service, so resume them all: `roost resume`."
        raise InputError(NOWHERE, problem)

    def resumed(shared: SharedState) -> SharedState:
        paused = tuple(each for each in shared.paused if each != name)
        failures = tuple(each for each in shared.failures if each.service not in ids)
        stated = {each.id: has_written_rules(each.spec) for each in named}
        return with_ruled(replace(shared, paused=paused, failures=failures), view, stated)

    await change_shared_state(client, resumed)
    return name


async def unpin(client: DockerClient, word: str | None) -> list[str]:
    """Undoes steering, whoever's it is, and says what it did. It only loosens, so can't wait."""
    writer, done = Writer(client, None), []
    view = await writer.look()
    chosen = view.services if word is None else [view.resolve(word, "unpin")]
    for service in (view.services[name] for name in chosen):
        if is_steered(service) and is_damaged(service):
            raise Unsafe(f"roost can't read its own labels on {service.spec.name}; undo it by hand")
        if is_steered(service) and await unwind(writer, service.id):
            resumed = " Its paused update has resumed." if service.has_paused_update else ""
            done.append(f"Unpinned {service.spec.name}.{resumed}")
    view = await writer.look()
    own = {view.services[name].spec.name for name in chosen if name in view.services}
    occupied = occupied_homes(view)
    for name, nodes in view.labelled(DENY_PREFIX).items():
        for node in sorted(nodes) if word is None or name in own else ():
            if node in occupied.get(name, ()):
                why = "an old container may still have its volume there"
                done.append(f"{node} stays closed to {name}, since {why}.")
                continue
            await writer.change_node(
                view, view.node_ids[node], {deny_label(name): None}, exact=False
            )
            done.append(f"Opened {node} to {name} again.")
    for held in view.nodes.values():
        if HELD_LABEL in (held.spec.labels or ()):
            with suppress(Unsafe):  # Then it is held for a service that is still pinned.
                await reactivate(writer, view, held.id)
                done.append(f"Made {view.node_name(held.id)} active again.")
    return done
