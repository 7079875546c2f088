"""Warns of rules that divide the cluster by a label which no node has."""

from collections.abc import Iterable

from roost.formats.suggest import did_you_mean
from roost.model import Near, Node, On, Reason, Workload, keys
from roost.model.findings import MATCHES_NOTHING

_PREFIXES = (keys.NODE_LABEL, keys.ENGINE_LABEL)


def unknown_topologies(workloads: Iterable[Workload], nodes: Iterable[Node]) -> list[Reason]:
    known = {key for node in nodes for key in node.attributes}
    warnings = []
    for workload in workloads:
        for rule in workload.rules if workload.given else ():
            if isinstance(rule, On):
                continue
            for topology in rule.topologies if isinstance(rule, Near) else (rule.topology,):
                key = topology.key
                if key not in known and key.startswith(_PREFIXES):
                    prefix = next(each for each in _PREFIXES if key.startswith(each))
                    label = key.removeprefix(prefix)
                    labels = [k.removeprefix(prefix) for k in known if k.startswith(prefix)]
                    why = f"no node has the label `{label}`.{did_you_mean(label, sorted(labels))}"
                    warnings.append(
                        Reason(rule.origin, why, code=MATCHES_NOTHING, workload=workload.name)
                    )
    return warnings
