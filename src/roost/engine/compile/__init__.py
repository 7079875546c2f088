"""Step 1: the problem as arrays and indexes, with counts of where every replica is."""
