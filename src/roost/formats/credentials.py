"""What may be a credential, in a label or in another program's words, and what rules need."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from roost.model import OneOf, Rule, SameText, TopologyKey
from roost.model.predicates import tests_in

_SECRET_WORD = r"passw|passphrase|pwd|secret|token|credential|auth|key|(?<![a-z])pass(?![a-z])"
# Compiled on first use, since every command imports this.
_SECRET_NAME = f"(?i){_SECRET_WORD}"
_SECRET_VALUE = (
    # A setting, a URL or login, a password's hash, a PEM block, a header, a long random word.
    rf"(?i)(?:{_SECRET_WORD})\w{{0,20}}\W?[=:]|://|:[^:@\s]{{1,200}}@|\$\w{{1,8}}\$|-----BEGIN"
    r"|\b(?:bearer|basic) \S{8}|[\w+/=]{24}"
)
_SWITCHES = {"", "true", "false", "yes", "no", "on", "off", "0", "1"}
_VALUE = r"""(?:"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s"']+)"""
_QUOTED_SECRETS = (
    # What leads up to a secret is the one group that takes part in a match.
    r"(-----BEGIN [A-Z ]*KEY-----)[\s\S]*"
    r"""|("[A-Z_][A-Z0-9_]{0,99}=)(?:[^"\\\n]|\\.)+"""
    rf"|(\b[A-Z_][A-Z0-9_]{{0,99}}=)(?!=){_VALUE}"
    r"|(invalid environment variable:? ).+"
    rf"""|((?i:passw\w{{0,4}}|passphrase|secret|token|(?:api|access|secret)_?key)"""
    rf"""(?:=(?!=)|["']: ?)){_VALUE}"""
    r"|(://)[^/\s:@]{0,200}:[^/\s]{1,999}(?=@)"
    r"|((?i:\bbearer |authorization: basic ))[\w.+/=~-]{12,}"
    r"|(\beyJ)[\w-]{8,}\.[\w.-]+"
)
_SHORTEST_SECRET = 4


def masked(said: str, variables: Iterable[tuple[str, str]] = ()) -> str:
    """With `${NAME}` for a variable's value, and `***` for any other likely secret."""
    names = {
        spelling: name
        for name, value in variables
        if len(value) >= _SHORTEST_SECRET and value.lower() not in _SWITCHES
        for spelling in (value, json.dumps(value, ensure_ascii=False)[1:-1])
        if spelling in said
    }
    if names:
        values = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        said = re.sub(values, lambda found: f"${{{names[found[0]]}}}", said)
    return re.sub(_QUOTED_SECRETS, lambda found: f"{found[found.lastindex or 0]}***", said)


def looks_like_credential(name: str, value: str) -> bool:
    is_suspect = re.search(_SECRET_NAME, name) or re.search(_SECRET_VALUE, value)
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
