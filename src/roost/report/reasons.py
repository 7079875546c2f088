"""Rules, warnings and lists of names, as every table shows them."""

import re
from collections.abc import Mapping, Sequence

from roost.model import Origin, RuleReason
from roost.model.wording import count_of
from roost.report.page import Page, Style, width_of

MOST_WARNINGS = 20
MOST_NOTES = 5
MOST_RULE_CHARACTERS = 300


def write_rule(page: Page, origin: Origin, indent: int) -> None:
    """The rule as it was written and its place, on one line if they fit."""
    shown = page.limit(len(origin.text), MOST_RULE_CHARACTERS)
    text = page.clean(origin.text[:shown]) + ("..." if shown < len(origin.text) else "")
    place = f"({page.clean(origin.place)})" if origin.place else ""
    if text and indent + width_of(text) + 2 + width_of(place) <= page.width:
        page.line(f"{' ' * indent}{text}  {page.paint(place, Style.FAINT) if place else ''}")
        return
    if text:
        page.say(text, indent)
    if place:
        page.line(" " * indent + page.paint(place, Style.FAINT))


def write_reason(page: Page, reason: RuleReason, indent: int) -> None:
    write_rule(page, reason.origin, indent)
    if reason.why:
        page.say(reason.why, indent + 2)


def name_list(page: Page, names: Sequence[str], most: int) -> str:
    shown = page.limit(len(names), most)
    rest = f" and {len(names) - shown:,} more" if shown < len(names) else ""
    return ", ".join(names[:shown]) + rest


def counted_names(counts: Mapping[str, int]) -> list[str]:
    """The fullest first, and then by name, whatever order the cluster lists its nodes in."""
    ranked = sorted(counts.items(), key=lambda each: (-each[1], _with_numbers_padded(each[0])))
    return [name if count == 1 else f"{name} x{count:,}" for name, count in ranked]


def _with_numbers_padded(name: str) -> str:
    """So that rack-2 sorts before rack-10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(12), name)


def write_notes(page: Page, notes: Sequence[str]) -> None:
    page.gap()
    shown = page.limit(len(notes), MOST_NOTES)
    for note in notes[:shown]:
        page.say(f"Note: {note}", style=Style.FAINT, hang=2)
    if shown < len(notes):
        page.say(f"... and {count_of(len(notes) - shown, 'more note')}", style=Style.FAINT)


def write_warnings(page: Page, warnings: Sequence[RuleReason]) -> None:
    """One unwrapped line each, in the form that editors and CI logs turn into links."""
    shown = page.limit(len(warnings), MOST_WARNINGS)
    label = page.paint("warning:", Style.DOUBTFUL)
    for warning in warnings[:shown]:
        origin = warning.origin
        place = f"{page.clean(origin.place)}: " if origin.place else ""
        rule = f"`{origin.text}`: " if origin.text and origin.text not in warning.why else ""
        page.line(f"{place}{label} {page.clean(rule + warning.why)}")
    if shown < len(warnings):
        way = "--all" if page.has_flags else "`warnings`"
        page.line(f"... and {count_of(len(warnings) - shown, 'more warning')}; {way} shows them.")
