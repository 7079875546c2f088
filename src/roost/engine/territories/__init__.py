"""Lists of allowed nodes, within which an orchestrator that knows no rules can't break one.

The orchestrator is trusted with two things: to start a workload only on its list, and to keep to
`limits_per_node`. Taking a node off a list stops the replicas there, though not at once.
"""

from roost.engine.territories.granting import (
    Territories,
    entangled,
    limits_per_node,
    territories,
    tied,
)

__all__ = ["Territories", "entangled", "limits_per_node", "territories", "tied"]
