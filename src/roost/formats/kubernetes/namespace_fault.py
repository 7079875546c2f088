"""A fault of kube-scheduler 1.34.3 that changes which nodes admit a pod.

It tests the namespaceSelector of an incoming pod's own terms against no labels at all, as well as
against each namespace's. So one made only of NotIn and DoesNotExist picks every namespace. The
terms of pods that are already placed are read correctly.

https://github.com/kubernetes/kubernetes/issues/141526
"""

from msgspec.structs import replace

from roost.formats.kubernetes.objects import LabelSelector, PodAffinity, PodAffinityTerm, PodSpec
from roost.formats.kubernetes.objects.affinity import REQUIRED
from roost.formats.kubernetes.places import Place
from roost.formats.kubernetes.selectors import read_label_selector
from roost.model import RuleReason
from roost.model.predicates import holds

_WHY = (
    "through a fault, kube-scheduler 1.34.3 takes this to pick every namespace, so roost does too; "
    "add an In or Exists test, or list the namespaces"
)


def as_scheduler_reads(
    spec: PodSpec, place: Place, warnings: list[RuleReason], strict: bool
) -> PodSpec:
    """The spec of a pod that is yet to be placed, with such selectors in required terms emptied."""

    def read_term(term: PodAffinityTerm, here: Place) -> PodAffinityTerm:
        if term.namespace_selector is None:
            return term
        here = here.at("namespaceSelector")
        selector, text = read_label_selector(term.namespace_selector, "", here, strict=strict)
        if not text or not holds(selector, {}):
            return term
        warnings.append(here.warning(f"namespaceSelector {text}", _WHY))
        return replace(term, namespace_selector=LabelSelector())

    def read_side(side: PodAffinity | None, field: str) -> PodAffinity | None:
        if side is None or all(term.namespace_selector is None for term in side.required):
            return side
        here = place.at("affinity", field, REQUIRED)
        terms = [read_term(term, here.at(index)) for index, term in enumerate(side.required)]
        return replace(side, required=tuple(terms))

    if (affinity := spec.affinity) is None:
        return spec
    near = read_side(affinity.pod_affinity, "podAffinity")
    apart = read_side(affinity.pod_anti_affinity, "podAntiAffinity")
    if near is affinity.pod_affinity and apart is affinity.pod_anti_affinity:
        return spec
    return replace(spec, affinity=replace(affinity, pod_affinity=near, pod_anti_affinity=apart))
