"""What a loop that must go on says of an error."""

import traceback
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def why_failed(error: BaseException, expected: tuple[type[Exception], ...]) -> str:
    """Any other is a bug. It gets only its kind and place, since its text may quote a secret."""
    if isinstance(error, expected):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)]
    place = f" at {Path(own[-1].filename).relative_to(_PACKAGE)}:{own[-1].lineno}" if own else ""
    return f"a fault in roost: {type(error).__name__}{place}"
