"""What Docker's mounts and drivers mean for where a replica may run, and how it may move."""

import re
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from roost.model import (
    Exists,
    Glob,
    MovePolicy,
    Not,
    On,
    OneOf,
    Origin,
    Predicate,
    Volumes,
    any_of,
    keys,
)

_NETWORK_FILESYSTEMS = ("nfs", "cifs", "smb", "ceph", "glusterfs", "lustre")
_NODE_PLUGINS = re.compile(r"local|zfs|lvm|btrfs|loopback|bindfs|overlay", re.IGNORECASE)
_SHARED_PLUGINS = re.compile(
    r"nfs|cifs|smb|ceph|rbd|gluster|lustre|moose|seaweed|juicefs|sshfs|s3|rclone|shared|netshare"
    r"|rexray|ebs|efs|gce|azure|cloudstor|cinder|dobs|hetzner|linode|vsphere|netapp|trident"
    r"|pxd|portworx|linstor|linbit|storageos|flocker|nimble|pure",
    re.IGNORECASE,
)
# Devices, sockets, and the files by which every host describes itself.
_NOT_DATA = re.compile(
    r"(?!.*/\.\./|/run/(media|desktop|mount)/)(/(dev|proc|sys|run|var/run|lib/modules|usr/lib/modules|tmp/\.X11-unix"
    r"|usr/share/(zoneinfo|ca-certificates|fonts)|etc/ssl/certs)(/.*)?"
    r"|/etc/(localtime|timezone|hosts|hostname|resolv\.conf|machine-id|os-release|passwd|group)"
    r"|.*(\.sock|\.socket|docker_engine))"
)
_ONE_FOR_EACH_TASK = re.compile(r"\{\{[^}]*\.Task\.(ID|Name)\b")


class Storage(Enum):
    NONE = "none"
    LOCAL = "local"
    SHARED = "shared"
    UNKNOWN = "unknown"
    """A plugin's, which may be either. Like a bind, it is not moved, but it does fail over."""


class Mounted(NamedTuple):
    storage: Storage
    origin: Origin
    volume: str = ""
    """Docker's name for it, if it is a named volume."""
    lasting: tuple[str, ...] = ()
    """In a Compose file, the names that a gateway may know it by, if it outlasts `down -v`."""


class EngineMounts(NamedTuple):
    """Those of a service on plain engines."""

    mounts: list[Mounted]
    may_leave: bool
    """Whether its `move` lets it start without its data."""


def storage_kind(kind: str, source: str, read_only: bool, driver: str, filesystem: str) -> Storage:
    if kind == "bind":
        return Storage.NONE if read_only or _NOT_DATA.fullmatch(source) else Storage.LOCAL
    if kind != "volume":
        return Storage.SHARED if kind == "cluster" else Storage.NONE
    if not (driver or "local").startswith("local"):
        if _NODE_PLUGINS.search(driver):
            return Storage.LOCAL
        return Storage.SHARED if _SHARED_PLUGINS.search(driver) else Storage.UNKNOWN
    if filesystem.lower().startswith(_NETWORK_FILESYSTEMS):
        return Storage.SHARED
    return Storage.NONE if filesystem.lower() == "tmpfs" else Storage.LOCAL


def default_move(
    mounts: Iterable[Mounted], update_order: str | None
) -> tuple[MovePolicy, Origin | None]:
    """How a replica moves unless told, and the mount whose data a move would leave behind."""
    shared = False
    for storage, origin, *_ in mounts:
        if storage in (Storage.LOCAL, Storage.UNKNOWN):
            return MovePolicy.NEVER, origin
        shared |= storage is Storage.SHARED
    return (
        MovePolicy.STOP_FIRST if shared or update_order == "stop-first" else MovePolicy.START_FIRST,
        None,
    )


def lets_data_be_left(written: MovePolicy | None) -> bool:
    return written not in (None, MovePolicy.NEVER)


def lasting_volumes(
    mounts: Iterable[Mounted], written: MovePolicy | None, orders: Iterable[str | None]
) -> Volumes | None:
    """Those that a service must stay with. `orders` are those of its updates and rollbacks."""
    named = [
        mount
        for mount in mounts
        if mount.storage is Storage.LOCAL
        and mount.volume
        and not _ONE_FOR_EACH_TASK.search(mount.volume)
    ]
    if not named or lets_data_be_left(written):
        return None
    names = tuple(sorted({mount.volume for mount in named}))
    return Volumes(names=names, origin=named[0].origin, may_share="start-first" in orders)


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
