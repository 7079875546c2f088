"""On Docker's nodes, Kubernetes' well-known labels mean what `to_compose` writes for them."""

from msgspec.structs import replace

from roost import model
from roost.intent.nodes import Topology
from roost.intent.workloads import OWN_LABEL
from roost.model import Predicate, keys

_ATTRIBUTES = {
    keys.NODE_LABEL + Topology.HOST.key: keys.NODE_NAME,
    keys.NODE_LABEL + Topology.ZONE.key: keys.NODE_LABEL + "zone",
    keys.NODE_LABEL + Topology.REGION.key: keys.NODE_LABEL + "region",
}


def attribute_for(key: str) -> str:
    return _ATTRIBUTES.get(key, key)


def node_test(test: Predicate) -> Predicate:
    if isinstance(test, model.AllOf | model.AnyOf):
        return type(test)(tuple(map(node_test, test.parts)))
    if isinstance(test, model.Not):
        return model.Not(node_test(test.part))
    return replace(test, key=attribute_for(test.key))


def as_service(workload: model.Workload) -> model.Workload:
    """`workload` was read as Kubernetes would read it."""
    mode = model.Mode.GLOBAL if workload.mode is model.Mode.DAEMON else workload.mode
    return replace(workload, mode=mode, rules=tuple(map(_rule, workload.rules)))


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


def _topology(topology: model.Topology) -> model.Topology:
    return replace(topology, key=attribute_for(topology.key))
