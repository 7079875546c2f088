"""Cron schedules, checked as the API server checks them."""

import re

from roost.api import checks

_NAMED = re.compile(
    r"@(yearly|annually|monthly|weekly|daily|midnight|hourly|every ([0-9]{1,6}[hms])+)"
)
_PART = re.compile(r"(?:[*?]|([a-z0-9]{1,3})(?:-([a-z0-9]{1,3}))?)(?:/[1-9][0-9]{0,3})?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_FIELDS = (
    ("minute", 0, 59, ()),
    ("hour", 0, 23, ()),
    ("day of the month", 1, 31, ()),
    ("month", 1, 12, _MONTHS),
    ("day of the week", 0, 6, _DAYS),
)


def checked_schedule(value: object) -> str:
    schedule = checks.instance(value, str, "schedule")
    if _NAMED.fullmatch(schedule):
        return schedule
    fields = schedule.lower().split()
    if len(fields) != len(_FIELDS) or not schedule.isascii():
        raise ValueError(f'schedule must be like "0 3 * * *" or "@daily", not {schedule!r}.')
    for field, (what, least, most, names) in zip(fields, _FIELDS, strict=True):
        if not all(_is_within(part, least, most, names) for part in field.split(",")):
            raise ValueError(
                f"In the schedule {schedule!r}, the {what} must be from {least} to {most}, "
                f"or a range, list or step of those, not {field!r}."
            )
    return schedule


def _is_within(part: str, least: int, most: int, names: tuple[str, ...]) -> bool:
    if not (found := _PART.fullmatch(part)):
        return False
    ends = [
        int(end) if end.isdigit() else least + names.index(end) if end in names else -1
        for end in found.groups()
        if end
    ]
    return ends == sorted(ends) and all(least <= end <= most for end in ends)
