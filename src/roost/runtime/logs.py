"""One line of logfmt for each event."""

import sys
from contextlib import suppress
from datetime import UTC, datetime

_MARKS = frozenset(' ="\\')
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}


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
