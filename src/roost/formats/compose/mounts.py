"""What a service's volumes mean for moving it to another node."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from roost.formats.compose.tree import Item
from roost.formats.storage import Mounted, storage_kind
from roost.model import Origin

# A Windows drive letter's colon separates nothing.
_SHORT_FORM = re.compile(r"((?:[A-Za-z]:(?=\\|/[^:]*:/))?[^:]*):((?:[A-Za-z]:(?=\\))?[^:]*):?(.*)")
_HOST_PATH = re.compile(r"[./~\\]|[A-Za-z]:|$")
_TRUE = ("true", "yes", "y", "on")


class Mount(Struct, frozen=True):
    kind: str
    source: str
    target: str
    read_only: bool
    origin: Origin


def parse_mount(item: Item) -> Mount:
    if isinstance(item.value, dict):
        source, target = item.at("source"), item.at("target")
        words = ":".join(filter(None, (source.written, target.written)))
        read_only = item.at("read_only").text.lower() in _TRUE
        origin = item.origin.saying(f"volumes: {words}")
        return Mount(item.at("type").text or "volume", source.text, target.text, read_only, origin)
    origin = item.origin.saying(f"volumes: {item.written}")
    parts = _SHORT_FORM.fullmatch(item.text)
    if parts is None:
        return Mount("volume", "", item.text, False, origin)
    kind = "bind" if _HOST_PATH.match(parts[1]) else "volume"
    return Mount(kind, parts[1], parts[2], "ro" in parts[3].split(","), origin)


def mount_target(item: Item) -> str:
    return parse_mount(item).target.rstrip("/")


def mounts_of(service: Item) -> list[Mount]:
    by_target = {mount_target(item): parse_mount(item) for item in service.at("volumes").sequence}
    return list(by_target.values())


def volume_driver(mount: Mount, service: Item, volumes: Item) -> Item:
    declared = volumes.at(mount.source, "driver")
    return declared if declared.text else service.at("volume_driver")


def storage_of(service: Item, volumes: Item, project: str, directory: str) -> Iterator[Mounted]:
    for mount in mounts_of(service):
        driver = volume_driver(mount, service, volumes).text
        filesystem = volumes.at(mount.source, "driver_opts", "type").text
        kind = storage_kind(mount.kind, mount.source, mount.read_only, driver, filesystem)
        is_named = mount.kind == "volume" and mount.source
        name = _docker_name(mount.source, volumes.at(mount.source), project) if is_named else ""
        lasting: tuple[str, ...] = ()
        if mount.kind == "bind":
            lasting = (os.path.abspath(os.path.join(directory, os.path.expanduser(mount.source))),)
        elif name and "bind" in volumes.at(mount.source, "driver_opts", "o").text:
            lasting = (name,)
        yield Mounted(kind, mount.origin, name, lasting)


def as_reached_from(shells_folder: str, mount: Mounted) -> Mounted:
    """Compose starts a relative path from `$PWD`, and so keeps the links that lead there."""
    if mount.volume or not mount.lasting or not shells_folder:
        return mount
    path = os.path.abspath(os.path.join(shells_folder, os.path.relpath(mount.lasting[0])))
    is_same = os.path.realpath(path) == os.path.realpath(mount.lasting[0])
    return mount._replace(lasting=(path, *mount.lasting)) if is_same else mount


def _docker_name(key: str, declared: Item, project: str) -> str:
    external = declared.at("external")
    if isinstance(external.value, dict):
        return external.at("name").text or declared.at("name").text or key
    usual = key if external.text.lower() in _TRUE else f"{project}_{key}"
    return declared.at("name").text or usual
