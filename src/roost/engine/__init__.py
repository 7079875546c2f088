"""Pure functions from a problem to a plan, an explanation or moves."""

from roost.engine.cures import cure, time_to_cure
from roost.engine.explanations import explain
from roost.engine.planning import plan
from roost.engine.rebalancing import rebalance

__all__ = ["cure", "explain", "plan", "rebalance", "time_to_cure"]
