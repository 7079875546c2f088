"""How long each node has been up and open, so that work never moves to one that flaps."""

from roost.backends.swarm.view import View
from roost.formats.docker_json import SwarmNode
from roost.formats.node_labels import HELD_LABEL


class Settling:
    """Times are monotonic. What happened before the first look is unknown, so it doesn't count."""

    def __init__(self, settle: float) -> None:
        self._settle = settle
        self._since: dict[str, float] = {}

    def note(self, view: View, now: float) -> None:
        self._since = {
            node.id: self._since.get(node.id, now) for node in view.nodes.values() if _is_open(node)
        }

    def upset(self, node_id: str) -> None:
        """The node was away, if only between two looks."""
        self._since.pop(node_id, None)

    def forget(self) -> None:
        self._since = {}

    def is_steady_since(self, node_id: str, moment: float) -> bool:
        return self._since.get(node_id, float("inf")) <= moment

    def unsettled(self, view: View, now: float) -> frozenset[str]:
        """By name."""
        return frozenset(
            name
            for name, node_id in view.node_ids.items()
            if not self.is_steady_since(node_id, now - self._settle)
        )

    def settling(self, view: View, now: float) -> list[str]:
        """The names of those that are up and open, and need only stay so."""
        recent = (node for node, since in self._since.items() if since > now - self._settle)
        return sorted(map(view.node_name, recent))

    def seconds_to_next(self, now: float) -> float:
        """Until one more node has settled."""
        left = (since + self._settle - now for since in self._since.values())
        return min((each for each in left if each > 0), default=float("inf"))


def _is_open(node: SwarmNode) -> bool:
    is_active = node.spec.availability == "active" or HELD_LABEL in (node.spec.labels or ())
    return is_active and node.status.state == "ready"
