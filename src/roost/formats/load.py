"""From the paths on a command line to one `Problem`."""

import gc
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec.structs import replace

from roost.formats import reconcile
from roost.formats.cluster_file import read_cluster_file
from roost.formats.reading import Options, Reading
from roost.formats.recognise import Inputs, sort_inputs
from roost.formats.sources import STDIN
from roost.formats.topologies import unknown_topologies
from roost.formats.volume_homes import with_homes
from roost.model import InputError, Node, Origin, Problem

if TYPE_CHECKING:
    from roost.formats.kubernetes.listed import Listed
    from roost.formats.kubernetes.pod_index import PodIndex


class Live(Protocol):
    """A live cluster, in place of --cluster."""

    def kubernetes(self, inputs: Inputs) -> "Listed | None":
        """`None` if the cluster that is meant is Docker's."""

    def is_gateway(self) -> bool:
        """For a gateway, Compose files are by default run on plain engines."""

    def docker(self, stack: str | None) -> Reading:
        """A Swarm or a gateway, given the name of the files' stack."""


class Loaded(NamedTuple):
    problem: Problem
    pods: "PodIndex | None"


def load_problem(
    files: Sequence[str], clusters: Sequence[str], options: Options, down: Sequence[str] = ()
) -> Problem:
    return load(files, clusters, options, down).problem


def load(
    files: Sequence[str],
    clusters: Sequence[str],
    options: Options,
    down: Sequence[str] = (),
    live: Live | None = None,
    listed: "Listed | None" = None,
) -> Loaded:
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
        readings = (compose, docker, kubernetes)
        warnings = [*inputs.warnings, *(each for part in readings for each in part.warnings)]
        notes = tuple(note for part in readings for note in part.notes)

        workloads = reconcile.replace_namesakes(compose, docker.workloads) + kubernetes.workloads
        if not files:
            workloads = [replace(workload, given=True) for workload in workloads]
        if not any(workload.given and not workload.terminating for workload in workloads):
            said = [warning.why for warning in warnings if files][:2]
            raise _no_workload(files, clusters, said)

        nodes = nodes_by_name([*described.nodes, *docker.nodes, *kubernetes.nodes])
        if described.nodes and kubernetes.workloads:
            from roost.formats.kubernetes.attachments import lift_unstated_limits

            lift_unstated_limits(nodes, kubernetes.workloads)
        if not nodes and listed:
            raise InputError(Origin(""), "This Kubernetes cluster has no node.")
        if not nodes:
            raise InputError(
                _start_of(clusters),
                "The cluster has no node. List some under `nodes:`, or add a --cluster with the "
                "output of `kubectl get nodes -o json` or of `docker node inspect NODE...`.",
            )

        if is_gateway:
            from roost.formats.compose.routes import NEEDS_GATEWAY
            from roost.formats.docker_json.fleets import share_slots

            notes = tuple(note for note in notes if note != NEEDS_GATEWAY)
            workloads = share_slots(nodes, workloads)
        reconcile.take_down(nodes, down)
        warnings += reconcile.forget_unknown_nodes(workloads, nodes)
        uncounted = compose.uncounted | kubernetes.uncounted
        reconcile.add_running(workloads, described.running, nodes, uncounted)
        settled = {workload.name for workload in kubernetes.workloads}
        reconcile.apply_scale(workloads, options.scale, settled)
        reconcile.check_replicas_in_all(workloads, len(nodes))
        workloads = with_homes(nodes.values(), workloads)
        warnings += unknown_topologies(workloads, nodes.values())
        if inputs.docker_dumps:
            from roost.formats.docker_json.snapshot import withheld_labels

            warnings += withheld_labels(inputs.docker_dumps, workloads)
        problem = Problem(tuple(nodes.values()), tuple(workloads), tuple(warnings), notes)
        return Loaded(problem, kubernetes.pods)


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


def _list_kubernetes(live: Live, inputs: Inputs, options: Options) -> "Listed | None":
    try:
        return live.kubernetes(inputs)
    except Exception:
        read_kubernetes_objects(inputs, options)  # A fault in the files is told first.
        raise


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


def read_kubernetes_objects(
    inputs: Inputs, options: Options, listed: "Listed | None" = None
) -> Reading:
    if not inputs.manifests and not inputs.kubernetes_dumps and not listed:
        return Reading()
    from roost.formats.kubernetes import read_kubernetes

    return read_kubernetes(inputs.manifests, inputs.kubernetes_dumps, options, listed)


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
