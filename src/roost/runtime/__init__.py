"""What every long-running command needs: a log, metrics, health, retries and a clean end."""

from roost.runtime.coalescing import Coalesced
from roost.runtime.logs import log
from roost.runtime.monitor import CannotListen, Monitor
from roost.runtime.signals import cancelled_by_signals, until_signalled
from roost.runtime.threads import in_background
from roost.runtime.waiting import Backoff, time_limit

__all__ = [
    "Backoff",
    "CannotListen",
    "Coalesced",
    "Monitor",
    "cancelled_by_signals",
    "in_background",
    "log",
    "time_limit",
    "until_signalled",
]
