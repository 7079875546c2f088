"""Why a write to the Swarm was not made."""

from roost.clients.docker import DockerError, Unreachable


class Outdated(Exception):
    """The Swarm has changed since the decision was made. Read again, and decide again."""


class Unsafe(Exception):
    """The write would cost a running task, or worse. The message says why."""


class Inexact(Exception):
    """Swarm did not do as it was steered to."""


class LeaseLost(Exception):
    """Another roost may be acting now, so this one must not."""


TROUBLES = (DockerError, Unreachable, Inexact, LeaseLost, Outdated, Unsafe)
"""All that a step may end in without a fault of roost's."""
