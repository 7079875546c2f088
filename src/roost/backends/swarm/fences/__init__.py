"""Makes hard rules fail safe: with no controller, Swarm may leave a task pending but keeps them.

Look, `plan_fences`, `apply_fences`, and again until the plan is false.
"""

from roost.backends.swarm.fences.planning import plan_fences as plan_fences
from roost.backends.swarm.fences.survey import (
    carriers_in as carriers_in,
    constraints_of as constraints_of,
    has_allow_constraint as has_allow_constraint,
    is_open as is_open,
    managed as managed,
)
from roost.backends.swarm.fences.writes import Fencing as Fencing, apply_fences as apply_fences
