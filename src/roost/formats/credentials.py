"""Which labels may be credentials, and which of them rules need all the same."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from roost.model import OneOf, Rule, SameText, TopologyKey
from roost.model.predicates import tests_in

_SECRET_WORD = r"passw|passphrase|pwd|secret|token|credential|auth|key|(?<![a-z])pass(?![a-z])"
_SECRET_NAME = re.compile(_SECRET_WORD, re.IGNORECASE)
_SECRET_VALUE = re.compile(
    # A setting, a URL or login, a password's hash, a PEM block, a header, a long random word.
    rf"(?:{_SECRET_WORD})\w{{0,20}}\W?[=:]|://|:[^:@\s]{{1,200}}@|\$\w{{1,8}}\$|-----BEGIN"
    r"|\b(?:bearer|basic) \S{8}|[\w+/=]{24}",
    re.IGNORECASE,
)
_SWITCHES = {"", "true", "false", "yes", "no", "on", "off", "0", "1"}


def looks_like_credential(name: str, value: str) -> bool:
    is_suspect = _SECRET_NAME.search(name) or _SECRET_VALUE.search(value)
    return bool(is_suspect) and value.lower() not in _SWITCHES


def tested_values(rules: Iterable[Rule]) -> Mapping[str, set[str]]:
    """Each attribute that the rules read, with the values that they spell out, in lower case."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for read in (each for rule in rules for each in rule.reads):
        if isinstance(read, TopologyKey):
            found.setdefault(read.key, set())
            continue
        for test in tests_in(read):
            values = found[test.key]
            if isinstance(test, OneOf):
                values.update(map(str.lower, test.values))
            elif isinstance(test, SameText):
                values.add(test.text.lower())
    return dict(found)
