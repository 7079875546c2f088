"""What every long-running command needs: a log, metrics, health, retries and a clean end."""

from roost.runtime.logs import log as log
from roost.runtime.monitor import CannotListen as CannotListen, Monitor as Monitor
from roost.runtime.signals import (
    cancelled_by_signals as cancelled_by_signals,
    until_signalled as until_signalled,
)
from roost.runtime.timing import (
    Backoff as Backoff,
    Coalesced as Coalesced,
    in_background as in_background,
    time_limit as time_limit,
)
