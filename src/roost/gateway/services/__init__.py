"""A Swarm's services: those with rules are deployed as `roost deploy` would."""

from roost.gateway.services.desk import Desk
from roost.gateway.services.writes import ServiceWrite

__all__ = ["Desk", "ServiceWrite"]
