"""When in the week a CronJob may be running."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from roost.formats.kubernetes.objects import ControllerSpec

_DAY, _WEEK = 24 * 60, 7 * 24 * 60
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_SHORTHANDS = {"@hourly": "0 * * * *", "@weekly": "0 0 * * 0"} | dict.fromkeys(
    ("@daily", "@midnight", "@monthly", "@yearly", "@annually"), "0 0 * * *"
)


def busy_minutes(spec: ControllerSpec) -> int:
    """A bit for each minute of the week, or 0 if it may be running at any time."""
    deadline = spec.job_template and spec.job_template.spec.active_deadline_seconds
    if not deadline or not 0 < deadline < _WEEK * 30:
        return 0
    try:
        minute, hour, date, _, day = _SHORTHANDS.get(spec.schedule, spec.schedule).lower().split()
        days = _values(day if date in ("*", "?") else "*", 6)
        times = [60 * h + m for h in _values(hour, 23) for m in _values(minute, 59)]
        shifts = _offsets(spec.time_zone)
    except (ValueError, OSError, ZoneInfoNotFoundError):
        return 0
    run, busy = (1 << -(-deadline // 60)) - 1, 0
    for start in {(_DAY * d + t - shift) % _WEEK for d in days for t in times for shift in shifts}:
        busy |= run << start
    return (busy | busy >> _WEEK) & ((1 << _WEEK) - 1)


def _values(field: str, most: int) -> set[int]:
    values: set[int] = set()
    for part in field.split(","):
        span, slash, step = part.partition("/")
        words = ["0", str(most)] if span in ("*", "?") else span.split("-")
        ends = [_DAYS.index(word) if word in _DAYS else int(word) for word in words]
        last = most if slash and len(ends) == 1 else min(ends[-1], most)
        values.update(range(ends[0], last + 1, int(step or 1)))
    return values


def _offsets(zone: str) -> set[int]:
    """In winter and in summer."""
    if not zone:
        return {0}
    moments = (datetime(2026, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7))
    return {int(offset.total_seconds()) // 60 if (offset := m.utcoffset()) else 0 for m in moments}
