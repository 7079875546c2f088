"""roost decides where containers run.

Names are imported on first use, so that `import roost` and each command start quickly.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from roost.api.checks import Approximated, CannotExpress
    from roost.api.compose.writing import to_compose
    from roost.api.kubernetes.patches import to_patch
    from roost.api.kubernetes.writing import to_kubernetes
    from roost.api.labels import Comparison, Label, Match
    from roost.api.manifests.collection import Manifests
    from roost.api.nodes import Effect, LabeledNode, NamedNode, Node, TaintedNode, Topology
    from roost.api.planning.cluster import Cluster
    from roost.api.planning.draining import Blocker, Drain, DrainWave, drain
    from roost.api.planning.functions import Finding, check, explain, plan, rebalance
    from roost.api.planning.results import Explanation, Move, Plan, Reason, Rebalancing
    from roost.api.planning.sizing import SizedNode, Sizing, size
    from roost.api.pods import Namespaces, Pods
    from roost.api.updates import Recreate, Rolling
    from roost.api.verbs import Placeable, Rule, Spreadable
    from roost.api.workloads import CronJob, DaemonSet, Job, Pod, StatefulSet, Workload

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "compose.writing": ("to_compose",),
    "checks": ("Approximated", "CannotExpress"),
    "kubernetes.patches": ("to_patch",),
    "kubernetes.writing": ("to_kubernetes",),
    "labels": ("Comparison", "Label", "Match"),
    "manifests.collection": ("Manifests",),
    "nodes": ("Effect", "LabeledNode", "NamedNode", "Node", "TaintedNode", "Topology"),
    "planning.functions": ("Finding", "check", "explain", "plan", "rebalance"),
    "planning.draining": ("Blocker", "Drain", "DrainWave", "drain"),
    "planning.cluster": ("Cluster",),
    "planning.results": ("Explanation", "Move", "Plan", "Reason", "Rebalancing"),
    "planning.sizing": ("SizedNode", "Sizing", "size"),
    "pods": ("Namespaces", "Pods"),
    "updates": ("Recreate", "Rolling"),
    "verbs": ("Placeable", "Rule", "Spreadable"),
    "workloads": ("CronJob", "DaemonSet", "Job", "Pod", "StatefulSet", "Workload"),
}
__all__ = [
    "Approximated",
    "Blocker",
    "CannotExpress",
    "Cluster",
    "Comparison",
    "CronJob",
    "DaemonSet",
    "Drain",
    "DrainWave",
    "Effect",
    "Explanation",
    "Finding",
    "Job",
    "Label",
    "LabeledNode",
    "Manifests",
    "Match",
    "Move",
    "NamedNode",
    "Namespaces",
    "Node",
    "Placeable",
    "Plan",
    "Pod",
    "Pods",
    "Reason",
    "Rebalancing",
    "Recreate",
    "Rolling",
    "Rule",
    "SizedNode",
    "Sizing",
    "Spreadable",
    "StatefulSet",
    "TaintedNode",
    "Topology",
    "Workload",
    "check",
    "drain",
    "explain",
    "plan",
    "rebalance",
    "size",
    "to_compose",
    "to_kubernetes",
    "to_patch",
]

if not TYPE_CHECKING:  # Or a type checker would take any misspelt name to exist.

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"roost.api.{module}"), name)
        raise AttributeError(f"module 'roost' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
