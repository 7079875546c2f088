"""Networks: an overlay where the engines are one Swarm, and else a copy on each."""

from roost.gateway.networks.finding import (
    DRIVER_LABEL,
    PREDEFINED,
    Network,
    catalogue,
    look_up,
    matching,
    shown,
    swarm_mates,
)
from roost.gateway.networks.making import copy_to, create, provide

__all__ = [
    "DRIVER_LABEL",
    "PREDEFINED",
    "Network",
    "catalogue",
    "copy_to",
    "create",
    "look_up",
    "matching",
    "provide",
    "shown",
    "swarm_mates",
]
