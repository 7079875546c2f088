"""Three nodes, and a way to ask which of them a rule admits."""

from roost.formats.rules import RuleSet
from roost.model import On, Origin, holds

HERE = Origin("", "app.yml", 12)

NODES = {
    "web-1": {
        "node.id": "abc123",
        "node.role": "manager",
        "node.ip": "10.0.0.5",
        "node.platform.os": "linux",
        "node.platform.arch": "x86_64",
        "node.labels.disk": "SSD",
        "node.labels.cores": "16",
        "node.labels.tier": "gold",
        "node.labels.topology.kubernetes.io/zone": "east",
        "node.images": ("redis", "redis:7"),
    },
    "web-2": {
        "node.role": "worker",
        "node.ip": "10.0.1.5",
        "node.labels.disk": "hdd",
        "node.labels.cores": "4",
        "node.labels.tier": "silver-plus",
        "engine.labels.disk": "nvme",
    },
    "pi": {"node.role": "worker", "node.platform.arch": "armv7l", "node.labels.note": "a, (b)"},
}


def new_rules() -> RuleSet:
    return RuleSet("shop", "api", ("api", "db", "cache"))


def admitted(rules: RuleSet) -> str:
    """The names of the nodes that meet the only rule."""
    (rule,) = rules.rules
    assert isinstance(rule, On)
    return " ".join(
        name
        for name, attributes in NODES.items()
        if holds(rule.predicate, {"node.name": name, "node.hostname": name, **attributes})
    )
