"""The rule languages of the Docker world: Swarm's, Classic Swarm's and roost's own."""

from roost.formats.rules.labels import RULES_LABEL, entries_in
from roost.formats.rules.rule_set import RuleSet
from roost.formats.rules.selectors import service_selector, workload_key

__all__ = [
    "RULES_LABEL",
    "RuleSet",
    "entries_in",
    "service_selector",
    "workload_key",
]
