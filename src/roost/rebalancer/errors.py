"""How a rebalancing ends early."""


class Stopped(Exception):
    """A move was not made, or did not end as planned. The message says why, with no full stop."""
