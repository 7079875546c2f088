"""What an operator does in a hurry. None of it needs a controller."""

from contextlib import suppress

from msgspec.structs import replace

from roost.docker import DockerClient
from roost.formats.docker_json.overlays import HELD_LABEL
from roost.model import NOWHERE, InputError
from roost.swarm.board import EVERYTHING, Board, change_board, read_board
from roost.swarm.errors import Unsafe
from roost.swarm.steering import let_go, release
from roost.swarm.upkeep import has_paused_update
from roost.swarm.view import Observer, is_damaged, is_steered
from roost.swarm.writer import Writer


async def pause(client: DockerClient, word: str | None) -> str:
    """Returns what is now paused."""
    view = await Observer(client).look()
    name = EVERYTHING if word is None else view.services[view.resolve(word, "pause")].spec.name
    await change_board(client, lambda b: replace(b, paused=tuple(sorted({*b.paused, name}))))
    return "every service" if word is None else name


async def resume(client: DockerClient, word: str | None) -> str:
    """Also forgets failed moves, since whoever resumes may have mended their cause."""
    view, board = await Observer(client).look(), await read_board(client)
    if word is None:
        await change_board(client, lambda board: replace(board, paused=(), failures=()))
        return "every service"
    # A service that was removed while paused can still be named.
    service = None if word in board.paused else view.services[view.resolve(word, "resume")]
    name = service.spec.name if service else word
    ids = {each.id for each in view.services.values() if each.spec.name == name}
    if EVERYTHING in board.paused:
        problem = "roost is paused for every service, so resume them all: `roost resume`."
        raise InputError(NOWHERE, problem)

    def resumed(board: Board) -> Board:
        paused = tuple(each for each in board.paused if each != name)
        failures = tuple(each for each in board.failures if each.service not in ids)
        return replace(board, paused=paused, failures=failures)

    await change_board(client, resumed)
    return name


async def unpin(client: DockerClient, word: str | None) -> list[str]:
    """Undoes steering, whoever's it is, and says what it did. It only loosens, so can't wait."""
    observer, writer, done = Observer(client), Writer(client, None), []
    view = await observer.look()
    for name in view.services if word is None else [view.resolve(word, "unpin")]:
        service = view.services[name]
        if is_steered(service) and is_damaged(service):
            raise Unsafe(f"roost can't read its own labels on {service.spec.name}; undo it by hand")
        if is_steered(service) and await release(writer, service.id):
            resumed = " Its paused update has resumed." if has_paused_update(service) else ""
            done.append(f"Unpinned {service.spec.name}.{resumed}")
    view = await observer.look()
    for node in view.nodes.values():
        if HELD_LABEL in (node.spec.labels or ()):
            with suppress(Unsafe):  # Then it is held for a service that is still pinned.
                await let_go(writer, view, [node.id])
                done.append(f"Made {view.node_name(node.id)} active again.")
    return done
