"""Pure functions from a problem to a plan or an explanation."""

from roost.engine.explaining import explain
from roost.engine.planning import plan

__all__ = ["explain", "plan"]
