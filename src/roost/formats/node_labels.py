"""The labels that roost keeps on a Swarm's nodes, and the constraints that test them."""

import re

from roost.model import keys

YES = "yes"
SPARE = "spare"  # For a label of data: the replica that had it there was scaled away.
ALLOW_PREFIX = "roost.allow."  # And a service's name: its fence lets it run here.
DENY_PREFIX = "roost.deny."  # And a service's name: for now, no new task of it may start here.
DATA_PREFIX = "roost.data."  # And `SERVICE.VOLUME`: this node has that service's data.
COPIES_PREFIX = "roost.copies."  # And a service's name: on how many nodes it last used its data.
NUDGE_PREFIX = "roost.node."  # And the node's own ID: sets it apart, for a spread preference.
HELD_LABEL = "roost.held"  # roost paused this node to steer the service named, and owes `active`.
DRAIN_LABEL = "roost.drain"  # How far a rolling drain has come with this node.

_TEST = re.compile(r"\s*node\.labels\.(roost\.\S+?)\s*([=!]=)\s*yes\s*")


def allow_label(service_name: str) -> str:
    return ALLOW_PREFIX + service_name


def deny_label(service_name: str) -> str:
    return DENY_PREFIX + service_name


def data_label(service_name: str, volume: str) -> str:
    """A service's name has no dot. A volume's may be a template, which a label's name can't."""
    return f"{DATA_PREFIX}{service_name}.{re.sub(r'[^A-Za-z0-9_.-]+', '_', volume)}"


def allow_constraint(service_name: str) -> str:
    return f"{keys.NODE_LABEL}{allow_label(service_name)} == {YES}"


def deny_constraint(service_name: str) -> str:
    return f"{keys.NODE_LABEL}{deny_label(service_name)} != {YES}"


def data_constraint(service_name: str, volume: str) -> str:
    return f"{keys.NODE_LABEL}{data_label(service_name, volume)} == {YES}"


def is_allow_constraint(text: str) -> bool:
    return _tests(text, ALLOW_PREFIX, "==")


def is_deny_constraint(text: str) -> bool:
    return _tests(text, DENY_PREFIX, "!=")


def is_data_constraint(text: str) -> bool:
    return _tests(text, DATA_PREFIX, "==")


def is_fence_constraint(text: str) -> bool:
    """Whether it follows labels that roost keeps. Whoever wrote it, it is no rule of its own."""
    return is_allow_constraint(text) or is_deny_constraint(text) or is_data_constraint(text)


def _tests(text: str, prefix: str, operator: str) -> bool:
    found = _TEST.fullmatch(text)
    return found is not None and found[1].startswith(prefix) and found[2] == operator
