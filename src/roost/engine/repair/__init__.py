"""Improves a constructed plan: swaps first, then an exact solver on parts of it, or on all."""

from roost.engine.repair.search import Repaired, is_worth_tidying, repair

__all__ = ["Repaired", "is_worth_tidying", "repair"]
