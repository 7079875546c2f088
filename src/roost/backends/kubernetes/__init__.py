"""A second scheduler, and moves by eviction."""
