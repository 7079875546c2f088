"""On Docker's nodes, Kubernetes' well-known labels mean what `to_compose` writes for them."""

from msgspec.structs import replace

from roost import model
from roost.intent.compose_rules import _for_swarm, _topology
from roost.intent.workloads import OWN_LABEL
from roost.model import keys


def attribute_for(key: str) -> str:
    return _topology(model.Topology(key)).key


def node_test(test: model.Predicate) -> model.Predicate:
    return _for_swarm(test)


def as_service(workload: model.Workload) -> model.Workload:
    """`workload` was read as Kubernetes would read it."""
    mode = model.Mode.GLOBAL if workload.mode is model.Mode.DAEMON else workload.mode
    return replace(
        workload, mode=mode, ignores_pause=False, rules=tuple(map(_rule, workload.rules))
    )


def with_own_label(service: model.Workload) -> model.Workload:
    """Lets a rule about a workload pick the service of its name, however that was deployed."""
    name = service.name.rpartition("/")[2]
    return replace(service, attributes={keys.LABEL + OWN_LABEL: name, **service.attributes})


def _rule(rule: model.Rule) -> model.Rule:
    if isinstance(rule, model.On):
        return replace(rule, predicate=node_test(rule.predicate))
    if isinstance(rule, model.Near):
        return replace(rule, topologies=tuple(map(_topology, rule.topologies)))
    if isinstance(rule, model.Spread):
        rule = replace(rule, among=node_test(rule.among))
    return replace(rule, topology=_topology(rule.topology))
