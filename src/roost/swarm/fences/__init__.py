"""Makes hard rules fail safe: with no controller, Swarm may leave a task pending but keeps them.

Look, `plan_fences`, `apply_fences`, and again until the plan is false.
"""

from roost.swarm.fences.planning import plan_fences
from roost.swarm.fences.strays import suits
from roost.swarm.fences.survey import (
    carriers_in,
    constraints_of,
    has_allow_constraint,
    is_open,
    managed,
)
from roost.swarm.fences.writes import Fencing, apply_fences

__all__ = [
    "Fencing",
    "apply_fences",
    "carriers_in",
    "constraints_of",
    "has_allow_constraint",
    "is_open",
    "managed",
    "plan_fences",
    "suits",
]
