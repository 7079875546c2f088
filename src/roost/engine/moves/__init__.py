"""The search behind `rebalance`."""
