"""What a command has to tell, as one value that the table, the page and a notebook all show."""

from collections.abc import Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec import Struct

from roost.model import Change, Problem, RuleReason

Tone = Literal["good", "warn", "bad", ""]


class StepRow(NamedTuple):
    """Nodes are indexes. With no `source` a replica starts, and with no `target` one stops."""

    workload: str
    source: int | None
    target: int | None
    words: str
    times: int = 1


class StepList(NamedTuple):
    title: str
    column: str
    """The heading over each row's `words`."""
    rows: Sequence[StepRow]


class Grid(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


class Notice(NamedTuple):
    workload: str
    """Empty where it is about a node alone."""
    node: int | None
    reasons: Sequence[RuleReason]
    fixes: Sequence[str] = ()


class NoticeList(NamedTuple):
    title: str
    tone: Tone
    notices: Sequence[Notice]


class Summary(Struct, frozen=True, kw_only=True):
    headline: str
    tone: Tone
    remarks: Sequence[str] = ()
    """Sentences that qualify the headline."""
    notices: Sequence[NoticeList] = ()
    grids: Sequence[Grid] = ()
    steps: Sequence[StepList] = ()


def step_rows(problem: Problem, changes: Sequence[Change]) -> list[StepRow]:
    """Repeats share a row. Each change's `why` gives the words."""
    return [
        StepRow(problem.workloads[c.workload].name, c.source, c.target, c.why, len(list(repeats)))
        for c, repeats in groupby(changes)
    ]
