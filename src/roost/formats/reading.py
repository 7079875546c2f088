"""What every reader is told, and what it gives back."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from roost.model import Budget, NodeInfo, RuleReason, WorkloadInfo
from roost.model.admission import Supply
from roost.model.node import NodePool

if TYPE_CHECKING:
    from roost.formats.docker_json.fleet_snapshot import FleetSnapshot
    from roost.formats.kubernetes.pod_index import PodIndex
    from roost.formats.storage import EngineMounts


Horizon = Literal["now", "running", "applied"]
"""The cluster as a scheduler sees it now; with what runs on dead nodes lost; or also with the
files applied, so that edited replicas are replaced and refused ones are never made."""


class ReadOptions(Struct, frozen=True, kw_only=True):
    """How the files would be deployed."""

    stack: str | None = None
    namespace: str | None = None
    run_as: Literal["stack", "engines"] | None = None
    scale: Mapping[str, int] = {}
    """Replica counts by workload name, which override the files."""
    profiles: tuple[str, ...] = ()
    env_files: tuple[str, ...] = ()
    environ: Mapping[str, str] = {}
    """The variables that Compose files may use. Readers never look at the process's own."""
    at_max: bool = False
    """Whether autoscaled workloads are at their maximum."""
    horizon: Horizon = "applied"
    to_check: bool = False
    """Whether to tell all that is amiss: a Compose key that Docker refuses is then a warning."""
    may_be_empty: bool = False
    """Whether the question makes sense with no workload."""
    has_no_cluster: bool = False
    """Whether it starts from no nodes."""


class Reading(Struct, kw_only=True):
    """One reader's share of a problem."""

    nodes: list[NodeInfo] = []
    workloads: list[WorkloadInfo] = []
    uncounted: set[str] = set()
    """Names of workloads whose file gives no count, so that a running namesake's count holds."""
    warnings: list[RuleReason] = []
    notes: list[str] = []
    stack: str | None = None
    """The stack or project that Compose files were read as."""
    budgets: list[Budget] = []
    pools: list[NodePool] = []
    supplies: dict[str, list[Supply]] = {}
    """By resource."""
    pods: "PodIndex | None" = None
    mounts: "dict[str, EngineMounts]" = {}
    """By service, for those on plain engines."""
    fleets: "list[FleetSnapshot]" = []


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
