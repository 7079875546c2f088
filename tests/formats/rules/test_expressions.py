import random
import re

import pytest

from roost.model import InputError
from tests.formats.rules.sample import HERE, admitted, new_rules


def parsed(text):
    rules = new_rules()
    rules.add_entry(text, HERE)
    return rules


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("node.labels.disk == ssd", "web-1"),
        ("node.hostname == WEB*", "web-1 web-2"),
        ("node.labels.disk == *", "web-1 web-2"),
        ("node.labels.disk != *", "pi"),
        ("node.labels.cores < 10", "web-2"),
        ("node.labels.cores<=16", "web-1 web-2"),
        ("node.labels.cores > 3.5 && node.labels.cores < 16", "web-2"),
        ("node.labels.disk > 0", ""),
        ("node.hostname == /b-[0-9]{1,2}$/", "web-1 web-2"),
        ("node.labels.disk == /ssd/", ""),
        ("(node.labels.disk == /(?i)(ssd|hdd)/) && node.role == worker", "web-2"),
        ("node.name == pi || node.role == worker && node.labels.cores > 8", "pi"),
        ("(node.name == pi || node.role == manager) && node.labels.cores > 8", "web-1"),
        ('node.labels.note == "A, (b)"', "pi"),
        ("node.hostname == 'web*'", ""),
        ("node.labels.disk == /mnt/a || node.hostname == /^p/", "pi"),
        ("node.ip == 10.0.1.0/24", "web-2"),
        ("node.name == /\\\n|^pi/", "pi"),
        ("node.ip == 10.0.*", "web-1 web-2"),
        ("node.images == redis:*", "web-1"),
    ],
)
def test_meaning(text, nodes):
    assert admitted(parsed(text)) == nodes


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("node.hostname =~ pi", "`==~`, which makes the rule soft, or `== /regex/`"),
        ("node.role = manager", "Did you mean `==`?"),
        ("node.role === manager", "Did you mean `==`?"),
        ("node.role == ~manager", "Did you mean `==~`?"),
        ("rack ==~ large", "Did you mean `node.labels.rack`?"),
        ("node.role ==", "no value"),
        ("node.labels.gpu", "`node.labels.gpu == *`"),
        ("node.name == a || b", "its own key"),
        ("node.name == a or node.name == b", "Did you mean `||`?"),
        ("node.name == a & node.role == b", "Did you mean `&&`?"),
        ("node.name ==~ a || node.name == b", "lone comparison"),
        ("(node.name == a", "never closed"),
        ("node.name == a)", "has no `(`"),
        ("node.name == a &&", "at the end"),
        ("!(node.name == a)", "avoid"),
        ("node.labels.ram > 4g", "compares numbers"),
        ("node.name == /(/", "not a valid regex"),
        ("node.name == /web/i", "(?i)"),
        ("node.ip == home", "not an address"),
        ("node.ip == fe80::1%eth0", "not an address"),
        ("constraint:node==a", "`environment`"),
        ("(" * 5000 + "node.name == a" + ")" * 5000, "nest more than"),
        (" ", "empty"),
    ],
    ids=lambda value: value[:40],
)
def test_mistakes_get_a_line_and_a_hint(text, hint):
    with pytest.raises(InputError, match=rf"^app\.yml:12: .*{re.escape(hint)}"):
        parsed(text)


def test_a_rule_over_several_lines_is_quoted_on_one():
    (rule,) = parsed("node.name == a ||\n  node.name == b\n").rules
    assert rule.origin.text == "node.name == a || node.name == b"


def test_a_hopeless_alternative_warns_without_hiding_the_other():
    rules = parsed("node.platform.arch == amd64 || node.platform.arch == armv7l")
    assert (admitted(rules), rules.rules[0].why) == ("pi", None)
    assert "x86_64" in rules.warnings[0].why


@pytest.mark.parametrize(
    "add",
    [
        lambda rules, text: rules.add_constraint(text, HERE),
        lambda rules, text: rules.add_entry(text, HERE),
        lambda rules, text: rules.add_environment([(f"constraint:{text}", HERE)]),
    ],
    ids=["constraint", "x-roost", "classic"],
)
def test_any_text_is_read_or_refused(add):
    pieces = [*"()/*\\['\"~=<1aé \n", "node.ip", "node", "==", "!=", "==~", "&&", "||", ".5"]
    chance = random.Random(1)
    outcomes = set()
    for _ in range(2000):
        start = chance.choice(["", "node.labels.disk==", "node.ip!=", "node.labels.cores>"])
        rules = new_rules()
        try:
            add(rules, start + "".join(chance.choices(pieces, k=chance.randint(1, 4))))
        except InputError:
            outcomes.add("refused")
        else:
            outcomes.add(admitted(rules))
    assert {"refused", "", "web-1 web-2 pi"} <= outcomes
