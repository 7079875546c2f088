"""Which of a container's mounts hold data, from its create or its inspection."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

# Every host has its own, and no container owns them.
_SYSTEM = re.compile(
    r"/(dev|proc|sys|boot|(var/)?run(?!/(media|desktop)\b)|(usr/)?lib/modules|usr/s?bin"
    r"|usr/share/zoneinfo|etc/ssl/certs|var/lib/docker/containers|var/log/journal|tmp/\.X11-unix)"
    r"(/.*)?"
    r"|/(etc|var/log|var/lib/docker)?"
    r"|/etc/(localtime|timezone|hosts|hostname|resolv\.conf|passwd|group|machine-id|os-release)"
    r"|.*\.sock(et)?"
)


class Bind(NamedTuple):
    path: str
    is_writable: bool


def binds_in(host: Mapping[str, Any]) -> list[Bind]:
    """Those of a `HostConfig` that are not devices, sockets or system files."""
    found = [
        (source, "ro" not in mode.split(","))
        for source, _, mode in _short_forms(host)
        if source.startswith("/")
    ]
    found += [
        (str(mount.get("Source")), not mount.get("ReadOnly"))
        for mount in host.get("Mounts") or ()
        if mount.get("Type") == "bind"
    ]
    binds = (Bind("/" + posixpath.normpath(path).lstrip("/"), writes) for path, writes in found)
    return [bind for bind in binds if not _SYSTEM.fullmatch(bind.path)]


def written_paths(host: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(sorted({bind.path for bind in binds_in(host) if bind.is_writable}))


def new_anonymous(body: Mapping[str, Any], of_image: Iterable[str] = ()) -> list[str]:
    """The places in the container for which a create makes a volume with no name."""
    host = body.get("HostConfig") or {}
    wanted, covered = {*(body.get("Volumes") or ()), *of_image}, set(host.get("Tmpfs") or ())
    for source, target, _ in _short_forms(host):
        (covered if source else wanted).add(target)
    for mount in host.get("Mounts") or ():
        is_anonymous = mount.get("Type") == "volume" and not mount.get("Source")
        (wanted if is_anonymous else covered).add(str(mount.get("Target")))
    return sorted(set(map(posixpath.normpath, wanted)) - set(map(posixpath.normpath, covered)))


def _short_forms(host: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Source, target and mode. A lone path is a target."""
    for text in host.get("Binds") or ():
        source, colon, rest = text.partition(":")
        target, _, mode = rest.partition(":")
        yield (source, target, mode) if colon else ("", source, "")
