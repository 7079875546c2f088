"""One round of writes to nodes' allow labels and services' fences."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from roost.formats.allow_lists import allow_label
from roost.formats.docker_json.overlays import FENCE_LABEL, Spec, with_overlay, without_overlay
from roost.swarm.errors import Outdated
from roost.swarm.fences.survey import ALLOWED
from roost.swarm.native import Fence
from roost.swarm.view import View
from roost.swarm.writer import Writer

Event = tuple[str, dict[str, Any]]


class NodeWrite(Struct, frozen=True):
    """Services go by Docker's names."""

    node: str
    grants: tuple[str, ...]
    revocations: tuple[str, ...]
    evicting: tuple[str, ...]
    """IDs of the services whose tasks there are meant to stop."""
    why: str

    @property
    def labels(self) -> Mapping[str, str | None]:
        removed = {allow_label(name): None for name in self.revocations}
        return {**removed, **{allow_label(name): ALLOWED for name in self.grants}}

    def describe(self) -> Event:
        lists = {"allow": self.grants, "revoke": self.revocations}
        fields = {key: ",".join(names) for key, names in lists.items() if names}
        return "label", {"node": self.node, **fields, "why": self.why}


class ServiceWrite(Struct, frozen=True):
    workload: str
    service: str
    fence: Fence | None

    def edited(self, spec: Spec) -> Spec:
        if self.fence is None:
            return without_overlay(spec, FENCE_LABEL)
        constraints, fields = self.fence.constraints, self.fence.fields
        return with_overlay(spec, FENCE_LABEL, constraints=constraints, fields=fields)

    def describe(self) -> Event:
        if self.fence is None:
            return "unfence", {"service": self.service, "why": "no hard rule needs its fence"}
        parts = [*self.fence.constraints, *(f"{k}={v}" for k, v in self.fence.fields.items())]
        why = "so that Swarm keeps its hard rules by itself"
        return "fence", {"service": self.service, "fence": "; ".join(parts), "why": why}


class Fencing(Struct, frozen=True):
    """False when there is nothing to write."""

    nodes: tuple[NodeWrite, ...] = ()
    services: tuple[ServiceWrite, ...] = ()
    obstacles: tuple[str, ...] = ()
    """A sentence for each thing that a fence should do and can't."""
    waiting: bool = False
    """Whether a handover needs only time to pass."""
    refused: tuple[tuple[str, str], ...] = ()
    """The incoming pairs that no fence can let in, as things stand."""

    def __bool__(self) -> bool:
        return bool(self.nodes or self.services)

    def describe(self) -> list[Event]:
        """What `apply_fences` would report."""
        return [w.describe() for w in self.nodes] + [w.describe() for w in self.services]


async def apply_fences(writer: Writer, view: View, fencing: Fencing) -> None:
    """Makes one round's writes. Each prefix of them is safe, so it may raise as `Writer` does."""
    for labelling in fencing.nodes:
        node_id = view.node_ids[labelling.node]
        await writer.change_node(view, node_id, labelling.labels, evicting=labelling.evicting)
        event, fields = labelling.describe()
        writer.report(event, **fields)
    for write in fencing.services:
        service = view.services[write.workload]
        if await writer.change_service(service.id, write.edited, version=service.version.index):
            event, fields = write.describe()
            writer.report(event, **fields)
            # Swarm replaces pending tasks by an update, and that must not be written into.
            with suppress(Outdated):
                await writer.disarm_rollback(service.id)
