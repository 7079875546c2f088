"""The rules that choose nodes by their labels: node selectors and node affinity."""

from collections.abc import Mapping
from typing import NamedTuple

from roost.formats.documents import Path
from roost.formats.kubernetes.catalogue import Placed
from roost.formats.kubernetes.labels import check_labels
from roost.formats.kubernetes.objects import NodeAffinity, PodSpec, RuntimeClass
from roost.formats.kubernetes.objects.affinity import PREFERRED, REQUIRED
from roost.formats.kubernetes.peers import check_weight
from roost.formats.kubernetes.places import Place
from roost.formats.kubernetes.selectors import read_node_selector, read_node_term
from roost.model import Exists, Not, On, Predicate, any_of, equals, keys


class UnboundRule(NamedTuple):
    """An On rule without its document, so that pods written alike can share it."""

    predicate: Predicate
    weight: int | None
    text: str
    path: Path


def read_node_rules(
    selector: Mapping[str, str], affinity: NodeAffinity | None, place: Place, strict: bool
) -> list[UnboundRule]:
    if strict:
        check_labels(selector, place, "nodeSelector")
    rules = [
        UnboundRule(
            equals(keys.NODE_LABEL + key, value),
            None,
            f"nodeSelector {key}={value}",
            ("nodeSelector", key),
        )
        for key, value in selector.items()
    ]
    if affinity is None:
        return rules
    if affinity.required is not None:
        path: Path = ("affinity", "nodeAffinity", REQUIRED)
        test, text = read_node_selector(affinity.required, place.at(*path), strict=strict)
        rules.append(UnboundRule(test, None, f"nodeAffinity {text}", path))
    for index, term in enumerate(affinity.preferred):
        path = ("affinity", "nodeAffinity", PREFERRED, index)
        weight = check_weight(term.weight, place.at(*path))
        if term.preference.match_expressions or term.preference.match_fields:
            # The API server doesn't check the values in a preferred term.
            test, text = read_node_term(
                term.preference, place.at(*path, "preference"), strict=False
            )
            rules.append(UnboundRule(test, weight, f"preferred nodeAffinity {text}", path))
    return rules


def read_runtime_rules(placed: Placed[RuntimeClass], spec: PodSpec, place: Place) -> list[On]:
    runtime, where = placed
    rules = []
    for key, value in runtime.scheduling.node_selector.items():
        text = f"RuntimeClass {runtime.metadata.name} selects {key}={value}"
        if key not in spec.node_selector:
            origin = where.origin(text, "scheduling", "nodeSelector", key)
            rules.append(On(equals(keys.NODE_LABEL + key, value), None, origin))
        elif spec.node_selector[key] != value:
            raise place.error(f"{text}, which this contradicts", "nodeSelector", key)
    return rules


def read_feature_rules(spec: PodSpec, place: Place) -> list[On]:
    """A node from a cluster file can't declare any, and is taken to have them all."""
    needed = []
    for container in *spec.containers, *spec.init_containers:
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                needed = [("RestartAllContainersOnContainerExits", rule.action)]
    if spec.host_network and not spec.host_users:
        needed.append(("UserNamespacesHostNetworkSupport", "hostNetwork without hostUsers"))
    if not needed:
        return []
    return [
        On(
            any_of(equals(keys.NODE_FEATURES, feature), Not(Exists(keys.NODE_FEATURES))),
            origin=place.origin(text),
            why=f"the node doesn't declare the feature {feature}",
        )
        for feature, text in needed
    ]
