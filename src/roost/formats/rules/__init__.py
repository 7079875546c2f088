"""The rule languages of the Docker world: Swarm's, Classic Swarm's and roost's own."""

from roost.formats.rules.labels import (
    RULES_LABEL as RULES_LABEL,
    entries_in as entries_in,
    service_selector as service_selector,
    workload_key as workload_key,
)
from roost.formats.rules.rule_set import RuleSet as RuleSet
