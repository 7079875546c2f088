"""From the paths on a command line to one `Problem`."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from roost.formats import reconcile
from roost.formats.cluster_file import read_cluster_file
from roost.formats.documents import STDIN
from roost.formats.reading import Options, Reading
from roost.formats.recognise import Inputs, sort_inputs
from roost.formats.topologies import unknown_topologies
from roost.model import InputError, Node, Origin, Problem

_MANIFESTS_NEED_A_CLUSTER = (
    "These are Kubernetes manifests, so say which cluster to plan for with --cluster FILE. "
    "`kubectl get nodes,pods -A -o json > cluster.json` makes one."
)


def load_problem(
    files: Sequence[str],
    clusters: Sequence[str],
    options: Options,
    down: Sequence[str] = (),
    live: Callable[[str | None], Reading] | None = None,
    live_is_gateway: Callable[[], bool] = lambda: False,
) -> Problem:
    """`files` say what to place and `clusters` where. With no files, all that runs is `given`.

    `live` takes the place of `clusters`. It reads a Swarm or a gateway, given the name of the
    files' stack. For a gateway, Compose files are by default run on plain engines.
    """
    with collector_paused():
        inputs = sort_inputs(files, clusters)
        cluster_files = [read_cluster_file(document) for document in inputs.cluster_files]
        if live and inputs.manifests:
            raise InputError(inputs.manifests[0].origin(), _MANIFESTS_NEED_A_CLUSTER)
        is_gateway = live_is_gateway() if live else has_fleet(inputs)
        if is_gateway and options.run_as is None:
            options = replace(options, run_as="engines")
        compose = _read_compose(inputs, options)
        stack = compose.stack or options.stack
        in_stack = replace(options, stack=stack)
        docker = live(stack) if live else read_docker_dumps(inputs, in_stack)
        kubernetes = read_kubernetes_objects(inputs, options)
        readings = (compose, docker, kubernetes)
        warnings = [*inputs.warnings, *(each for part in readings for each in part.warnings)]
        notes = tuple(note for part in readings for note in part.notes)

        workloads = reconcile.replace_namesakes(compose, docker.workloads) + kubernetes.workloads
        if not files:
            workloads = [replace(workload, given=True) for workload in workloads]
        if not any(workload.given and not workload.terminating for workload in workloads):
            said = [warning.why for warning in warnings if files][:2]
            raise _no_workload(files, clusters, said)

        listed = [part.nodes for part in cluster_files] + [part.nodes for part in readings]
        nodes = nodes_by_name(node for part in listed for node in part)
        if not nodes:
            raise InputError(
                _start_of(clusters),
                "The cluster has no node. List some under `nodes:`, or add a --cluster with the "
                "output of `kubectl get nodes -o json` or of `docker node inspect NODE...`.",
            )

        if is_gateway:
            from roost.formats.docker_json.fleets import share_slots

            workloads = share_slots(nodes, workloads)
        reconcile.take_down(nodes, down)
        warnings += reconcile.forget_unknown_nodes(workloads, nodes)
        running = [entry for part in cluster_files for entry in part.running]
        reconcile.add_running(workloads, running, nodes, compose.uncounted | kubernetes.uncounted)
        settled = {workload.name for workload in kubernetes.workloads}
        reconcile.apply_scale(workloads, options.scale, settled)
        warnings += unknown_topologies(workloads, nodes.values())
        if inputs.docker_dumps:
            from roost.formats.docker_json.snapshot import withheld_labels

            warnings += withheld_labels(inputs.docker_dumps, workloads)
        return Problem(tuple(nodes.values()), tuple(workloads), tuple(warnings), notes)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Reading makes millions of objects and no cycles; collecting would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read_compose(inputs: Inputs, options: Options) -> Reading:
    if not inputs.compose:
        return Reading()
    from roost.formats.compose import read_compose

    return read_compose(inputs.compose, options)


def has_fleet(inputs: Inputs) -> bool:
    if not inputs.docker_dumps:
        return False
    from roost.formats.docker_json.snapshot import is_fleet

    return any(map(is_fleet, inputs.docker_dumps))


def read_docker_dumps(inputs: Inputs, options: Options) -> Reading:
    if not inputs.docker_dumps:
        return Reading()
    from roost.formats.docker_json import read_docker

    return read_docker(inputs.docker_dumps, options)


def read_kubernetes_objects(inputs: Inputs, options: Options) -> Reading:
    if not inputs.manifests and not inputs.kubernetes_dumps:
        return Reading()
    from roost.formats.kubernetes import read_kubernetes

    return read_kubernetes(inputs.manifests, inputs.kubernetes_dumps, options)


def nodes_by_name(nodes: Iterable[Node]) -> dict[str, Node]:
    by_name: dict[str, Node] = {}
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
