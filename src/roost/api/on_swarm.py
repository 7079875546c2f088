"""What Kubernetes' well-known labels, and workloads that test them, mean on Docker's nodes."""

from msgspec.structs import replace

from roost import model
from roost.api.workloads import OWN_LABEL
from roost.model import NODE, Predicate, keys

SWARM_KEYS = {keys.NODE_NAME: keys.NODE_HOSTNAME} | {
    keys.NODE_LABEL + label: key
    for label, key in {
        "kubernetes.io/hostname": keys.NODE_HOSTNAME,
        "kubernetes.io/os": keys.NODE_OS,
        "beta.kubernetes.io/os": keys.NODE_OS,
        "kubernetes.io/arch": keys.NODE_ARCH,
        "beta.kubernetes.io/arch": keys.NODE_ARCH,
        "topology.kubernetes.io/zone": keys.NODE_LABEL + "zone",
        "topology.kubernetes.io/region": keys.NODE_LABEL + "region",
    }.items()
}
_ARCHITECTURES = {
    "amd64": ("x86_64",),
    "arm64": ("aarch64",),
    "arm": ("armv6l", "armv7l"),
    "386": ("i386", "i686"),
}


def swarm_topology(topology: model.TopologyKey) -> model.TopologyKey:
    key = SWARM_KEYS.get(topology.key, topology.key)
    return NODE if key == keys.NODE_HOSTNAME else model.TopologyKey(key)


def swarm_test(predicate: Predicate) -> Predicate:
    if isinstance(predicate, model.AllOf | model.AnyOf):
        return type(predicate)(tuple(map(swarm_test, predicate.parts)))
    if isinstance(predicate, model.Not):
        return model.Not(swarm_test(predicate.part))
    key = SWARM_KEYS.get(predicate.key, predicate.key)
    if key == keys.NODE_ARCH and isinstance(predicate, model.OneOf):
        names = (name for each in predicate.values for name in _ARCHITECTURES.get(each, (each,)))
        return model.OneOf(key, frozenset(names))
    return replace(predicate, key=key)


def as_service(workload: model.WorkloadInfo) -> model.WorkloadInfo:
    """`workload` was read as Kubernetes would read it."""
    mode = model.Mode.GLOBAL if workload.mode is model.Mode.DAEMON else workload.mode
    return replace(
        workload,
        mode=mode,
        ignores_pause=False,
        moves_with_peers=True,
        template=model.Template.IN_PLACE,
        preempts=model.Preempts.NEVER,
        rules=tuple(map(_rule, workload.rules)),
    )


def with_own_label(service: model.WorkloadInfo) -> model.WorkloadInfo:
    """Lets a rule about a workload pick the service of its name, however that was deployed."""
    name = service.name.rpartition("/")[2]
    return replace(service, attributes={keys.LABEL + OWN_LABEL: name, **service.attributes})


def _rule(rule: model.Rule) -> model.Rule:
    if isinstance(rule, model.On):
        return replace(rule, predicate=swarm_test(rule.predicate))
    if isinstance(rule, model.Near):
        return replace(rule, topologies=tuple(map(swarm_topology, rule.topologies)))
    if isinstance(rule, model.Spread):
        rule = replace(rule, among=swarm_test(rule.among))
    return replace(rule, topology=swarm_topology(rule.topology))
