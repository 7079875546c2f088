"""Writes a workload's rules into a Kubernetes pod spec, beside those that it has already."""

import copy
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from roost.api import checks, terms
from roost.api.checks import Approximated, CannotExpress
from roost.api.labels import NAME, Condition
from roost.api.nodes import LabeledNode, NamedNode, TaintedNode, Term
from roost.api.pods import Namespaces, Pods
from roost.api.verbs import Placeable, Rule

Json: TypeAlias = dict[str, Any]

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
REVISION_LABEL = "pod-template-hash"
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_PATHS = {"Pod": ("spec",), "CronJob": ("spec", "jobTemplate", "spec", "template", "spec")}


def pod_spec_path(manifest: Json) -> tuple[str, ...]:
    group = manifest.get("apiVersion", "").rpartition("/")[0]
    custom = custom_pod_spec_path(manifest) if "." in group else None
    return custom or _PATHS.get(manifest["kind"], ("spec", "template", "spec"))


def custom_pod_spec_path(manifest: Json) -> tuple[str, ...] | None:
    """If it has just one pod template, and that is in no list."""
    from roost.formats.kubernetes.custom_kinds import templates_in

    paths = [path for path, *_ in templates_in(manifest)]
    if len(paths) != 1 or not all(isinstance(step, str) for step in paths[0]):
        return None
    return (*map(str, paths[0]), "spec")


def pod_in(manifest: Json) -> Json:
    """The pod template, or a Pod itself: what has the pods' `metadata` and `spec`."""
    for key in pod_spec_path(manifest)[:-1]:
        manifest = manifest[key]
    return manifest


def add_rules(manifest: Json, workload: Placeable, namespace: str | None) -> Json:
    """Changes the manifest, and gives it back."""
    pod = pod_in(manifest)
    pod["spec"] = with_rules(pod["spec"], workload, namespace)
    return manifest


def with_rules(spec: Json, workload: Placeable, namespace: str | None = None) -> Json:
    """A copy of the pod spec. `namespace` is that of workloads which name none, if it is known."""
    spec = copy.deepcopy(spec)
    for rule in workload.rules:
        if spec.get("nodeName") and not _kubelet_heeds(rule):
            why = f"the manifest has nodeName: {spec['nodeName']}, which bypasses the scheduler"
            raise _cannot(rule, why)
        try:
            if rule.verb == "tolerate":
                _append_once(spec, ["tolerations"], _toleration(rule))
            elif rule.verb == "spread":
                _add_spread(spec, workload, rule)
            elif rule.verb in ("colocate", "separate"):
                _add_peer_rule(spec, workload, rule, namespace)
            else:
                _add_node_rule(spec, rule)
        except OverflowError:
            why = f"it needs more than {terms.MOST_TERMS} node selector terms"
            raise _cannot(rule, why) from None
    return spec


def _node_terms(rule: Rule) -> list[Term]:
    """The nodes that meet an `attract`, `avoid` or `assign`. For a weight, none fits two terms."""
    assert isinstance(rule.subject, NamedNode | LabeledNode)
    if rule.verb == "avoid":
        return terms.negated(rule.subject.terms)
    return list(rule.subject.terms) if rule.is_required else terms.disjoint(rule.subject.terms)


def peers_of(workload: Placeable, rule: Rule, namespace: str | None) -> Pods:
    """What a `colocate` or `separate` picks."""
    other = rule.subject
    if isinstance(other, Pods):
        return other
    assert isinstance(other, Placeable)
    if not other._own_pods:
        raise _cannot(rule, f"the pods of {other} have no label to pick them by")
    if other.namespace is None and workload.namespace is None:
        return Pods(other._own_pods)
    if home := other.namespace or namespace:
        return Pods(other._own_pods, Namespaces((home,)))
    raise _cannot(
        rule,
        f"{other} has no namespace, so Kubernetes would look for it in {workload.namespace}. "
        "Give it one, or pass namespace=",
    )


def _label_selector(tests: Iterable[Condition]) -> Json:
    selector: Json = {}
    for test in tests:
        is_plain = test.operator == "In" and len(test.values) == 1
        if is_plain and test.key not in selector.get("matchLabels", ()):
            selector.setdefault("matchLabels", {})[test.key] = test.values[0]
        else:
            selector.setdefault("matchExpressions", []).append(_requirement(test))
    return selector


def _kubelet_heeds(rule: Rule) -> bool:
    return rule.verb in ("tolerate", "attract", "avoid") and rule.is_required


def _add_node_rule(spec: Json, rule: Rule) -> None:
    assert isinstance(rule.subject, NamedNode | LabeledNode)
    names = [each.values[0] for term in rule.subject.terms for each in term if each.key == NAME]
    if not all(map(checks.is_subdomain, names)):
        raise _cannot(rule, "a node's name there is lower-case letters, digits, '-' and '.'")
    written = [_node_term(term) for term in _node_terms(rule)]
    if not written:
        raise _cannot(rule, "no node could ever meet it")
    comparing = sum(map(terms.compares, rule.subject.terms))
    if comparing > 0 if rule.verb == "avoid" else comparing > 1 and not rule.is_required:
        _warn(rule, "on Kubernetes, a node whose compared label is not a whole number may miss it")
    if not rule.is_required:
        preferred = _list_at(spec, ["affinity", "nodeAffinity", PREFERRED])
        preferred += ({"weight": rule.weight, "preference": term} for term in written)
        return
    # Terms are alternatives, so a second requirement must go into each of the first's.
    required = _list_at(spec, ["affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"])
    earlier = [term for term in required if any(term.values())] if required else [{}]
    joined = [_joined(one, other) for one in earlier for other in written]
    if len(joined) > terms.MOST_TERMS:
        raise OverflowError
    required[:] = _distinct(joined) or required


def _node_term(term: Term) -> Json:
    parts = {
        "matchExpressions": [_requirement(each) for each in term if each.key != NAME],
        "matchFields": [_requirement(each) for each in term if each.key == NAME],
    }
    return {field: listed for field, listed in parts.items() if listed}


def _joined(one: Json, other: Json) -> Json:
    both = {field: [*(one.get(field) or ()), *other.get(field, ())] for field in {**one, **other}}
    return copy.deepcopy({field: _distinct(listed) for field, listed in both.items() if listed})


def _requirement(test: Condition) -> Json:
    values = {"values": list(test.values)} if test.values else {}
    key = "metadata.name" if test.key == NAME else test.key
    return {"key": key, "operator": test.operator, **values}


def _toleration(rule: Rule) -> Json:
    node = rule.subject
    assert isinstance(node, TaintedNode)
    fields = {
        "key": node.key,
        "operator": "Exists" if node.value is None else "Equal",
        "value": node.value,
        "effect": node.effect and node.effect.value,
        "tolerationSeconds": node.evict_after,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _add_peer_rule(spec: Json, workload: Placeable, rule: Rule, namespace: str | None) -> None:
    assert rule.topology is not None
    if (rule.at_most or 0) > (rule.subject is workload):
        hint = "; spread() may do" if rule.subject is workload else ""
        raise _cannot(rule, f"anti-affinity allows no other replica in a domain{hint}")
    pods = peers_of(workload, rule, namespace)
    term = {
        "labelSelector": _label_selector(pods.tests),
        **_namespace_fields(pods.namespaces),
        "topologyKey": rule.topology.key,
    }
    kind = "podAffinity" if rule.verb == "colocate" else "podAntiAffinity"
    if not rule.is_required:
        preferred = {"weight": rule.weight, "podAffinityTerm": term}
        _list_at(spec, ["affinity", kind, PREFERRED]).append(preferred)
        return
    earlier = _list_at(spec, ["affinity", kind, REQUIRED]) if rule.verb == "colocate" else []
    home = workload.namespace or namespace
    if any(_picks(each, home) != _picks(term, home) for each in earlier):
        raise _cannot(
            rule,
            "it wants one pod that matches all required affinity terms at once, so a second one "
            "would leave the pod pending. Give one of them a weight",
        )
    _append_once(spec, ["affinity", kind, REQUIRED], term)


def _picks(term: Json, home: str | None) -> tuple[object, ...]:
    selector, names = term.get("namespaceSelector"), set(term.get("namespaces") or ())
    if selector is None and not names:
        names = {home}
    own_values = [term.get(field) or [] for field in ("matchLabelKeys", "mismatchLabelKeys")]
    return term.get("labelSelector"), own_values, names, selector


def _namespace_fields(namespaces: Namespaces | None) -> Json:
    if namespaces is None:
        return {}
    named, tests = {"namespaces": list(namespaces.names)}, namespaces.tests
    if namespaces.names and not tests:
        return named
    if tests and all(test.operator in ("NotIn", "DoesNotExist") for test in tests):
        # kube-scheduler 1.34 takes only negative tests to pick every namespace. All have this one.
        tests = (*tests, Condition(_NAMESPACE_NAME, "Exists"))
    return {**(named if namespaces.names else {}), "namespaceSelector": _label_selector(tests)}


def _add_spread(spec: Json, workload: Placeable, rule: Rule) -> None:
    assert rule.topology is not None
    if not workload._own_pods:
        raise _cannot(rule, f"the pods of {workload} have no label to pick them by")
    constraint: Json = {
        "maxSkew": rule.max_skew,
        "topologyKey": rule.topology.key,
        "whenUnsatisfiable": "DoNotSchedule" if rule.is_required else "ScheduleAnyway",
        "labelSelector": _label_selector(workload._own_pods),
        # Or a node that it can never use would count as an empty domain, and block the others.
        "nodeTaintsPolicy": "Honor",
    }
    if rule.min_domains:
        constraint["minDomains"] = rule.min_domains
    if rule.per_revision and workload.kind == "Deployment":
        constraint["matchLabelKeys"] = [REVISION_LABEL]
    if rule.weight and any(other.weight and other is not rule for other in workload.rules):
        why = "Kubernetes gives a preferred spread no weight, so it ranks by the scheduler's own"
        _warn(rule, why)
    constraints = _list_at(spec, ["topologySpreadConstraints"])
    identity = ("topologyKey", "whenUnsatisfiable")
    for earlier in constraints:
        if all(earlier.get(field) == constraint[field] for field in identity):
            _narrow(earlier, constraint, rule)
            return
    constraints.append(constraint)


def _narrow(earlier: Json, constraint: Json, rule: Rule) -> None:
    """Kubernetes allows one constraint of a kind for each topology."""
    numbers = ("maxSkew", "minDomains")
    fields = (earlier.keys() | constraint.keys()) - set(numbers)
    if differing := sorted(name for name in fields if earlier.get(name) != constraint.get(name)):
        raise _cannot(
            rule,
            f"there is already a spread by that topology, which differs in {', '.join(differing)}."
            " Only one is allowed, so change that one, or take it out of the manifest",
        )
    earlier["maxSkew"] = min(earlier["maxSkew"], constraint["maxSkew"])
    if domains := max(each.get("minDomains") or 0 for each in (earlier, constraint)):
        earlier["minDomains"] = domains


def _list_at(spec: Json, path: Sequence[str]) -> list[Any]:
    for key in path[:-1]:
        spec[key] = spec.get(key) or {}
        spec = spec[key]
    listed = spec[path[-1]] = spec.get(path[-1]) or []
    return listed


def _append_once(spec: Json, path: Sequence[str], item: Json) -> None:
    if item not in (listed := _list_at(spec, path)):
        listed.append(item)


def _distinct(items: Sequence[Json]) -> list[Json]:
    return [item for index, item in enumerate(items) if item not in items[:index]]


def _warn(rule: Rule, why: str) -> None:
    warnings.warn(Approximated(f"{rule._cited()}: {why}."), stacklevel=1)


def _cannot(rule: Rule, why: str) -> CannotExpress:
    return CannotExpress(f"{rule._cited()} can't be written for Kubernetes: {why}.")
