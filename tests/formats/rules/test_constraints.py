import pytest

from roost.formats.rules import service_selector
from roost.model import Apart, InputError, Spread, TopologyKey
from tests.formats.rules.sample import HERE, admitted, new_rules


def constrained(text):
    rules = new_rules()
    rules.add_constraint(text, HERE)
    return rules


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("node.role == manager", "web-1"),
        ("NODE.HOSTNAME==WEB-2", "web-2"),
        ("node.Labels.disk == ssd", "web-1"),
        ("node.labels.Disk == ssd", ""),
        ("node.labels.disk != ssd", "web-2 pi"),
        ("engine.labels.disk == nvme", "web-2"),
        ("node.id == abc", ""),
        ("node.ip == 10.0.0.0/24", "web-1"),
        ("node.ip != 10.0.0.5", "web-2 pi"),
    ],
)
def test_stock_constraints_keep_their_meaning(text, nodes):
    rules = constrained(text)
    assert admitted(rules) == nodes
    assert rules.rules[0].weight is None
    assert (rules.warnings, rules.extended_constraints) == ([], [])


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("rack == large", "Did you mean `node.labels.rack`?"),
        ("rack != large", "`node.labels.rack`"),
        ("node.label.rack == large", "`node.labels.rack`"),
        ("node.lables.rack == large", "`node.labels.rack`"),
        ("engine.label.os == x", "`engine.labels.os`"),
        ("node.name == pi", "`node.hostname`"),
        ("node.hostnme == pi", "`node.hostname`"),
        ("node.platform.arch == amd64", "`x86_64`"),
        ("node.role == master", "`manager`"),
        ("node.ip != 10.0.*", "10.0.0.0/24"),
        ("node.hostname==web*", "`node.hostname == web*` under x-roost"),
        ("node.hostname==/web.*/", "`node.hostname == /web.*/` under x-roost"),
        ("node.hostname == pi || web-1", "`node.hostname == pi || node.hostname == web-1`"),
    ],
)
def test_what_swarm_accepts_but_never_matches_gets_the_spelling_that_works(text, hint):
    rules = constrained(text)
    (warning,) = rules.warnings
    assert admitted(rules) == ""
    assert hint in warning.why
    assert rules.rules[0].why == warning.why
    assert (warning.origin.text, warning.origin.place) == (text, "app.yml:12")


def test_a_pattern_after_not_equal_excludes_nothing():
    rules = constrained("node.hostname != web*")
    assert admitted(rules) == "web-1 web-2 pi"
    assert "no effect" in rules.warnings[0].why


@pytest.mark.parametrize(
    ("text", "nodes", "weight"),
    [
        ("node.hostname ==~ pi", "pi", 1),
        ("node.hostname!=~pi", "web-1 web-2", 1),
        ("node.hostname ==~ web*", "web-1 web-2", 1),
        ("node.labels.cores >= 8", "web-1", None),
        ("node.labels.tier == gold || node.labels.tier == silver*", "web-1 web-2", None),
        ("node.labels.topology.kubernetes.io/zone == east", "web-1", None),
    ],
)
def test_what_swarm_refuses_is_an_expression(text, nodes, weight):
    rules = constrained(text)
    assert (admitted(rules), rules.rules[0].weight) == (nodes, weight)
    assert [origin.text for origin in rules.extended_constraints] == [text]


def test_a_repeated_hard_rule_counts_once_and_soft_ones_add_up():
    rules = new_rules()
    for text in ["node.role == worker", "node.role ==~ worker"] * 2:
        rules.add_constraint(text, HERE)
    assert [rule.weight for rule in rules.rules] == [None, 1, 1]


def test_preferences_nest_in_order_and_skip_what_swarm_skips():
    rules = new_rules()
    written = ["node.labels.zone", "node.hostname", "rack", "ENGINE.labels.row"]
    rules.add_preferences([(descriptor, HERE) for descriptor in written])
    itself, zone = service_selector("shop", "api"), TopologyKey("node.labels.zone", pooled=True)
    assert rules.rules == [
        Spread(itself, zone, weight=1),
        Spread(itself, TopologyKey("engine.labels.row", pooled=True), weight=1, within=(zone,)),
    ]
    hostname, rack = rules.warnings
    assert hostname.origin.text == "spread: node.hostname"
    assert "max_replicas_per_node" in hostname.why
    assert "`node.labels.rack`" in rack.why


def test_max_replicas_per_node():
    rules = new_rules()
    rules.add_max_per_node(0, HERE)
    rules.add_max_per_node(2, HERE)
    assert rules.rules == [Apart(service_selector("shop", "api"), at_most=1)]
    with pytest.raises(InputError, match="below zero"):
        rules.add_max_per_node(-1, HERE)
