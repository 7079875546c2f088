"""What a `Cluster` holds: its input as read, the nodes that are lost, and an earlier plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from roost import model
from roost.api import checks
from roost.api.as_model import node_test
from roost.api.nodes import LabeledNode, Topology
from roost.api.on_swarm import swarm_test, swarm_topology
from roost.api.verbs import callers_place
from roost.formats.cluster_fields import Field
from roost.formats.cluster_file import Running, read_cluster_file
from roost.formats.documents import Document
from roost.formats.reading import Reading, ReadOptions, collector_paused
from roost.formats.suggest import did_you_mean
from roost.formats.yaml_tree import YamlMap
from roost.inputs import load
from roost.inputs.recognise import COMPOSE_AS_CLUSTER, SortedFiles, sort_inputs
from roost.model import InputError, Origin, keys
from roost.model.wording import some_of


@dataclass(frozen=True)
class ClusterState:
    inputs: SortedFiles
    nodes: tuple[model.NodeInfo, ...]
    docker: Reading
    running: tuple[Running, ...]
    lost: frozenset[str] = frozenset()
    settled: tuple[model.WorkloadInfo, ...] | None = None
    """All that runs after a plan, in place of what the input says."""

    @property
    def is_docker(self) -> bool:
        return bool(self.docker.nodes)

    @property
    def remaining(self) -> list[model.NodeInfo]:
        return [node for node in self.nodes if node.name not in self.lost]

    def joined_by(self, other: "ClusterState") -> "ClusterState":
        nodes = load.nodes_by_name([*self.nodes, *other.nodes])
        files = [*self.inputs.cluster_files, *other.inputs.cluster_files]
        inputs = structs.replace(self.inputs, cluster_files=files)
        return replace(
            self,
            inputs=inputs,
            nodes=tuple(nodes.values()),
            running=(*self.running, *other.running),
        )

    def domains(self, topology: Topology) -> dict[str, list[str]]:
        key = keys.NODE_LABEL + topology.key
        key = swarm_topology(model.TopologyKey(key)).key if self.is_docker else key
        found: dict[str, list[str]] = {}
        for node in self.remaining:
            if isinstance(value := node.attributes.get(key), str):
                found.setdefault(value, []).append(node.name)
        if not found:
            raise ValueError(f"No node has the label `{key.removeprefix(keys.NODE_LABEL)}`.")
        return found

    def in_domain(self, topology: Topology, domain: str) -> list[str]:
        domains = self.domains(topology)
        if domain not in domains:
            raise ValueError(f"No node is in `{domain}`.{_hint(domain, sorted(domains))}")
        return domains[domain]

    def named(self, name: str) -> list[str]:
        if name in self.lost:
            raise ValueError(f"The node `{name}` is lost already.")
        if name not in (names := [node.name for node in self.nodes]):
            raise ValueError(f"No node is called `{name}`.{_hint(name, names)}")
        return [name]

    def labeled(self, described: LabeledNode) -> list[str]:
        test = node_test(described)
        test = swarm_test(test) if self.is_docker else test
        names = [node.name for node in self.remaining if model.holds(test, node.attributes)]
        if not names:
            raise ValueError(f"No node has {described}, so none would be lost.")
        return names


def state_in_files(paths: Sequence[str]) -> ClusterState:
    try:
        with collector_paused():
            return _state_of(sort_inputs((), paths), Origin("", paths[0], 1))
    except InputError as error:
        if error.problem != COMPOSE_AS_CLUSTER:
            raise
        raise InputError(error.origin, "This is a Compose file, not a cluster.") from None


def state_of_nodes(nodes: Sequence[object]) -> ClusterState:
    document = written_at(*callers_place(), {"nodes": _plain(nodes)})
    return _state_of(SortedFiles(cluster_files=[document]), document.origin())


def state_of_no_nodes() -> ClusterState:
    return ClusterState(SortedFiles(), (), Reading(), ())


def entries_of(key: str, mappings: Sequence[object]) -> list[Field]:
    """As if a file had them under that key."""
    document = written_at(*callers_place(), {key: _plain(mappings)})
    return Field(document, (), document.data)[key].items("")


def written_at(file: str | None, line: int | None, data: Mapping[str, object]) -> Document:
    """A document of which every part is said to be on one line of Python."""
    top = YamlMap(file or "<python>", line or 1)
    top.update(data)
    return Document(top.file, top)


def _state_of(inputs: SortedFiles, start: Origin) -> ClusterState:
    described = read_cluster_file(*inputs.cluster_files)
    docker = load.read_docker_dumps(inputs, ReadOptions())
    kubernetes = load.read_kubernetes_objects(inputs, ReadOptions())
    listed = [described.nodes, docker.nodes, kubernetes.nodes]
    nodes = load.nodes_by_name(node for part in listed for node in part)
    if not nodes:
        raise InputError(start, "The cluster has no node.")
    return ClusterState(inputs, tuple(nodes.values()), docker, tuple(described.running))


def _plain(value: object) -> object:
    """A copy in the types that a file would give."""
    if isinstance(value, Mapping):
        return {checks.instance(k, str, "Each key of a node"): _plain(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, str | int | float | None):
        return checks.plain(value)
    raise checks.wrong_type(value, "Each value of a node", "text, a number, a list or a mapping")


def _hint(word: str, known: Sequence[str]) -> str:
    return did_you_mean(word, known) or f" The cluster has {some_of(list(known), 5)}."
