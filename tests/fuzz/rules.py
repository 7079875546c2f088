"""Every way to write a rule: it is read or refused, and means the same once written out again."""

import re

from roost.formats.rules import RuleSet
from roost.formats.rules.allowance import MAX_CHARACTERS
from roost.formats.rules.expression_writer import Unwritable
from roost.formats.rules.writer import RuleWriter
from roost.model import InputError, On, OneOf, Origin, holds, predicates
from tests.fuzz import text_of

SEEDS = [
    "node.role == worker",
    "node.hostname ==~ jetson-*",
    "(node.labels.a >= 1.5 || engine.labels.b != 'x (y)') && node.ip == 10.0.0.0/24",
    'node.name == /^(?i:web)-\\d{1,2}\\/$/ && node.images != * || node.labels.a == "it\'s"',
    "node.platform.arch != amd64",
    "node.id == /a* || node.name == 'x/'",
    'node.ip == "fe80::1%a)b"',
    "node==~web-*",
    "container!=/^db_[0-9]+$/",
    "disk==a|b",
    '["image==redis:7", "ostype!=windows"]',
    "[{avoid: node.labels.a < 3, weight: 5}, {spread: node.labels.zone, max_skew: 1}, assign: pi]",
    "- {separate: {labels: {a: b}}, at_most: 2, topology: node}\n- colocate: s/db\n- move: never",
    "[tolerate: a=b:NoSchedule, priority: -1, attract: node.id == a]",
]
WORDS = [
    *("node.labels.", "engine.labels.", "node.ip", "node.name", "node.role", "node.hostname"),
    *(
        "==",
        "!=",
        "==~",
        "<=",
        " && ",
        " || ",
        "(?i)",
        "\\/",
        "::1",
        "instance",
        "\u0130",
        "\u212a",
    ),
]
HERE = Origin("", "app.yml", 3)
SPELLINGS = [
    lambda rules, text: rules.add_constraint(text, HERE),
    lambda rules, text: rules.add_entry(text, HERE),
    lambda rules, text: rules.add_preferences([(text, HERE)]),
    lambda rules, text: rules.add_labels({"roost.rules": (text, HERE)}),
    lambda rules, text: rules.add_labels({"com.docker.swarm.affinities": (text, HERE)}),
    lambda rules, text: rules.add_labels({text: ("", HERE)}),
    lambda rules, text: rules.add_environment([(text, HERE)]),
    lambda rules, text: rules.add_environment([(f"constraint:{text}", HERE)]),
    lambda rules, text: rules.add_environment([(f"affinity:{text}", HERE)]),
    lambda rules, text: rules.add_environment([(f"whitelist:{text}", HERE)]),
]
TOKENS = {"a": "node.id == a", "b": "node.id == b", "&": "&&", "|": "||", "(": "(", ")": ")"}
IN_PYTHON = {"a": "1", "b": "0", "&": "and", "|": "or", "(": "(", ")": ")"}


def check(data):
    text = text_of(data)
    for add in SPELLINGS:
        rules = RuleSet("s", "api", ("api", "db"))
        try:
            add(rules, text)
        except InputError as error:
            assert str(error).startswith("app.yml:3: ")  # noqa: PT017
            continue
        for rule in rules.rules[:5]:
            if isinstance(rule, On):
                check_round_trip(rule, text)
            else:
                holds(rule.selector, {"containers": (text,)})
    check_logic([each for each in text if each in TOKENS][:30])


def check_round_trip(rule, text):
    writer, again = RuleWriter("api"), RuleSet("s", "api")
    try:
        writer.add_on(rule)
    except Unwritable:
        return
    if len(str((writer.entries, writer.placement))) > MAX_CHARACTERS:
        return  # One of Classic's rules is written with its key several times.
    for constraint in writer.placement.get("constraints", ()):
        again.add_constraint(constraint, HERE)
    for entry in writer.entries:
        again.add_entry(entry, HERE)
    assert all(each.weight == rule.weight for each in again.rules)
    tests = predicates.tests_in(rule.predicate)[:8]
    # The writer takes equality of names to ignore case, on purpose.
    if any(isinstance(each, OneOf) for each in tests) and text != text.lower():
        return
    values = ["", "2", "10.0.0.1", *re.findall(r"[^=!~<>&|()'\"*]+", text.lower()[:200])[-4:]]
    for value in values:
        for step in (1, 2):
            node = {"node.name": "n"} | {each.key: value.strip() for each in tests[::step]}
            expected = holds(rule.predicate, node)
            assert all(holds(each.predicate, node) for each in again.rules) == expected, node


def check_logic(tokens):
    """Brackets, `&&` and `||` are Python's, which also has calls and an empty tuple."""
    if re.search(r"[ab)]\(|\(\)", "".join(tokens)):
        return
    try:
        expected = bool(eval(" ".join(map(IN_PYTHON.get, tokens))))
    except SyntaxError:
        expected = None
    rules = RuleSet("s", "api")
    try:
        rules.add_entry(" ".join(map(TOKENS.get, tokens)), HERE)
    except InputError:
        assert expected is None
    else:
        assert holds(rules.rules[0].predicate, {"node.id": "a"}) == expected
