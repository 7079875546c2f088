"""The search for moves that make a placement better."""

from roost.engine.rebalancing.rebalancing import rebalance

__all__ = ["rebalance"]
