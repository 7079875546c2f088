"""For replicas left out: the fewest rules that are to blame, and changes that would help."""

from roost.engine.cures.curing import cure, time_to_cure

__all__ = ["cure", "time_to_cure"]
