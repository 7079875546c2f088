"""Where in the input an object, or a part of one, is."""

from collections.abc import Collection

from msgspec import Struct

from roost.formats.documents import Document, Path
from roost.formats.suggest import closest
from roost.model import InputError, Origin, RuleReason
from roost.model.wording import some_of


class _Line(Struct, frozen=True, gc=False):
    """Finds a line when asked. Every rule holds one, so it is kept lighter than a closure."""

    document: Document
    path: Path
    steps: Path

    def __call__(self) -> int | None:
        return self.document.line(self.path + self.steps)


class Place(Struct, frozen=True, gc=False):
    """A path in a document. An object that came from an API server has no document."""

    document: Document | None = None
    path: Path = ()

    def at(self, *steps: str | int) -> "Place":
        return Place(self.document, self.path + steps)

    def origin(self, text: str, *steps: str | int) -> Origin:
        if self.document is None:
            return Origin(text)
        return Origin(text, self.document.file, _Line(self.document, self.path, steps))

    def error(self, problem: str, *steps: str | int) -> InputError:
        return InputError(self.origin("", *steps), problem)

    def warning(self, text: str, why: str, *steps: str | int) -> RuleReason:
        return RuleReason(self.origin(text, *steps), why)

    def not_one_of(self, field: str, value: str, choices: Collection[str]) -> InputError:
        """The error for a field whose value is not among the few that it may have."""
        problem = f"{field} must be one of {', '.join(choices)}"
        if value:
            problem += f", not {value!r}{hint(value, choices)}"
        return self.error(problem, field)


UNWRITTEN = Place()


def hint(word: str, choices: Collection[str]) -> str:
    """The end of a message, with the choice that was probably meant."""
    meant = closest(word, choices)
    return f"; did you mean {meant}?" if meant else ""


def class_advice(name: str, known: Collection[str]) -> str:
    if name and (meant := closest(name, known)):
        return f"write {meant}, if that was meant; or create the class"
    return f"name one of {some_of(sorted(known), 5)}; or create it" if known else "create the class"
