"""Where the Swarm package finds the hard taints."""

from roost.model.node import HARD_EFFECTS, untolerated

__all__ = ["HARD_EFFECTS", "untolerated"]
