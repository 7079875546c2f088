"""What Docker's mounts and drivers mean for where a replica may run, and how it may move."""

from collections.abc import Iterable
from enum import Enum
from functools import lru_cache

from roost.model import Exists, Glob, Move, Not, On, OneOf, Origin, Predicate, any_of, keys

_NETWORK_FILESYSTEMS = ("nfs", "cifs", "smb", "ceph", "glusterfs", "lustre")
_DOCKER_SOCKETS = ("docker.sock", "docker_engine")


class Storage(Enum):
    NONE = "none"
    LOCAL = "local"
    SHARED = "shared"


def storage_kind(kind: str, source: str, read_only: bool, driver: str, filesystem: str) -> Storage:
    if kind == "bind":
        return Storage.NONE if read_only or source.endswith(_DOCKER_SOCKETS) else Storage.LOCAL
    if kind != "volume":
        return Storage.SHARED if kind == "cluster" else Storage.NONE
    # Plugins such as local-persist keep their data on the node too.
    if not (driver or "local").startswith("local"):
        return Storage.SHARED
    if filesystem.lower().startswith(_NETWORK_FILESYSTEMS):
        return Storage.SHARED
    return Storage.NONE if filesystem.lower() == "tmpfs" else Storage.LOCAL


def default_move(
    mounts: Iterable[tuple[Storage, Origin]], update_order: str | None
) -> tuple[Move, Origin | None]:
    """How a replica moves unless told, and the mount whose data a move would leave behind."""
    shared = False
    for storage, origin in mounts:
        if storage is Storage.LOCAL:
            return Move.NEVER, origin
        shared |= storage is Storage.SHARED
    return Move.STOP_FIRST if shared or update_order == "stop-first" else Move.START_FIRST, None


def plugin_rule(kind: str, name: str, origin: Origin) -> On:
    """`kind` is Volume, Network or Log."""
    return On(
        _has_plugin(kind, name),
        origin=origin.saying(origin.text or f"{kind.lower()} driver {name}"),
        why=f"the node has no {kind.lower()} plugin `{name}`",
    )


@lru_cache(maxsize=256)
def _has_plugin(kind: str, name: str) -> Predicate:
    """The node has the driver, or lists no plugins at all, or for `Log` none of that kind."""
    listed = Glob(keys.NODE_PLUGINS, "Log/*") if kind == "Log" else Exists(keys.NODE_PLUGINS)
    spellings = frozenset((f"{kind}/{name}", f"{kind}/{name}:latest"))
    return any_of(OneOf(keys.NODE_PLUGINS, spellings), Not(listed))
