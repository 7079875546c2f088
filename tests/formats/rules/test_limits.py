import pytest

from roost.formats.rules.allowance import MAX_CHARACTERS, MAX_REGEXES, MAX_RULES
from roost.formats.rules.expression_writer import Unwritable, expression, in_normal_form
from roost.model import InputError, equals
from tests.formats.rules.sample import HERE, new_rules

SPELLINGS = {
    "constraint": lambda rules, n: rules.add_constraint(f"node.id != {n}", HERE),
    "expression": lambda rules, n: rules.add_entry(f"node.id != {n}", HERE),
    "mapping": lambda rules, n: rules.add_entry({"separate": f"other/s{n}"}, HERE),
    "preference": lambda rules, n: rules.add_preferences([(f"node.labels.a{n}", HERE)]),
    "classic": lambda rules, n: rules.add_environment([(f"constraint:node!={n}", HERE)]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_rules_are_counted(spelling):
    rules = new_rules()
    for number in range(MAX_RULES):
        SPELLINGS[spelling](rules, number)
    assert len(rules.rules) == MAX_RULES
    with pytest.raises(InputError, match=r"^app\.yml:12: .* at most 1,000 rules"):
        SPELLINGS[spelling](rules, MAX_RULES)


@pytest.mark.parametrize(
    "label",
    [
        "#" * (MAX_CHARACTERS + 1),
        "[&a node.id == " + "x" * 10_000 + ", *a" * 10 + "]",
        "separate: {labels: {a: &a "
        + "x" * 10_000
        + "".join(f", {n}: *a" for n in range(99))
        + "}}",
    ],
    ids=["as written", "by aliases", "in a mapping"],
)
def test_characters_are_counted(label):
    with pytest.raises(InputError, match=r"^app\.yml:12: .* at most 100,000 characters"):
        new_rules().add_labels({"roost.rules": (label, HERE)})


def test_different_regexes_are_counted():
    rules = new_rules()
    rules.add_entry(" || ".join(f"node.id == /{n}/" for n in range(MAX_REGEXES)), HERE)
    rules.add_environment([("constraint:node==/0/", HERE)])
    with pytest.raises(InputError, match="at most 100 different regexes"):
        rules.add_environment([("affinity:container==web*", HERE)])


def test_a_costly_regex_is_refused_in_either_grammar():
    with pytest.raises(InputError, match=r"^app\.yml:12: the regex can't be used"):
        new_rules().add_entry("node.id == /(a{1000}){1000}/", HERE)
    with pytest.raises(InputError, match=r"^app\.yml:12: .* longer than 1,000 characters"):
        new_rules().add_environment([("affinity:container==" + "a*" * 400, HERE)])


def test_a_hint_does_not_repeat_a_key_without_end():
    rules = new_rules()
    rules.add_constraint("node.labels.k == " + "a|" * 5000, HERE)
    assert rules.warnings[0].why.count("node.labels.k") == 20


@pytest.mark.parametrize("weight", [30, 30.0, "30", "30.0"])
def test_a_whole_number_may_have_a_point(weight):
    rules = new_rules()
    rules.add_entry({"colocate": "db", "weight": weight}, HERE)
    assert rules.rules[0].weight == 30


def test_a_regex_that_could_not_be_read_again_is_not_written():
    with pytest.raises(Unwritable, match="past a limit"):
        expression(in_normal_form(equals("node.labels.a", "A." * 400)))
