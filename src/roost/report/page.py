"""Lines of text for a terminal: wrapped, optionally coloured, and safe whatever a name holds."""

import unicodedata
from collections.abc import Sequence
from enum import Enum

from roost.model.wording import printable


class Style(Enum):
    PLAIN = ""
    BOLD = "1"
    FAINT = "2"
    BAD = "1;31"
    GOOD = "1;32"
    DOUBTFUL = "1;33"


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF")
        for each in text
    )


def wrap(words: Sequence[str], width: int) -> list[str]:
    """Never splits a word, so that names and paths can be searched for and copied."""
    lines: list[str] = []
    used = 0
    for word in words:
        needed = width_of(word)
        if lines and used + 1 + needed <= width:
            lines[-1] += " " + word
            used += 1 + needed
        else:
            lines.append(word)
            used = needed
    return lines


def timed_out_in_words(gain: str, limit: str = "--time-limit") -> str:
    return f"The search ran out of time; a higher {limit} may find {gain}."


class Page:
    """With `complete`, nothing is summarised. Without `has_flags`, the reader is in Python."""

    def __init__(
        self,
        width: int = 80,
        *,
        colour: bool = False,
        encoding: str = "utf-8",
        complete: bool = False,
        has_flags: bool = True,
    ) -> None:
        self.width = width
        self.colour = colour
        self.encoding = encoding
        self.complete = complete
        self.has_flags = has_flags
        self.shortened = False
        self._lines: list[str] = []

    def clean(self, text: str) -> str:
        return printable(text).encode(self.encoding, "backslashreplace").decode(self.encoding)

    def paint(self, text: str, style: Style) -> str:
        return f"\x1b[{style.value}m{text}\x1b[0m" if self.colour and style.value else text

    def limit(self, count: int, most: int) -> int:
        """How many of `count` things to show. Hiding only one would save nothing."""
        if self.complete or count <= most + 1:
            return count
        self.shortened = True
        return most

    def line(self, cleaned: str) -> None:
        self._lines.append(cleaned.rstrip())

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def say(self, text: str, indent: int = 0, style: Style = Style.PLAIN, hang: int = 0) -> None:
        """A paragraph, whose later lines are indented by `hang` more."""
        lines = wrap(self.clean(text).split(" "), self.width - indent - hang)
        for number, line in enumerate(lines):
            self.line(" " * (indent + (hang if number else 0)) + self.paint(line, style))

    def heading(self, text: str, style: Style = Style.BOLD) -> None:
        self.gap()
        self.say(text, style=style)

    def say_if_shortened(self) -> None:
        if self.shortened:
            way = "Add --all, or -o json," if self.has_flags else "Call to_dict()"
            self.say(f"This is a summary. {way} for everything.", style=Style.FAINT)

    def timed_out(self, gain: str) -> str:
        limit = "--time-limit" if self.has_flags else "time_limit"
        return timed_out_in_words(gain, limit)

    def take(self) -> str:
        """The text so far, after which the page is empty."""
        text = "".join(line + "\n" for line in self._lines)
        self._lines.clear()
        return text
