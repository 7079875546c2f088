"""Checks the arguments that the planning functions share, and poses their problem."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from roost import model
from roost.analysis.question import Question
from roost.api import checks
from roost.api.kubernetes.writing import workloads_in
from roost.api.manifests.collection import Manifests
from roost.api.nodes import Topology
from roost.api.planning.cluster import Cluster
from roost.api.planning.problem import Posed, pose
from roost.api.verbs import Placeable
from roost.formats.reading import Horizon, ReadOptions

Workloads: TypeAlias = Iterable[Placeable | Manifests]


class CheckedQuestion(Question):
    """Checked arguments, and the problem that they pose."""

    def __init__(
        self,
        workloads: Workloads,
        cluster: Cluster,
        strategy: str,
        namespace: str | None,
        time_limit: float,
        horizon: Horizon = "applied",
        at: str | None = None,
        *,
        may_be_empty: bool = False,
    ) -> None:
        if isinstance(workloads, Placeable):
            hint = f"Put {workloads.name} in brackets, with any others that share the cluster."
            raise checks.wrong_type(workloads, "workloads", "a list", hint)
        may_be_empty = may_be_empty and workloads in ([], ())
        items: Sequence[object] = [workloads] if isinstance(workloads, Manifests) else ()
        if not items and not may_be_empty:
            items = checks.several(workloads, "workloads")
        bundles = [each for each in items if isinstance(each, Manifests)]
        if (
            not may_be_empty
            and len(bundles) == len(items)
            and not any(each.workloads for each in bundles)
        ):
            raise ValueError("There is no workload to place: none of these objects runs pods.")
        placeables = (
            checks.instance(each, Placeable, "Each of the workloads")
            for item in items
            for each in (item if isinstance(item, Manifests) else [item])
        )
        placed = () if may_be_empty else workloads_in(placeables)
        checks.instance(cluster, Cluster, "cluster", "Try Cluster.load(path).")
        if checks.instance(strategy, str, "strategy") not in ("spread", "pack"):
            raise ValueError(f'strategy must be "spread" or "pack", not {strategy!r}.')
        if isinstance(time_limit, bool) or not isinstance(time_limit, int | float):
            raise checks.wrong_type(time_limit, "time_limit", "a number of seconds")
        if not time_limit >= 0:
            raise ValueError(f"time_limit must be 0 seconds or more, not {time_limit}.")
        if namespace is not None:
            # A stack's name is freer than a namespace's.
            check = checks.text if cluster._state.is_docker else checks.dns_label
            check(namespace, "namespace")
        if at not in (None, "max"):
            raise ValueError(f'at must be "max" or None, not {at!r}.')
        options = ReadOptions(
            namespace=namespace, horizon=horizon, at_max=at == "max", may_be_empty=may_be_empty
        )
        super().__init__(model.Strategy(strategy), time_limit)
        with self.stage("read"):
            self.posed: Posed = pose(placed, bundles, cluster._state, options)


def listed(items: Iterable[object], what: str) -> list[object]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise checks.wrong_type(items, what, "a list")
    return list(items)


def words_for_losses(survive: Iterable[Topology]) -> list[str]:
    """As they would follow `--survive`."""
    lost = (
        checks.instance(each, Topology, "Each of survive") for each in listed(survive, "survive")
    )
    return ["node" if each == Topology.HOST else each.key for each in lost]
