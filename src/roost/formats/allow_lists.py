"""The node label, and the constraint on it, by which a fence keeps a service to some nodes."""

import re

ALLOW_PREFIX = "roost.allow."  # And a service's name: its fence lets it run here.

_ALLOW_CONSTRAINT = re.compile(rf"\s*node\.labels\.{re.escape(ALLOW_PREFIX)}\S+\s*==\s*yes\s*")


def allow_label(service_name: str) -> str:
    return ALLOW_PREFIX + service_name


def allow_constraint(service_name: str) -> str:
    return f"node.labels.{allow_label(service_name)} == yes"


def is_allow_constraint(text: str) -> bool:
    return _ALLOW_CONSTRAINT.fullmatch(text) is not None
