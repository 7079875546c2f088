"""A gateway's account of its engines, their containers and their data."""

import hashlib

import msgspec
from msgspec import Struct

from roost.formats.docker_json.container_facts import ContainerFacts
from roost.model import NodeState, TaintEffect, Value


class FleetEngine(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    attributes: dict[str, Value] = {}
    capacity: dict[str, int] = {}
    taints: tuple[tuple[str, str, TaintEffect], ...] = ()
    state: NodeState = NodeState.READY
    is_down: bool = False
    volumes: tuple[str, ...] | None = None
    """Its named local volumes, if they are known."""


class FleetContainer(Struct, frozen=True, omit_defaults=True):
    engine: str
    facts: ContainerFacts
    has_bind: bool = False
    """One that it writes data to."""
    has_anonymous_volume: bool = False


class FleetSnapshot(Struct, frozen=True, kw_only=True):
    """A stored format."""

    schema: str
    taken: str = ""
    withheld: list[str] = []
    """The labels that were left out, by the keys that rules would test."""
    engines: list[FleetEngine]
    containers: list[FleetContainer]
    homes: list[tuple[str, str, str]] | None = None
    """The `digest`s of a path or volume and of who had it, and the engine where that last was."""

    @property
    def tells_of_data(self) -> bool:
        """Those of release 0.1.0 don't."""
        return self.homes is not None or any(each.volumes is not None for each in self.engines)

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


def digest(source: str) -> str:
    """As a ledger stores it, since a path may be longer than an index takes."""
    return hashlib.sha256(source.encode(errors="surrogateescape")).hexdigest()[:32]
