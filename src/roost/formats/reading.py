"""What every reader is told, and what it gives back."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from roost.model import Node, Reason, Workload

if TYPE_CHECKING:
    from roost.formats.kubernetes.pod_index import PodIndex

MAX_REPLICAS = 10_000_000
MAX_REPLICAS_IN_ALL = 20_000_000


class Options(Struct, frozen=True, kw_only=True):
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

    nodes: list[Node] = []
    workloads: list[Workload] = []
    uncounted: set[str] = set()
    """Names of workloads whose file gives no count, so that a running namesake's count holds."""
    warnings: list[Reason] = []
    notes: list[str] = []
    stack: str | None = None
    """The stack or project that Compose files were read as."""
    pods: "PodIndex | None" = None
