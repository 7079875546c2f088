import re

import pytest

from roost.model import Apart, InputError, Near, equals, holds
from tests.formats.rules.sample import HERE, admitted, new_rules


def with_environment(*entries):
    rules = new_rules()
    rules.add_environment([(entry, HERE) for entry in entries])
    return rules


def with_label(name, text):
    rules = new_rules()
    rules.add_labels({name: (text, HERE)})
    return rules


@pytest.mark.parametrize(
    ("entry", "nodes"),
    [
        ("constraint:node==pi", "pi"),
        ("constraint:node==abc123", "web-1"),
        ("constraint:node==PI", ""),
        ("constraint:node!=web*", "pi"),
        ("constraint:node==web.1", "web-1"),
        ("constraint:node==web-[23]", "web-2"),
        ("constraint:node==p|2", "web-2 pi"),
        ("constraint:node==/eb/", "web-1 web-2"),
        ("constraint:disk==/(?i)ssd/", "web-1"),
        ("constraint:disk==nvme", "web-2"),
        ("constraint:disk==hdd", ""),
        ("constraint:disk==*", "web-1 web-2 pi"),
        ("constraint:disk!=*", ""),
        ("constraint:disk==/.+/", "web-1 web-2"),
        ("constraint:ostype==linux", "web-1"),
        ("affinity:image==redis", "web-1"),
        ("affinity:image!=redis:*", "web-2 pi"),
        ("whitelist:node==pi|web-2|web", "web-2 pi"),
    ],
)
def test_rules_on_nodes(entry, nodes):
    rules = with_environment("PATH=/bin:/sbin", entry)
    assert admitted(rules) == nodes
    assert (rules.rules[0].weight, rules.rules[0].origin.text) == (None, entry)


def test_affinities():
    db = equals("containers", "db")
    rules = with_environment(
        "affinity:container==db", "affinity:container==~db", "affinity:team!=~web"
    )
    assert rules.rules == [
        Near(db, may_start=False),
        Near(db, weight=1),
        Apart(equals("labels.team", "web"), weight=1),
    ]


@pytest.mark.parametrize(
    ("text", "attributes", "picked"),
    [
        ("com.example.type!=consul", {"labels.com.example.type": "consul"}, True),
        ("version!=1.2", {"labels.version": "1x2"}, True),
        ("version!=1.2", {"labels.version": "1.23"}, False),
        ("container!=*db*", {"containers": ("abc", "shop_db_1")}, True),
        ("instance!=db", {"containers": ("db",)}, True),
        ("team!=*", {"workload": "shop/db"}, True),
        ("team!=*", {}, False),
    ],
)
def test_what_an_affinity_picks(text, attributes, picked):
    (rule,) = with_label("com.docker.swarm.affinities", f'["{text}"]').rules
    assert holds(rule.selector, attributes) is picked
    assert rule.origin.text == text


@pytest.mark.parametrize(
    ("entry", "hint"),
    [
        ("constraint:node==/(/", "not a valid regex"),
        ("constraint:node== pi", "Did you mean `pi`?"),
        ("constraint:node.hostname==pi", "Did you mean `node`?"),
        ("constraint:node.labels.disk==hdd", "Did you mean `disk`?"),
    ],
)
def test_what_classic_accepts_but_never_matches(entry, hint):
    rules = with_environment(entry)
    assert admitted(rules) == ""
    assert hint in rules.warnings[0].why
    assert rules.rules[0].why == rules.warnings[0].why


@pytest.mark.parametrize(
    ("entry", "hint"),
    [
        ("constraint:node == pi", "Did you mean `node==pi`?"),
        ("constraint:node=pi", "Did you mean `node==pi`?"),
        ("constraint:node==", "no value"),
        ("constraint:node==/", "not a value"),
        ("constraint:node==/a{2}/", "not a value"),
        ("constraint:a/b==c", "the key must"),
        ("reschedule:on-failure", "Did you mean `on-node-failure`?"),
    ],
)
def test_what_classic_refuses(entry, hint):
    with pytest.raises(InputError, match=rf"^app\.yml:12: .*{re.escape(hint)}"):
        with_environment(entry)


def test_one_reschedule_policy():
    assert with_environment("reschedule:on-node-failure").reschedule == "on-node-failure"
    with pytest.raises(InputError, match="already"):
        with_environment("reschedule:on-node-failure", "reschedule:off")


@pytest.mark.parametrize(
    ("name", "text", "hint"),
    [
        ("constraint:node", "=pi", 'com.docker.swarm.constraints=["node==pi"]'),
        ("affinity:container!", "db", 'com.docker.swarm.affinities=["container!=db"]'),
        ("com.docker.swarm.affinities", "['a!=b']", "JSON list"),
        ("com.docker.swarm.constraints", '"node==pi"', "JSON list"),
        ("com.docker.swarm.affinity", '["ab!=c"]', "`com.docker.swarm.affinities`"),
        ("roost.rule", "separate: db", "`roost.rules`"),
        ("x-roost", "separate: db", "`roost.rules`"),
        ("com.joyent.package", "g4-highcpu-1G", "mem_limit"),
    ],
)
def test_labels_with_no_effect_warn(name, text, hint):
    rules = with_label(name, text)
    assert rules.rules == []
    assert hint in rules.warnings[0].why


@pytest.mark.parametrize("name", ["com.docker.swarm.service.name", "rooster", "traefik.enable"])
def test_other_labels_pass_in_silence(name):
    assert with_label(name, "x").warnings == []


def test_only_variables_that_look_like_rules_warn():
    rules = with_environment("Constraint:node==pi", "URL=http://a/?b==c", "roost.rules=[]")
    assert rules.rules == []
    assert [w.origin.text for w in rules.warnings] == ["Constraint:node==pi", "roost.rules=[]"]
