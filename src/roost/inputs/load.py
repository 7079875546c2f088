"""From the paths on a command line to one `Problem`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from roost.formats.cluster_file import read_cluster_file
from roost.formats.reading import Reading, ReadOptions, collector_paused
from roost.formats.sources import STDIN
from roost.inputs.assembly import Parts, assemble
from roost.inputs.recognise import SortedFiles, sort_inputs
from roost.model import InputError, NodeInfo, Origin, Problem
from roost.model.findings import NOT_CHECKED

if TYPE_CHECKING:
    from roost.formats.kubernetes.listed import Listed
    from roost.formats.kubernetes.pod_index import PodIndex
    from roost.inputs.live import LiveCluster


class LoadedProblem(NamedTuple):
    problem: Problem
    pods: "PodIndex | None"


def load(
    files: Sequence[str],
    clusters: Sequence[str],
    options: ReadOptions,
    down: Sequence[str] = (),
    live: "LiveCluster | None" = None,
    listed: "Listed | None" = None,
) -> LoadedProblem:
    """`files` say what to place and `clusters` where. With no files, all that runs is `given`.

    `live`, or a cluster that is `listed` already, takes the place of `clusters`.
    """
    with collector_paused():
        inputs = sort_inputs(files, clusters)
        described = read_cluster_file(*inputs.cluster_files)
        listed = _list_kubernetes(live, inputs, options) if live else listed
        live = None if listed else live
        is_gateway = live.is_gateway() if live else has_fleet(inputs)
        if is_gateway and options.run_as is None:
            options = replace(options, run_as="engines")
        compose = _read_compose(inputs, options)
        stack = compose.stack or options.stack
        in_stack = replace(options, stack=stack)
        docker = live.docker(stack) if live else read_docker_dumps(inputs, in_stack)
        kubernetes = read_kubernetes_objects(inputs, options, listed)
        if not files:
            docker, kubernetes = _all_given(docker), _all_given(kubernetes)
        readings = compose, docker, kubernetes
        given = (w.given and not w.terminating for part in readings for w in part.workloads)
        if not any(given) and not options.may_be_empty:
            warnings = [*inputs.warnings, *(each for part in readings for each in part.warnings)]
            if not (options.to_check and any(each.code == NOT_CHECKED for each in warnings)):
                raise _no_workload(files, clusters, [each.why for each in warnings if files][:2])
        nodes = nodes_by_name([*described.nodes, *docker.nodes, *kubernetes.nodes])
        if not nodes and listed:
            raise InputError(Origin(""), "This Kubernetes cluster has no node.")
        if not nodes and not options.has_no_cluster:
            raise InputError(
                _start_of(clusters),
                "The cluster has no node. List some under `nodes:`, or add a --cluster with the "
                "output of `kubectl get nodes -o json` or of `docker node inspect NODE...`.",
            )
        parts = Parts(
            files=inputs,
            nodes=nodes,
            running=described.running,
            services=compose,
            docker=docker,
            kubernetes=kubernetes,
            is_gateway=is_gateway,
        )
        return LoadedProblem(assemble(parts, down, options.scale, options.horizon), kubernetes.pods)


def _all_given(reading: Reading) -> Reading:
    return replace(reading, workloads=[replace(each, given=True) for each in reading.workloads])


def _list_kubernetes(
    live: "LiveCluster", inputs: SortedFiles, options: ReadOptions
) -> "Listed | None":
    try:
        return live.kubernetes(inputs)
    except Exception:
        read_kubernetes_objects(inputs, options)  # A fault in the files is told first.
        raise


def _read_compose(inputs: SortedFiles, options: ReadOptions) -> Reading:
    if not inputs.compose:
        return Reading()
    from roost.formats.compose import read_compose

    return read_compose(inputs.compose, options)


def has_fleet(inputs: SortedFiles) -> bool:
    if not inputs.docker_dumps:
        return False
    from roost.formats.docker_json.snapshot import is_fleet

    return any(map(is_fleet, inputs.docker_dumps))


def read_docker_dumps(inputs: SortedFiles, options: ReadOptions) -> Reading:
    if not inputs.docker_dumps:
        return Reading()
    from roost.formats.docker_json import read_docker

    return read_docker(inputs.docker_dumps, options)


def read_kubernetes_objects(
    inputs: SortedFiles, options: ReadOptions, listed: "Listed | None" = None
) -> Reading:
    if not inputs.manifests and not inputs.kubernetes_dumps and not listed:
        return Reading()
    from roost.formats.kubernetes import read_kubernetes

    return read_kubernetes(inputs.manifests, inputs.kubernetes_dumps, options, listed)


def nodes_by_name(nodes: Iterable[NodeInfo]) -> dict[str, NodeInfo]:
    by_name: dict[str, NodeInfo] = {}
    for node in nodes:
        if node.name in by_name:
            first = by_name[node.name].origin.place
            raise InputError(
                node.origin, f"The node `{node.name}` is listed twice; the first is at {first}."
            )
        by_name[node.name] = node
    return by_name


def _no_workload(files: Sequence[str], clusters: Sequence[str], said: list[str]) -> InputError:
    problem = (
        "There is no workload to place: no Compose service, and no Pod, Deployment, ReplicaSet, "
        "StatefulSet, DaemonSet, Job or CronJob."
        if files
        else "Nothing runs in this cluster. Give a Compose file or manifests to place with -f."
    )
    return InputError(_start_of(files or clusters), " ".join([problem, *said]))


def _start_of(paths: Sequence[str]) -> Origin:
    if not paths:
        return Origin("")
    return Origin("", STDIN if paths[0] == "-" else paths[0], 1)
