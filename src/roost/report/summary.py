"""What a command has to tell, as one value that the table, the page and a notebook all show."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from roost.model import Change, Origin, Problem, RuleReason

Tone = Literal["good", "warn", "bad", ""]


class Names(NamedTuple):
    """A list, of which a terminal shows the first few unless it is asked for all."""

    names: Sequence[str]
    few: int


Words: TypeAlias = str | Sequence[str | Names]


def in_full(words: Words) -> str:
    parts = [words] if isinstance(words, str) else words
    return "".join(each if isinstance(each, str) else ", ".join(each.names) for each in parts)


class WorkloadRow(NamedTuple):
    name: str
    placed: str
    change: str
    status: str
    tone: Tone
    nodes: Mapping[str, int]


class FindingRow(NamedTuple):
    severity: str
    code: str
    workload: str
    origin: Origin
    sentences: Sequence[str]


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
    words: Words = ""
    """What follows its subject."""


class NoticeList(NamedTuple):
    title: str
    tone: Tone
    notices: Sequence[Notice]
    effect: str = "do"
    """What a fix would do."""
    few: int = 8
    """How many a terminal shows, unless it is asked for all."""

    def before_fixes(self, notice: Notice) -> str:
        return f"{'This' if len(notice.fixes) == 1 else 'Any one of these'} would {self.effect}:"


class Summary(Struct, frozen=True, kw_only=True):
    headline: str
    tone: Tone
    remarks: Sequence[Words] = ()
    """Sentences that qualify the headline."""
    cut_short_of: str = ""
    """If the search ran out of time, what more of it may find."""
    workloads: Sequence[WorkloadRow] = ()
    grids: Sequence[Grid] = ()
    steps: Sequence[StepList] = ()
    notices: Sequence[NoticeList] = ()
    findings: Sequence[FindingRow] = ()
    notes: Sequence[str] = ()
    to_explain: str = ""
    """The workload about which `roost explain` has most to add."""


def step_rows(problem: Problem, changes: Sequence[Change]) -> list[StepRow]:
    """Repeats share a row. Each change's `why` gives the words."""
    return [
        StepRow(problem.workloads[c.workload].name, c.source, c.target, c.why, len(list(repeats)))
        for c, repeats in groupby(changes)
    ]
