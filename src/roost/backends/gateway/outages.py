"""Tells an engine that has failed from a gateway that is cut off."""

import time

from roost.backends.gateway.engines import Engine
from roost.backends.gateway.fleet import Fleet

# Pings that are lost at one moment time out within this of each other.
_SECONDS_APART = 8


def seconds_lost(fleet: Fleet, lost: Engine) -> float:
    """For how long the engine has been down while the gateway was in touch with the rest."""
    others = [engine for engine in fleet.engines.values() if engine is not lost]
    # One on the gateway's own machine says nothing of the network.
    witnesses = [each for each in others if _is_remote(each)] if _is_remote(lost) else others
    returns = [each.up_since for each in witnesses or others if each.is_up]
    fallen = [each for each in others if lost.has_fallen and _fell_with(each, lost)]
    still_down = 1 + sum(not each.is_up for each in fallen)
    if lost.is_up or not returns or (still_down > 1 and still_down > len(fleet.engines) / 2):
        return 0
    since = max(lost.down_since, min(returns), *(each.up_since for each in fallen if each.is_up))
    return time.monotonic() - since


def _is_remote(engine: Engine) -> bool:
    return engine.endpoint.address.scheme != "unix"


def _fell_with(engine: Engine, other: Engine) -> bool:
    return engine.has_fallen and abs(engine.down_since - other.down_since) < _SECONDS_APART
