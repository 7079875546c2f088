"""What every reader is told, and what it gives back."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from roost.model import NodeInfo, RuleReason, WorkloadInfo

if TYPE_CHECKING:
    from roost.formats.kubernetes.pod_index import PodIndex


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
    reports_misplaced_keys: bool = False
    """Whether a Compose key that Docker refuses is a warning, so that all of them can be told."""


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
    pods: "PodIndex | None" = None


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
