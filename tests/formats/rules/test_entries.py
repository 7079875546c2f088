import re

import pytest

from roost.formats.rules import RuleSet, service_selector
from roost.model import (
    Apart,
    InputError,
    MovePolicy,
    Near,
    Not,
    On,
    SameText,
    Spread,
    Toleration,
    TopologyKey,
    all_of,
    equals,
)
from tests.formats.rules.sample import HERE, new_rules

API, DB = service_selector("shop", "api"), service_selector("shop", "db")
SSD = SameText("node.labels.disk", "ssd")
ZONE = "node.labels.zone"


def with_entries(*entries):
    rules = new_rules()
    for entry in entries:
        rules.add_entry(entry, HERE)
    return rules


@pytest.mark.parametrize(
    ("entry", "rule"),
    [
        ({"attract": "node.labels.disk == ssd"}, On(SSD)),
        ({"weight": "30", "attract": "node.labels.disk == ssd"}, On(SSD, 30)),
        ({"avoid": "node.labels.disk == ssd", "weight": 5}, On(Not(SSD), 5)),
        ({"assign": "nas"}, On(SameText("node.name", "nas"))),
        ({"colocate": "db", "weight": 50}, Near(DB, weight=50)),
        ({"colocate": "db", "topology": ZONE}, Near(DB, (TopologyKey(ZONE),))),
        ({"colocate": "logs/agent"}, Near(equals("workload", "logs/agent"))),
        ({"colocate": "/lone"}, Near(equals("workload", "lone"))),
        (
            {"colocate": {"labels": {"team": "web", "hot": True}}},
            Near(all_of(equals("labels.team", "web"), equals("labels.hot", "true"))),
        ),
        ({"separate": "db", "topology": ZONE}, Apart(DB, TopologyKey(ZONE, pooled=True))),
        ({"separate": "db", "at_most": 2, "topology": "node"}, Apart(DB, at_most=2)),
        ({"separate": "api"}, Apart(API)),
        ({"separate": "api", "at_most": 1}, Apart(API)),
        ({"separate": "shop/api", "at_most": 3}, Apart(API, at_most=2)),
        ({"spread": ZONE, "max_skew": 2}, Spread(API, TopologyKey(ZONE, pooled=True), 2)),
        ({"spread": "node.hostname", "weight": 9}, Spread(API, TopologyKey("node.name"), 1, 9)),
    ],
)
def test_mappings(entry, rule):
    rules = with_entries(entry)
    assert (rules.rules, rules.warnings) == ([rule], [])


def test_settings_and_the_later_one_wins():
    assert with_entries().move is None
    rules = with_entries(
        {"tolerate": "gpu"},
        {"tolerate": "a=b"},
        {"priority": 5},
        {"priority": -100},
        {"move": "stop-first"},
    )
    assert rules.tolerations == [Toleration("gpu"), Toleration("a", "b")]
    assert (rules.priority, rules.move, rules.rules) == (-100, MovePolicy.STOP_FIRST, [])


def test_a_mapping_is_quoted_on_one_line():
    (rule,) = with_entries({"separate": {"labels": {"team": "web"}}, "at_most": 2}).rules
    assert rule.origin.text == "separate: {labels: {team: web}}, at_most: 2"
    assert rule.origin.place == "app.yml:12"


@pytest.mark.parametrize(
    ("entry", "hint"),
    [
        ({"seperate": "db"}, "Did you mean `separate`?"),
        ({"separate": "db", "atmost": 1}, "Did you mean `at_most`?"),
        ({"colocate": "db", "at_most": 1}, "It takes topology, weight"),
        ({"separate": "db", "colocate": "cache"}, "its own `-` item"),
        ({"weight": 3}, "same item"),
        ({}, "empty"),
        ({"separate": ["db", "cache"]}, "an entry for each"),
        ({"separate": None}, "not nothing"),
        ({"separate": "db, cache"}, "not the name of a service"),
        ({"separate": {"team": "web"}}, "{labels: {team: web}}"),
        ({"separate": {"labels": {}}}, "at least one"),
        ({"separate": {"labels": {"a": [1]}}}, "one value"),
        ({"separate": "db", "at_most": -1}, "from 0"),
        ({"separate": "db", "topology": "zone"}, "`node.labels.zone`"),
        ({"attract": "node.name == a", "weight": 0}, "from 1 to 100"),
        ({"attract": "node.name == a", "weight": True}, "from 1 to 100"),
        ({"assign": "node.name == a"}, "`attract: node.name == a`"),
        ({"spread": ZONE}, "needs `max_skew`"),
        ({"spread": ZONE, "max_skew": 0}, "from 1"),
        ({"spread": "node.images", "weight": 1}, "several values"),
        ({"priority": "high"}, "whole number"),
        ({"move": "stop_first"}, "Did you mean `stop-first`?"),
        (7, "an expression"),
    ],
)
def test_mistakes_get_a_line_and_a_hint(entry, hint):
    with pytest.raises(InputError, match=rf"^app\.yml:12: .*{re.escape(hint)}"):
        with_entries(entry)


def test_a_target_that_is_not_in_the_file_warns_and_still_binds():
    rules = with_entries({"colocate": "cach"})
    assert rules.rules == [Near(service_selector("shop", "cach"))]
    assert "Did you mean `cache`?" in rules.warnings[0].why


def test_a_service_in_no_stack_names_others_bare():
    rules = RuleSet("", "api")
    rules.add_entry({"separate": "db"}, HERE)
    assert (rules.rules, rules.warnings) == ([Apart(equals("workload", "db"))], [])


@pytest.mark.parametrize(
    "text",
    [
        '["node.labels.disk ==~ ssd", {"separate": "db"}]',
        "- node.labels.disk ==~ ssd\n- separate: db\n",
        "[node.labels.disk ==~ ssd, separate: db]",
    ],
)
def test_the_label_takes_yaml_or_json_and_counts_once(text):
    rules = new_rules()
    rules.add_labels({"roost.rules": (text, HERE)})
    rules.add_labels({"roost.rules": (text, HERE)})
    assert rules.rules == [On(SSD, 1), Apart(DB)]


def test_a_label_with_one_rule_needs_no_list():
    rules = new_rules()
    rules.add_labels({"roost.rules": ("separate: db", HERE)})
    assert rules.rules == [Apart(DB)]


def test_a_malformed_label_is_refused_at_its_own_line():
    with pytest.raises(InputError, match=r"^app\.yml:12: the label roost\.rules"):
        new_rules().add_labels({"roost.rules": ("[{separate: db", HERE)})
