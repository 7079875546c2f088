"""One round of writes to nodes' labels and services' fences."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from roost.backends.swarm.errors import Outdated
from roost.backends.swarm.fences.constraints import Fence
from roost.backends.swarm.view import View
from roost.backends.swarm.writer import Writer
from roost.formats.docker_json.overlays import FENCE_LABEL, Spec, with_overlay, without_overlay
from roost.formats.node_labels import ALLOW_PREFIX, DATA_PREFIX, DENY_PREFIX

Event = tuple[str, dict[str, Any]]
RECALL = "calling back tasks that a stock deploy let stray"
_WORDS = {
    ALLOW_PREFIX: ("allow", "revoke"),
    DATA_PREFIX: ("data", "no_data"),
    DENY_PREFIX: ("deny", "reopen"),
}


class NodeWrite(Struct, frozen=True):
    node: str
    labels: Mapping[str, str | None]
    """`None` removes one."""
    why: str
    evicting: tuple[str, ...] = ()
    """IDs of the services whose tasks there are meant to stop."""

    def describe(self) -> Event:
        lists = defaultdict(list)
        for prefix, (added, removed) in _WORDS.items():
            for label, value in sorted(self.labels.items()):
                if label.startswith(prefix):
                    lists[added if value else removed].append(label.removeprefix(prefix))
        fields = {word: ",".join(names) for word, names in lists.items()}
        return "label", {"node": self.node, **fields, "why": self.why}


class FenceWrite(Struct, frozen=True):
    workload: str
    service: str
    fence: Fence | None
    strays: tuple[str, ...] = ()
    """Nodes that it is to be taken off."""
    is_urgent: bool = False
    """Whether it is made even in the middle of a user's rollout."""
    stops_first: bool = False
    """Whether the strays are all that runs, and must not serve until they are replaced."""

    def edited(self, spec: Spec) -> Spec:
        if self.fence is None:
            return without_overlay(spec, FENCE_LABEL)
        constraints, fields = self.fence.constraints, self.fence.fields
        updating = spec.get("UpdateConfig") or {}
        changes = {}
        if self.is_urgent and updating.get("FailureAction") == "rollback":
            # After this write Swarm would go back only to the spec before it, so roost rolls back.
            changes["FailureAction"] = "pause"
        if self.strays and updating.get("Order") == "start-first":
            # A stray that is evicted during its own update is replaced twice. Only a later write
            # makes Swarm drop one of the two, and taking this field off is that write.
            changes["Order"] = "stop-first" if self.stops_first else "start-first"
        if changes:
            fields = {**fields, "UpdateConfig": updating | changes}
        why = RECALL if self.strays else ""
        return with_overlay(spec, FENCE_LABEL, constraints=constraints, fields=fields, why=why)

    def describe(self) -> Event:
        if self.fence is None:
            return "unfence", {"service": self.service, "why": "no hard rule needs its fence"}
        parts = [*self.fence.constraints, *(f"{k}={v}" for k, v in self.fence.fields.items())]
        fields = {"service": self.service, "fence": "; ".join(parts)}
        if self.strays:
            why = "a stock deploy let it start against its hard rules, or away from its data"
            return "recall", {**fields, "from": ",".join(self.strays), "why": why}
        return "fence", {**fields, "why": "so that Swarm keeps its hard rules by itself"}


class Fencing(Struct, frozen=True):
    """False when there is nothing to write."""

    nodes: tuple[NodeWrite, ...] = ()
    services: tuple[FenceWrite, ...] = ()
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
        if not await writer.change_service(
            service.id,
            write.edited,
            version=service.version.index,
            during_update=write.is_urgent,
        ):
            continue
        event, fields = write.describe()
        writer.report(event, **fields)
        if not write.is_urgent:
            # Swarm replaces pending tasks by an update, and that must not be written into.
            with suppress(Outdated):
                await writer.disarm_rollback(service.id)
