"""The keys by which a rule names a node's attributes, and what a wrong one may have meant."""

import re
from difflib import get_close_matches

from roost.model import keys

SWARM_KEYS = (
    keys.NODE_ID,
    keys.NODE_HOSTNAME,
    keys.NODE_ROLE,
    keys.NODE_IP,
    keys.NODE_OS,
    keys.NODE_ARCH,
)
ROOST_KEYS = (*SWARM_KEYS, keys.NODE_NAME, keys.NODE_IMAGES, keys.NODE_PLUGINS)

_SHORT_KEYS = {
    "node": keys.NODE_HOSTNAME,
    "name": keys.NODE_HOSTNAME,
    "host": keys.NODE_HOSTNAME,
    "hostname": keys.NODE_HOSTNAME,
    "id": keys.NODE_ID,
    "role": keys.NODE_ROLE,
    "ip": keys.NODE_IP,
    "os": keys.NODE_OS,
    "platform.os": keys.NODE_OS,
    "arch": keys.NODE_ARCH,
    "architecture": keys.NODE_ARCH,
    "platform.arch": keys.NODE_ARCH,
    "platform.architecture": keys.NODE_ARCH,
}
_LABEL_PREFIX = re.compile(r"(?:(\w+)\.)?(?:spec\.)?(?:labels?|lables?)(?:\.(.*))?", re.IGNORECASE)
_REPORTED_ARCH = {
    "amd64": "x86_64",
    "x64": "x86_64",
    "x86-64": "x86_64",
    "arm64": "aarch64",
    "arm": "armv7l",
    "armhf": "armv7l",
    "armv7": "armv7l",
    "armv6": "armv6l",
}


def label_key(written: str) -> str | None:
    """The attribute for `node.labels.NAME` or `engine.labels.NAME`. Only NAME keeps its case."""
    for prefix in (keys.NODE_LABEL, keys.ENGINE_LABEL):
        if len(written) > len(prefix) and written[: len(prefix)].lower() == prefix:
            return prefix + written[len(prefix) :]
    return None


def node_key(written: str, built_in: tuple[str, ...] = ROOST_KEYS) -> str | None:
    return written.lower() if written.lower() in built_in else label_key(written)


def guess_key(written: str) -> str:
    """The key that was most likely meant by one that nodes don't have."""
    lower = written.lower()
    if short := _SHORT_KEYS.get(lower.removeprefix("node.")):
        return short
    if label := _LABEL_PREFIX.fullmatch(written):
        prefix = keys.ENGINE_LABEL if lower.startswith("engine") else keys.NODE_LABEL
        return prefix + (label[2] or "NAME")
    if close := get_close_matches(lower, SWARM_KEYS, n=1, cutoff=0.85):
        return close[0]
    parts = written.split(".", 2)
    misspelt = ".".join(parts[:2]).lower() + "."
    prefixes = get_close_matches(misspelt, (keys.NODE_LABEL, keys.ENGINE_LABEL), n=1, cutoff=0.8)
    if prefixes and len(parts) == 3:
        return prefixes[0] + parts[2]
    for prefix in (keys.NODE_LABEL, keys.ENGINE_LABEL):
        owner = prefix.removesuffix("labels.")
        if lower.startswith(owner):
            return prefix + written[len(owner) :]
    return keys.NODE_LABEL + written


def unknown_key(written: str) -> str:
    return f"nodes have no attribute `{written}`. Did you mean `{guess_key(written)}`?"


def impossible_value(key: str, value: str) -> str | None:
    """Why no node can have this value, if that is known without seeing the nodes."""
    lower = value.lower()
    if key == keys.NODE_ARCH and lower in _REPORTED_ARCH:
        return (
            f"no node has the architecture `{value}`, since nodes spell it as `uname -m` does."
            f" Did you mean `{_REPORTED_ARCH[lower]}`?"
        )
    if key == keys.NODE_ROLE and lower not in ("manager", "worker"):
        meant = "manager" if lower.startswith(("m", "lead", "control")) else "worker"
        return f"no node has the role `{value}`. Did you mean `{meant}`?"
    return None


def is_network(value: str) -> bool:
    """Whether this is an IP address, or a network in CIDR form, with no `%zone`."""
    import ipaddress

    _, slash, length = value.partition("/")
    try:
        ipaddress.ip_network(value, strict=False)
    except ValueError:
        return False
    return "%" not in value and (not slash or length.isdigit())
