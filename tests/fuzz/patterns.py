"""The built-in regex matcher against RE2 and Python's `re`. The first line is the pattern."""

import re
import warnings

import re2

from roost.model.regex_matcher import NeedsRe2, compile_matcher

SEEDS = [
    "^(web|db)_[0-9]+$\nweb_12\ndb_\nxweb_1",
    "(?i)^a.{2,3}?\\b[^x\\d]*$\nAbc d\nabcde1",
    "^((a|ab)*c?)+(b{2}|)\\B\\W\nababcabb-\nc--",
    "(?ms)^b$.(?-s:.)\na\nb\nc",
    "(a+)+$\naaaaaaaa!",
]
WORDS = ["(?:", "(?i:", ")*", ")+", "{0}", "{2,}", "[^", "\\A", "\\b", "\\S", ".*", "é", "É"]
OPTIONS = re2.Options()
OPTIONS.log_errors = False


def check(data):
    pattern, _, rest = data.decode(errors="replace").partition("\n")
    pattern = pattern[:1000]
    try:
        search = compile_matcher(pattern)
    except (NeedsRe2, ValueError):
        return
    search(rest[:1024])
    for text in (rest[:40], *rest[:40].split("\n")):
        found = search(text)
        # Where the two references differ, either answer will do.
        assert by_re2(pattern, text) in (found, None) or by_re(pattern, text) == found, text


def by_re2(pattern, text):
    try:
        return re2.search(pattern, text, OPTIONS) is not None
    except re2.error:
        return None


def by_re(pattern, text):
    with warnings.catch_warnings(action="ignore"):
        return re.search(pattern, text, re.ASCII) is not None
