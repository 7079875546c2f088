"""Networks: an overlay where the engines are one Swarm, and else a copy on each."""

from roost.backends.gateway.networks.finding import (
    DRIVER_LABEL as DRIVER_LABEL,
    PREDEFINED as PREDEFINED,
    FleetNetwork as FleetNetwork,
    catalogue as catalogue,
    look_up as look_up,
    matching as matching,
    shown as shown,
    swarm_mates as swarm_mates,
)
from roost.backends.gateway.networks.making import (
    copy_to as copy_to,
    create as create,
    provide as provide,
)
