"""Platforms, spelled `linux/arm/v7` however they were given."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError

_SYSTEMS = ("linux", "windows")
_PARTS = ("os", "architecture", "variant")
_GO_NAMES = {
    "x86_64": "amd64",
    "x86-64": "amd64",
    "aarch64": "arm64",
    "i386": "386",
    "i686": "386",
    "armhf": "arm/v7",
    "armel": "arm/v6",
}
_IMPLIED = {"arm64/v8": "arm64", "amd64/v1": "amd64"}


def platform_of(engine: Engine) -> str:
    machine = engine.info.get("Architecture", "")
    arch = "arm" if machine.startswith("armv") else _GO_NAMES.get(machine, machine)
    return f"{engine.info.get('OSType', '')}/{arch}"


def spelled(text: str) -> str:
    """As `--platform` takes it, which may be a system or an architecture alone."""
    parts = [_GO_NAMES.get(part, part) for part in text.lower().split("/") if part]
    if len(parts) == 1 and parts[0] not in _SYSTEMS:
        parts.insert(0, "linux")
    rest = "/".join(parts[1:])
    return "/".join(filter(None, (*parts[:1], _IMPLIED.get(rest, rest))))


def described(fields: Mapping[str, Any]) -> str:
    """From an OCI platform, or an image's own description."""
    return spelled("/".join(str(fields.get(p) or fields.get(p.title()) or "") for p in _PARTS))


def from_json(text: str) -> str:
    try:
        return described(msgspec.json.decode(text, type=dict[str, Any]))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ApiError(400, f"failed to parse platform: {error}") from None


def as_json(platform: str) -> str:
    return msgspec.json.encode(dict(zip(_PARTS, platform.split("/"), strict=False))).decode()


def best_fit(platform: str, offered: Iterable[str]) -> str:
    """Empty if none fits. A part that either leaves out fits anything."""
    parts = platform.split("/")
    fitting = [
        each
        for each in offered
        if all(one == other for one, other in zip(parts, each.split("/"), strict=False))
    ]
    return platform if platform in fitting else next(iter(fitting), "")
