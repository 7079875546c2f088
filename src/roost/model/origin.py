"""Where a piece of input came from, and the messages that point back there."""

from collections.abc import Callable
from typing import Self

from msgspec import Struct


class Origin:
    """A rule as its author wrote it, with the file and line.

    All origins compare equal, so that two rules which mean the same are the same rule wherever
    they were written. `line` may be a function, since finding a line in JSON is slow.
    """

    __slots__ = ("_line", "file", "text")

    def __init__(
        self, text: str, file: str | None = None, line: int | Callable[[], int | None] | None = None
    ) -> None:
        self.text = text
        self.file = file
        self._line = line

    @property
    def line(self) -> int | None:
        if callable(self._line):
            self._line = self._line()
        return self._line

    @property
    def place(self) -> str:
        """`FILE:LINE`, or as much of it as is known."""
        if self.file is None:
            return ""
        return self.file if self.line is None else f"{self.file}:{self.line}"

    def saying(self, text: str) -> "Origin":
        """The same place, with other words."""
        return Origin(text, self.file, self._line)

    @classmethod
    def at(cls, place: "Origin", text: str) -> Self:
        """A subclass marks the rules that roost adds, since their words may change."""
        return cls(text, place.file, place._line)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return f"Origin({self.text!r}, {self.file!r}, {self.line!r})"


class RequestOrigin(Origin):
    """The line that gives most of a request. With x there, the whole is `max(floor, rest + x)`."""

    __slots__ = ("floor", "noun", "rest")

    def __init__(self, place: Origin, noun: str, rest: int, floor: int) -> None:
        super().__init__(place.text, place.file, place._line)
        self.noun, self.rest, self.floor = noun, rest, floor


NOWHERE = Origin("")


class RuleReason(Struct, frozen=True):
    """A rule, and why it matters here. `replicas` is how many replicas that concerns."""

    origin: Origin
    why: str
    replicas: int | None = None
    code: str | None = None
    """For a warning that `check` reports as a finding, its code."""
    workload: str | None = None
    """Whose warning it is, where the reader says; "" for one about a whole file."""
    is_fatal: bool = False
    """Whether the orchestrator would refuse the file, which only `check` reads on from."""
    nodes: tuple[str, ...] = ()
    """For a rule that is broken or unmet, the nodes of the replicas that miss it."""


class InputError(ValueError):
    """Bad input. The message starts with `FILE:LINE:` and says what is wrong."""

    def __init__(self, origin: Origin, problem: str) -> None:
        super().__init__(f"{origin.place}: {problem}" if origin.place else problem)
        self.origin = origin
        self.problem = problem
