"""A Swarm's services: those with rules are deployed as `roost deploy` would."""

from roost.backends.gateway.services.pending import PendingDeploys
from roost.backends.gateway.services.writes import ServiceWrite

__all__ = ["PendingDeploys", "ServiceWrite"]
