"""What carries placements out. Each observes, asks the engine, and then acts."""
