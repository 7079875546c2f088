"""Matches a regex with no backtracking, for installs that lack RE2. The meaning is RE2's.

A set of positions in the text is the bits of an integer: bit i is the place before character i.
Each part of the pattern is a step from the positions where it may start to those where it may end.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, TypeAlias

MAX_STEPS = 1000
MAX_DEPTH = 32
_LOOP_FACTOR = 20  # A repeated group may go round once for each character.

_WORD = re.compile(r"\w", re.ASCII)
_ONE_CHARACTER = (_parser.LITERAL, _parser.NOT_LITERAL, _parser.ANY, _parser.IN)
# Python's parser would misread or refuse these: `[[:alpha:]]`, `a{,2}`, `\pL`, `(?<name>` and more.
_ONLY_RE2_READS = re.compile(
    r"\[:\^?[a-z]+:\]|\{,[0-9]*\}|\\[pPQCz]|\\x\{|\(\?<\w|\(\?[ims-]*U|[^)]\(\?[ims-]+\)"
)
_ESCAPED_MARK = re.compile(r"\\\W")

_Step: TypeAlias = Callable[["_Text", int], int]


class NeedsRe2(Exception):
    """The pattern is too large for this matcher, or has a form that it doesn't read."""


def compile_matcher(pattern: str) -> Callable[[str], bool]:
    """Raises `NeedsRe2`, or `ValueError` for a bad pattern."""
    if _ONLY_RE2_READS.search(_ESCAPED_MARK.sub("x", pattern)):
        raise NeedsRe2("it has a form that only RE2 reads")
    try:
        with warnings.catch_warnings(action="ignore"):  # Of what `[[` may mean one day.
            tree = _parser.parse(pattern)
    except RecursionError:
        raise NeedsRe2(f"its groups nest more than {MAX_DEPTH} deep") from None
    except (re.error, OverflowError) as error:
        raise ValueError(str(error)) from None
    whole = _Compiler().sequence(tree, tree.state.flags, 0)

    def search(characters: str) -> bool:
        text = _Text(characters)
        return whole(text, text.everywhere) != 0

    return search


class _Text:
    def __init__(self, characters: str) -> None:
        self.end = 1 << len(characters)
        self.everywhere = 2 * self.end - 1
        self.reached: dict[_Step, int] = {}
        """Where each loop has been. To go round again from there would find nothing new."""
        self._before_class: dict[re.Pattern[str], int] = {}
        self._before: dict[str, int] = {}
        for index, character in enumerate(characters):
            self._before[character] = self._before.get(character, 0) | 1 << index

    def before(self, character: str) -> int:
        return self._before.get(character, 0)

    def before_any(self, wanted: re.Pattern[str]) -> int:
        if wanted not in self._before_class:
            found = wanted.findall("".join(self._before))
            self._before_class[wanted] = sum(map(self.before, found))
        return self._before_class[wanted]


class _Compiler:
    """Writes counted repeats out, and stops as soon as that has made too many steps."""

    def __init__(self) -> None:
        self._cost = 0
        self._price = 1
        self._classes: dict[tuple[str, int], re.Pattern[str]] = {}

    def sequence(self, items: Any, flags: int, depth: int) -> _Step:
        if depth > MAX_DEPTH:
            raise NeedsRe2(f"its groups nest more than {MAX_DEPTH} deep")
        steps = [step for kind, value in items for step in self._steps(kind, value, flags, depth)]

        def in_turn(text: _Text, positions: int) -> int:
            for step in steps:
                if not (positions := step(text, positions)):
                    break
            return positions

        if not steps:
            self._pay(self._price)
        return steps[0] if len(steps) == 1 else in_turn

    def _pay(self, steps: int) -> None:
        self._cost += steps
        if self._cost > MAX_STEPS:
            raise NeedsRe2(f"it takes more than {MAX_STEPS:,} steps")

    def _steps(self, kind: Any, value: Any, flags: int, depth: int) -> Iterator[_Step]:
        if kind is _parser.SUBPATTERN:
            _, flags_on, flags_off, items = value
            yield self.sequence(items, (flags | flags_on) & ~flags_off, depth + 1)
        elif kind is _parser.MAX_REPEAT or kind is _parser.MIN_REPEAT:
            least, most, items = value
            if not most:
                self.sequence(items, flags, depth + 1)  # Only to refuse what is bad in it.
            yield from (self.sequence(items, flags, depth + 1) for _ in range(least))
            if most == _parser.MAXREPEAT:
                yield self._any_number(items, flags, depth + 1)
            else:
                for _ in range(most - least):
                    yield _optional(self.sequence(items, flags, depth + 1))
        else:
            self._pay(self._price)
            yield self._step(kind, value, flags, depth)

    def _step(self, kind: Any, value: Any, flags: int, depth: int) -> _Step:
        if kind is _parser.LITERAL and not flags & re.IGNORECASE:
            character = chr(value)
            return lambda text, positions: (positions & text.before(character)) << 1
        if kind in _ONE_CHARACTER:
            wanted = self._class(kind, value, flags)
            return lambda text, positions: (positions & text.before_any(wanted)) << 1
        if kind is _parser.AT:
            return lambda text, positions: positions & _anchors(text, value, flags)
        if kind is _parser.BRANCH:
            return _either([self.sequence(items, flags, depth + 1) for items in value[1]])
        raise ValueError("look-arounds, back-references and atomic groups are not supported")

    def _any_number(self, items: Any, flags: int, depth: int) -> _Step:
        self._pay(self._price)
        if len(items) == 1 and items[0][0] in _ONE_CHARACTER:
            return _run_of(self._class(items[0][0], items[0][1], flags))
        outer_price, self._price = self._price, _LOOP_FACTOR
        body = self.sequence(items, flags, depth)
        self._price = outer_price
        return _loop(body)

    def _class(self, kind: Any, value: Any, flags: int) -> re.Pattern[str]:
        """A pattern of one character, with which `re` can't backtrack."""
        key = f"{kind} {value}", flags
        if key not in self._classes:
            state, members = _parser.State(), value if kind is _parser.IN else ()
            spans = [span for form, span in members if form is _parser.RANGE]
            # To compile a range, `re` visits each of its first 65,536 characters.
            self._pay(sum(min(last - first, 1 << 16) for first, last in spans) >> 8)
            is_ascii = any(form is _parser.CATEGORY for form, _ in members)
            letters = [code for form, code in members if form is _parser.LITERAL]
            highest = max([*letters, *(last for _, last in spans)], default=0)
            if is_ascii and flags & re.IGNORECASE and highest > 127:
                raise NeedsRe2("it ignores case in a class with both an escape and an accent")
            state.flags = flags & (re.IGNORECASE | re.DOTALL) | (re.A if is_ascii else re.U)
            self._classes[key] = _compiler.compile(_parser.SubPattern(state, [(kind, value)]))
        return self._classes[key]


def _optional(step: _Step) -> _Step:
    return lambda text, positions: positions | step(text, positions)


def _either(choices: list[_Step]) -> _Step:
    def either(text: _Text, positions: int) -> int:
        ends = 0
        for choice in choices:
            ends |= choice(text, positions)
        return ends

    return either


def _run_of(wanted: re.Pattern[str]) -> _Step:
    def run(text: _Text, positions: int) -> int:
        runs = text.before_any(wanted)
        # The carry of an addition travels from each start to the end of its run.
        return (((positions & runs) + runs) ^ runs) | positions

    return run


def _loop(body: _Step) -> _Step:
    def loop(text: _Text, positions: int) -> int:
        reached = earlier = text.reached.get(body, 0)
        while positions := positions & ~reached:
            reached |= positions
            positions = body(text, positions)
        text.reached[body] = reached
        return reached & ~earlier

    return loop


def _anchors(text: _Text, kind: Any, flags: int) -> int:
    if kind is _parser.AT_BOUNDARY or kind is _parser.AT_NON_BOUNDARY:
        words = text.before_any(_WORD)
        edges = words ^ words << 1
        return edges if kind is _parser.AT_BOUNDARY else ~edges
    by_line = flags & re.MULTILINE and kind in (_parser.AT_BEGINNING, _parser.AT_END)
    breaks = text.before("\n") if by_line else 0
    is_start = kind in (_parser.AT_BEGINNING, _parser.AT_BEGINNING_STRING)
    return 1 | breaks << 1 if is_start else text.end | breaks
