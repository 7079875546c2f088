"""The rules that concern other pods: affinity, anti-affinity and topology spread."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from msgspec import Struct

from roost.formats.kubernetes.labels import check_key
from roost.formats.kubernetes.objects import (
    LabelSelector,
    PodAffinity,
    PodAffinityTerm,
    SpreadConstraint,
)
from roost.formats.kubernetes.objects.affinity import PREFERRED, REQUIRED
from roost.formats.kubernetes.places import Place
from roost.formats.kubernetes.selectors import Worded, read_label_selector
from roost.model import (
    ALWAYS,
    NEVER,
    Apart,
    Counted,
    Exists,
    Near,
    Not,
    OneOf,
    Predicate,
    Rule,
    Spread,
    TopologyKey,
    all_of,
    any_of,
    equals,
    keys,
)

_WHEN = ("DoNotSchedule", "ScheduleAnyway")
_POLICIES = ("Honor", "Ignore")
_INT32 = 2**31


class Subject(Struct, frozen=True, gc=False):
    """The pod whose rules are being read."""

    namespace: str
    labels: Mapping[str, str]
    strict: bool


def check_weight(weight: int, place: Place) -> int:
    if not 1 <= weight <= 100:
        raise place.error("a preferred term needs a weight from 1 to 100", "weight")
    return weight


def read_pod_affinity(affinity: PodAffinity, pod: Subject, place: Place) -> list[Rule]:
    rules: list[Rule] = []
    if affinity.required:
        # One pod has to match all the terms at once, so they make one rule.
        terms = [
            _read_term(term, pod, place.at(REQUIRED, index))
            for index, term in enumerate(affinity.required)
        ]
        selector = all_of(*dict.fromkeys([selector for selector, _ in terms]))
        topologies = dict.fromkeys([_topology(term.topology_key) for term in affinity.required])
        text = "podAffinity " + " and ".join([text for _, text in terms])
        rules.append(Near(selector, tuple(topologies), None, place.origin(text, REQUIRED, 0)))
    for index, preferred in enumerate(affinity.preferred):
        here, term = place.at(PREFERRED, index), preferred.pod_affinity_term
        weight = check_weight(preferred.weight, here)
        selector, text = _read_term(term, pod, here.at("podAffinityTerm"))
        origin = here.origin(f"preferred podAffinity {text}")
        rules.append(Near(selector, (_topology(term.topology_key),), weight, origin))
    return rules


def read_pod_anti_affinity(affinity: PodAffinity, pod: Subject, place: Place) -> list[Rule]:
    rules: list[Rule] = []
    for index, term in enumerate(affinity.required):
        here = place.at(REQUIRED, index)
        selector, text = _read_term(term, pod, here)
        origin = here.origin(f"podAntiAffinity {text}")
        rules.append(Apart(selector, _topology(term.topology_key), 0, None, origin))
    for index, preferred in enumerate(affinity.preferred):
        here, term = place.at(PREFERRED, index), preferred.pod_affinity_term
        weight = check_weight(preferred.weight, here)
        selector, text = _read_term(term, pod, here.at("podAffinityTerm"))
        origin = here.origin(f"preferred podAntiAffinity {text}")
        rules.append(Apart(selector, _topology(term.topology_key), 0, weight, origin))
    return rules


def read_spreads(
    constraints: Sequence[SpreadConstraint],
    node_affinity: tuple[Predicate, ...],
    soft_weight: int,
    pod: Subject,
    place: Place,
) -> list[Rule]:
    """`node_affinity` holds the pod's node selector and its required node affinity."""
    topology_keys: dict[str, list[str]] = {when: [] for when in _WHEN}
    for index, constraint in enumerate(constraints):
        _check_spread(constraint, topology_keys, place.at(index))
        topology_keys[constraint.when_unsatisfiable].append(constraint.topology_key)
    rules: list[Rule] = []
    for index, constraint in enumerate(constraints):
        here = place.at(index)
        selector, text = _pod_selector(
            constraint.label_selector, constraint.match_label_keys, (), pod, here
        )
        if not text:  # Here alone, an empty selector counts no pods.
            selector, text = NEVER, "no pods"
        hard = constraint.when_unsatisfiable == "DoNotSchedule"
        text = f"topologySpread {text} by {constraint.topology_key}, maxSkew {constraint.max_skew}"
        rules.append(
            Spread(
                _both(_namespace(pod.namespace), selector),
                _topology(constraint.topology_key),
                constraint.max_skew,
                None if hard else soft_weight,
                here.origin(text if hard else f"preferred {text}"),
                constraint.min_domains or 1,
                _eligible(
                    tuple(topology_keys[constraint.when_unsatisfiable]),
                    node_affinity if constraint.node_affinity_policy == "Honor" else (),
                ),
                Counted.TOLERATED if constraint.node_taints_policy == "Honor" else Counted.ALL,
            )
        )
    return rules


def _check_spread(
    constraint: SpreadConstraint, earlier: Mapping[str, list[str]], place: Place
) -> None:
    when = constraint.when_unsatisfiable
    if not 1 <= constraint.max_skew < _INT32:
        raise place.error("a spread constraint needs a maxSkew of 1 or more", "maxSkew")
    if not constraint.topology_key:
        raise place.error("a spread constraint needs a topologyKey", "topologyKey")
    if when not in _WHEN:
        raise place.not_one_of("whenUnsatisfiable", when, _WHEN)
    if constraint.topology_key in earlier[when]:
        raise place.error(f"there is already a {when} constraint for {constraint.topology_key}")
    if constraint.min_domains is not None:
        if not 1 <= constraint.min_domains < _INT32:
            raise place.error("minDomains must be 1 or more", "minDomains")
        if when != "DoNotSchedule":
            raise place.error("minDomains needs `whenUnsatisfiable: DoNotSchedule`", "minDomains")
    if constraint.node_affinity_policy not in _POLICIES:
        raise place.not_one_of("nodeAffinityPolicy", constraint.node_affinity_policy, _POLICIES)
    if constraint.node_taints_policy not in _POLICIES:
        raise place.not_one_of("nodeTaintsPolicy", constraint.node_taints_policy, _POLICIES)


def _read_term(term: PodAffinityTerm, pod: Subject, place: Place) -> Worded:
    if not term.topology_key:
        raise place.error("a pod affinity term needs a topologyKey, such as kubernetes.io/hostname")
    if pod.strict:
        check_key(term.topology_key, place, "topologyKey")
    selector, text = _pod_selector(
        term.label_selector, term.match_label_keys, term.mismatch_label_keys, pod, place
    )
    namespaces, where = _namespaces(term, pod, place)
    return _both(namespaces, selector), f"{text or 'any pod'}{where} by {term.topology_key}"


def _namespaces(term: PodAffinityTerm, pod: Subject, place: Place) -> Worded:
    if term.namespace_selector is None and not term.namespaces:
        return _namespace(pod.namespace), ""
    choices: list[Predicate] = []
    words = list(term.namespaces)
    if term.namespaces:
        choices.append(OneOf(keys.NAMESPACE, frozenset(term.namespaces)))
    if term.namespace_selector is not None:
        selected, text = read_label_selector(
            term.namespace_selector,
            keys.NAMESPACE_LABEL,
            place.at("namespaceSelector"),
            strict=pod.strict,
        )
        if not text:
            return ALWAYS, " in any namespace"
        choices.append(selected)
        words.append(f"namespaces with {text}")
    return any_of(*choices), f" in {' or '.join(words)}"


def _pod_selector(
    selector: LabelSelector | None,
    match_keys: Sequence[str],
    mismatch_keys: Sequence[str],
    pod: Subject,
    place: Place,
) -> Worded:
    """The selector with the pod's own values merged in, as the API server does at creation."""
    if selector is None:
        if pod.strict and (match_keys or mismatch_keys):
            field = "matchLabelKeys" if match_keys else "mismatchLabelKeys"
            raise place.error(f"{field} needs a labelSelector", field)
        return NEVER, "no pods"
    predicate, text = read_label_selector(
        selector, keys.LABEL, place.at("labelSelector"), strict=pod.strict
    )
    if not match_keys and not mismatch_keys:
        return predicate, text
    parts, words = [predicate], [text] if text else []
    expressions = {requirement.key for requirement in selector.match_expressions}
    for field, label_keys in ("matchLabelKeys", match_keys), ("mismatchLabelKeys", mismatch_keys):
        same = field == "matchLabelKeys"
        for index, key in enumerate(label_keys):
            if pod.strict:
                check_key(key, place, field, index)
                if same and key in mismatch_keys:
                    raise place.error(f"{key} is in mismatchLabelKeys too", field, index)
                if (
                    same
                    and key in pod.labels
                    and (key in expressions or key in selector.match_labels)
                ):
                    raise place.error(f"{key} is in the labelSelector too", field, index)
            if key in pod.labels and (pod.strict or key not in expressions):
                test = equals(keys.LABEL + key, pod.labels[key])
                parts.append(test if same else Not(test))
                words.append(f"{'same' if same else 'other'} {key}")
    return all_of(*parts), ",".join(words)


def _both(namespaces: Predicate, selector: Predicate) -> Predicate:
    return NEVER if selector is NEVER else all_of(selector, namespaces)


@lru_cache(maxsize=1024)
def _namespace(name: str) -> Predicate:
    return equals(keys.NAMESPACE, name)


@lru_cache(maxsize=256)
def _topology(label: str) -> TopologyKey:
    return TopologyKey(keys.NODE_LABEL + label)


@lru_cache(maxsize=1024)
def _eligible(topology_keys: tuple[str, ...], node_affinity: tuple[Predicate, ...]) -> Predicate:
    return all_of(*[Exists(keys.NODE_LABEL + key) for key in topology_keys], *node_affinity)
