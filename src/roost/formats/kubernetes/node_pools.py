"""Karpenter's NodePools, and what keeps a node from being removed."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from roost.formats.kubernetes.nodes import read_taint
from roost.formats.kubernetes.objects import NodePoolObject, NodeSelectorTerm, Requirement, Volume
from roost.formats.kubernetes.places import Place
from roost.formats.kubernetes.quantities import model_amount, read_quantities
from roost.formats.kubernetes.selectors import read_node_term
from roost.model import ALWAYS, NodeInfo, OneOf, Predicate, all_of, keys
from roost.model.node import NodePool

_POOL_LABEL = "karpenter.sh/nodepool"
_INCLUSIVE = {"Gte": ("Gt", -1), "Lte": ("Lt", 1)}


def read_node_pool(pool: NodePoolObject, place: Place) -> NodePool:
    """Its `startupTaints` go by themselves, and so keep no pod out."""
    template, here = pool.spec.template, place.at("spec", "template", "spec")
    requirements: dict[str, Predicate] = {}
    for index, each in enumerate(map(_exclusive, template.spec.requirements)):
        term, key = NodeSelectorTerm(match_expressions=(each,)), keys.NODE_LABEL + each.key
        test, _ = read_node_term(term, here.at("requirements", index), strict=False)
        requirements[key] = all_of(requirements.get(key, ALWAYS), test)
    labels = {**template.metadata.labels, _POOL_LABEL: pool.metadata.name}
    limits = read_quantities(pool.spec.limits, place, "spec", "limits")
    return NodePool(
        name=pool.metadata.name,
        label=keys.NODE_LABEL + _POOL_LABEL,
        labels={keys.NODE_LABEL + key: value for key, value in labels.items()},
        requirements=requirements,
        taints=tuple(
            read_taint(t, here.at("taints", n)) for n, t in enumerate(template.spec.taints)
        ),
        limits={resource: model_amount(resource, amount) for resource, amount in limits.items()},
        origin=place.origin(f"NodePool {pool.metadata.name}", "spec", "limits"),
    )


def _exclusive(test: Requirement) -> Requirement:
    """Kubernetes' own selectors have only `Gt` and `Lt`."""
    if test.operator not in _INCLUSIVE or len(test.values) != 1 or not test.values[0].isdecimal():
        return test
    operator, step = _INCLUSIVE[test.operator]
    return replace(test, operator=operator, values=(str(int(test.values[0][:18]) + step),))


def keeping_data(nodes: Sequence[NodeInfo], volumes: Iterable[Volume]) -> list[NodeInfo]:
    """A node with a claimed local volume has data, even while no pod uses it."""
    homes: dict[str, set[str]] = {}
    for spec in (each.spec for each in volumes):
        required = spec.node_affinity.required
        if required and spec.claim_ref and (spec.local is not None or spec.host_path is not None):
            for test in (
                t for term in required.node_selector_terms for t in term.match_expressions
            ):
                homes.setdefault(keys.NODE_LABEL + test.key, set()).update(test.values)
    tests = [OneOf(key, frozenset(values)) for key, values in homes.items()]
    return [
        replace(node, is_kept=True)
        if any(node.attributes.get(t.key) in t.values for t in tests)
        else node
        for node in nodes
    ]
