"""Makes two of h11's patterns linear.

In h11 0.16, a header or a chunk's line with a long run of blanks and then a bad byte takes
quadratic time: one message would stall the whole process for minutes. h11 has no hook between
finding a line and matching it, so the patterns are changed in place.
Valid lines are read as before.
"""

import re

from h11 import _readers

_MENDS = {
    "header_field_re": (rb"):[ \t]*(", rb"):[ \t]*+("),
    "chunk_header_re": (rb";.*)", rb";[^\r\n]*+)"),
}


def stop_backtracking() -> None:
    for name, (slow, quick) in _MENDS.items():
        if pattern := getattr(_readers, name, None):
            setattr(_readers, name, re.compile(pattern.pattern.replace(slow, quick)))
