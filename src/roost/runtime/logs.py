"""One line of logfmt for each event, and what such a line may say of an error."""

import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

_MARKS = frozenset(' ="\\')
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_PACKAGE = Path(__file__).parents[1]


def log(event: str, /, **fields: object) -> None:
    """Fields that are `None` are left out. `from_` is written `from`."""
    time = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    pairs = [("time", time), ("event", event), *fields.items()]
    line = " ".join(
        f"{key.rstrip('_')}={_text(value)}" for key, value in pairs if value is not None
    )
    with suppress(OSError):  # A full disk or a closed pipe must not stop a move halfway.
        sys.stderr.write(line + "\n")
        sys.stderr.flush()


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    text = str(round(value, 3) if isinstance(value, float) else value)
    if text and text.isprintable() and _MARKS.isdisjoint(text):
        return text
    return '"' + "".join(map(_escaped, text)) + '"'


def _escaped(character: str) -> str:
    if character in _ESCAPES or character.isprintable():
        return _ESCAPES.get(character, character)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in units)


def why_failed(error: BaseException, expected: tuple[type[Exception], ...]) -> str:
    """Any other is a bug. It gets only its kind and place, since its text may quote a secret."""
    if isinstance(error, expected):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)]
    place = f" at {Path(own[-1].filename).relative_to(_PACKAGE)}:{own[-1].lineno}" if own else ""
    return f"a fault in roost: {type(error).__name__}{place}"
