"""Pure functions from a problem to a plan, an explanation or moves."""

from roost.engine.explaining import explain
from roost.engine.planning import plan
from roost.engine.rebalancing import rebalance

__all__ = ["explain", "plan", "rebalance"]
