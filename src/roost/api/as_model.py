"""What the verbs mean to the engine. Each rule's origin is the Python line that made it."""

from collections.abc import Iterable
from decimal import Decimal

from msgspec.structs import replace

from roost import model
from roost.api.kubernetes.pod_spec import REVISION_LABEL, peers_of
from roost.api.labels import NAME, Condition
from roost.api.nodes import LabeledNode, NamedNode, TaintedNode, Topology
from roost.api.pods import Pods
from roost.api.verbs import Placeable, Rule
from roost.model import Predicate, all_of, any_of, equals, keys


def with_intent(
    bare: model.WorkloadInfo, workload: Placeable, namespace: str
) -> model.WorkloadInfo:
    """`bare` is the workload as read from `bare_manifest`. `namespace` is for those with none."""
    meanings = _Meanings(bare, workload, namespace)
    tolerations = [_toleration(r.subject) for r in workload.rules if r.verb == "tolerate"]
    return replace(
        bare,
        rules=(*bare.rules, *(meanings.of(r) for r in workload.rules if r.verb != "tolerate")),
        tolerations=(*bare.tolerations, *tolerations),
    )


def node_test(nodes: NamedNode | LabeledNode) -> Predicate:
    return any_of(*(_all(term, keys.NODE_LABEL) for term in nodes.terms))


class _Meanings:
    def __init__(self, bare: model.WorkloadInfo, workload: Placeable, namespace: str) -> None:
        self._bare, self._workload, self._namespace = bare, workload, namespace

    def of(self, rule: Rule) -> model.Rule:
        origin = model.Origin(str(rule), rule.file, rule.line)
        if rule.topology is None:
            assert isinstance(rule.subject, NamedNode | LabeledNode)
            nodes = node_test(rule.subject)
            nodes = model.Not(nodes) if rule.verb == "avoid" else nodes
            return model.On(nodes, rule.weight, origin)
        topology = _topology(rule.topology)
        if rule.verb == "spread":
            return self._spread(rule, topology, origin)
        selector = self._selector(peers_of(self._workload, rule, self._namespace))
        if rule.verb == "colocate":
            return model.Near(selector, self._near_in(rule, selector), rule.weight, origin)
        # Of its own replicas, `at_most` includes this one; `Apart` counts the others.
        others = max((rule.at_most or 0) - (rule.subject is self._workload), 0)
        return model.Apart(selector, topology, others, rule.weight, origin)

    def _near_in(self, rule: Rule, selector: Predicate) -> tuple[model.TopologyKey, ...]:
        """A replica is the first of its group in all of the group's topologies, or in none."""
        rules = [rule]
        if rule.is_required and model.holds(selector, self._bare.attributes):
            rules += (
                each
                for each in self._workload.rules
                if each.verb == "colocate" and each.is_required
                if self._selector(peers_of(self._workload, each, self._namespace)) == selector
            )
        return tuple(dict.fromkeys(_topology(each.topology) for each in rules if each.topology))

    def _spread(
        self, rule: Rule, topology: model.TopologyKey, origin: model.Origin
    ) -> model.Spread:
        selector = self._selector(Pods(self._workload._own_pods))
        revision = self._bare.attributes.get(keys.LABEL + REVISION_LABEL)
        if rule.per_revision and isinstance(revision, str):
            selector = all_of(selector, equals(keys.LABEL + REVISION_LABEL, revision))
        # As in Kubernetes, only nodes that it could use, and that are in every topology, count.
        own = [each for each in self._workload.rules if each.verb != "tolerate"]
        rules = [*self._bare.rules, *(self.of(each) for each in own if each.topology is None)]
        usable = [r.predicate for r in rules if isinstance(r, model.On) and r.weight is None]
        divided = [
            model.Exists(_topology(each.topology).key)
            for each in own
            if each.verb == "spread" and each.topology and each.is_required == rule.is_required
        ]
        return model.Spread(
            selector,
            topology,
            rule.max_skew or 1,
            rule.weight,
            origin,
            min_domains=rule.min_domains or 1,
            among=all_of(*divided, *usable),
            counted=model.Counted.TOLERATED,
        )

    def _selector(self, pods: Pods) -> Predicate:
        namespaces = pods.namespaces
        where: Predicate
        if namespaces is None:
            where = equals(keys.NAMESPACE, self._workload.namespace or self._namespace)
        elif namespaces.names:
            where = model.OneOf(keys.NAMESPACE, frozenset(namespaces.names))
            if namespaces.tests:
                where = any_of(where, _all(namespaces.tests, keys.NAMESPACE_LABEL))
        else:
            where = _all(namespaces.tests, keys.NAMESPACE_LABEL)
        return all_of(where, _all(pods.tests, keys.LABEL))


def _topology(topology: Topology) -> model.TopologyKey:
    return model.TopologyKey(keys.NODE_LABEL + topology.key)


def _all(conditions: Iterable[Condition], prefix: str) -> Predicate:
    return all_of(*(_predicate(condition, prefix) for condition in conditions))


def _predicate(condition: Condition, prefix: str) -> Predicate:
    key = keys.NODE_NAME if condition.key == NAME else prefix + condition.key
    operator, values = condition.operator, condition.values
    if operator in ("Gt", "Lt"):
        return model.Compare(key, ">" if operator == "Gt" else "<", Decimal(values[0]), True)
    test = model.OneOf(key, frozenset(values)) if values else model.Exists(key)
    return test if operator in ("In", "Exists") else model.Not(test)


def _toleration(node: object) -> model.Toleration:
    assert isinstance(node, TaintedNode)
    return model.Toleration(
        node.key, node.value, node.effect and model.TaintEffect(node.effect.value)
    )
