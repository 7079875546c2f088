"""What a deployment needs to know of its services, whether from files or from Docker's API."""

from collections.abc import Collection
from typing import Protocol

from msgspec import Struct

from roost.backends.swarm.fences.constraints import Fence
from roost.backends.swarm.steering import Steering
from roost.formats.docker_json.overlays import FENCE_LABEL, Spec, with_overlay
from roost.formats.reading import Reading


class Deployable(Protocol):
    """Services of one stack, by their names within it."""

    @property
    def name(self) -> str:
        """The stack's, which is "" for a service in none."""

    @property
    def services(self) -> Collection[str]: ...

    @property
    def reading(self) -> Reading: ...

    @property
    def carriers(self) -> Collection[str]:
        """The services with rules that only roost reads."""

    def key(self, service: str) -> str:
        """The name under which a `View` has it."""

    def docker_name(self, service: str) -> str: ...

    def starts_first(self, service: str) -> bool: ...

    def constraints(self, service: str) -> list[str]: ...

    def limit_per_node(self, service: str) -> int: ...


class Extras(Struct, frozen=True, kw_only=True):
    """What roost writes into one service."""

    replicas: int | None = None
    """What it is to have in the end. The steering may have it start with fewer."""
    fence: Fence | None = None
    steering: Steering | None = None

    def laid_over(self, spec: Spec) -> Spec:
        if self.replicas is not None:
            spec = {**spec, "Mode": {"Replicated": {"Replicas": self.replicas}}}
        if fence := self.fence:
            spec = with_overlay(
                spec, FENCE_LABEL, constraints=fence.constraints, fields=fence.fields
            )
        return self.steering.laid_over(spec) if self.steering else spec


class Declined(Exception):
    """It is certain that no spec was written, so the services are owed nothing."""
