"""Globs as they are matched without RE2, against RE2. The first line is the pattern."""

from unittest.mock import patch

import re2

from roost.model import patterns

SEEDS = ["^web_.*$\nweb_12\ndb_\nxweb_1", "a.b\\.c.*d\na-b.cxd\nabcd", "^.*a.*a.*b$\naaaaaaaa!"]
WORDS = [".*", "\\.", "\\*", "\\\\", "^", "$", "é"]


def check(data):
    pattern, _, rest = data.decode(errors="replace").partition("\n")
    try:
        with patch.object(patterns, "has_re2", lambda: False):
            search = patterns.compile_regex.__wrapped__(pattern)
    except patterns.PatternPastLimit:
        return
    search(rest[:1024])
    for text in (rest[:40], *rest[:40].split("\n")):
        assert search(text) == (re2.search(pattern, text) is not None), text
