"""Improves a plan by swaps, by an exact solver, or by trying every plan of a tiny problem."""

from roost.engine.repair.exhaustive import exhaust
from roost.engine.repair.search import Repaired, is_worth_tidying, repair

__all__ = ["Repaired", "exhaust", "is_worth_tidying", "repair"]
