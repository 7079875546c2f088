"""The YAML builder against PyYAML's own, and the lines that it records."""

import re

import yaml

from roost.formats.yaml_builder import parse_yaml
from roost.formats.yaml_tree import Dialect, YamlList, YamlMap
from roost.model import InputError
from tests.fuzz import text_of

SEEDS = [
    "a: &a {p: 1, q: ~}\nb: &b {q: 2, r: [x, 'y']}\nc:\n  p: 3\n  <<: [*a, *b]\n  s: *a\n",
    "---\n- 010\n- 0x1F\n- 1_0.5e3\n- no\n- .inf\n---\n# c\n...\n--- |\n text\n",
    'a: !reset null\nb: !override [1]\nc: !!int "5"\n? d\n: >-\n  x\n  y\n',
    '&k a: "\\u00e9\\n"\nb: {*k : 1}\n',
    "a:\n\tb: {{ .Values.b }}\n",
    "%YAML 1.1\n---\n- - a: b\n    c:\n",
]
WORDS = [
    *("<<: ", "&a ", "*a", "!reset ", "!!null ", "!!float ", "!!binary ", "!<", "%TAG ", "---\n"),
    *("\n  ", "- ", ": ", "\\U", "\\ud800", "%ff", "\xa0", "\x85", "\u2028", "\ufeff"),
]
ON_PURPOSE = re.compile(
    r"given twice|no-break space|nested more|Aliases expand|inside the value|`<<` takes a mapping"
)


class Reference(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
    """As `Dialect.ROOST`, it knows only null and `<<`."""

    yaml_implicit_resolvers = {}  # noqa: RUF012


Reference.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile(r"(~|null|Null|NULL|)\Z"), None
)
Reference.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"<<\Z"), ["<"])


def check(data):
    text = text_of(data)
    last_line = len(re.findall("\r\n|[\r\n\x85\u2028\u2029]", text)) + 2
    for dialect in (Dialect.COMPOSE, Dialect.KUBERNETES, Dialect.ROOST):
        found = refusal = None
        try:
            found = parse_yaml(text, "f.yml", dialect)
        except InputError as error:
            refusal = error
        if refusal:
            assert 1 <= refusal.origin.line <= last_line
        else:
            check_lines(found, last_line, set())
    if "!" in text or (refusal and ON_PURPOSE.search(refusal.problem)) or len(text) > 2000:
        return
    try:
        expected = [each for each in yaml.load_all(text, Reference) if each is not None]
    except (yaml.YAMLError, UnicodeError):
        return  # Unlike Go's parser, PyYAML won't have an anchor defined twice.
    assert refusal is None, refusal
    # A key is always text here.
    assert found == expected or re.search(r"[{ ]None: ", repr(expected))


def check_lines(values, last_line, seen):
    for value in values:
        if not isinstance(value, YamlMap | YamlList):
            assert value is None or isinstance(value, str | int | float)
        elif id(value) not in seen:
            seen.add(id(value))
            is_map = isinstance(value, YamlMap)
            steps = value.keys() if is_map else range(len(value))
            assert len(value.lines) == len(value)
            assert all(1 <= value.lines[step] <= last_line for step in steps)
            assert all(step in steps for step in value.tags)
            check_lines(value.values() if is_map else value, last_line, seen)
