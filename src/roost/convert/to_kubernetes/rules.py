"""The rules of a Compose service as calls of the verbs."""

import re
from collections.abc import Callable, Mapping

from roost import model
from roost.api import checks
from roost.api.labels import Label, Match
from roost.api.nodes import LabeledNode, Topology
from roost.api.pods import Namespaces, Pods
from roost.api.verbs import Placeable, Spreadable
from roost.api.workloads import OWN_LABEL
from roost.convert.to_kubernetes.nodes import NodeLifter
from roost.model import keys
from roost.model.predicates import holds, tests_in
from roost.model.wording import some_of


def dns_name(name: str) -> str:
    spelt = re.sub(r"[^a-z0-9-]", "-", name.lower()).strip("-")[:63].rstrip("-")
    return checks.dns_label(spelt, f"The name for `{name}`")


class RuleLifter:
    """For one rule. What can't be said is a `ValueError`, and `warn` is told of each difference.

    `siblings` has each service of the project, and what it has become, by `STACK/SERVICE`.
    """

    def __init__(
        self,
        service: model.WorkloadInfo,
        siblings: Mapping[str, tuple[model.WorkloadInfo, Placeable]],
        warn: Callable[[str], None],
    ) -> None:
        self._service, self._siblings, self._warn = service, siblings, warn
        self._workload = siblings[str(service.attributes[keys.WORKLOAD])][1]
        self._nodes = NodeLifter(warn)

    def add(self, rule: model.Rule) -> None:
        if isinstance(rule, model.On):
            self._on(rule)
        elif isinstance(rule, model.Spread):
            self._spread(rule)
        elif isinstance(rule, model.Near | model.Apart):
            self._peers(rule)
        else:
            raise ValueError("it has no such rule")

    def _on(self, rule: model.On) -> None:
        if {test.key for test in tests_in(rule.predicate)} == {keys.NODE_PLUGINS}:
            self._warn("this is left out, since Kubernetes has no Docker plugins")
            return
        terms = self._nodes.terms(rule.predicate)
        if not terms and rule.weight is None:
            raise ValueError(rule.why or "no node could ever meet it")
        if not terms:
            self._warn("this is left out, since no node could ever meet it")
        elif terms != [()]:
            self._workload.attract(LabeledNode(tuple(terms)), weight=rule.weight)

    def _spread(self, rule: model.Spread) -> None:
        if not isinstance(self._workload, Spreadable):
            if rule.weight is None:
                raise ValueError("a DaemonSet can't be spread")
            self._warn("this is left out, since a DaemonSet can't be spread")
            return
        effect = "are refused" if rule.weight is None else "rank last"
        topology = self._topology(rule.topology, effect)
        if rule.weight is None and topology != Topology.HOST:
            self._warn("a replica isn't counted there once a rule or a taint closes its node")
        if rule.within:
            self._warn("spreads don't nest there, so this one evens out the whole cluster")
        self._workload.spread(topology, max_skew=rule.max_skew, weight=rule.weight)

    def _peers(self, rule: model.Near | model.Apart) -> None:
        workload, other = self._workload, self._picked(rule.selector)
        is_global = self._service.mode is model.Mode.GLOBAL
        if isinstance(rule, model.Near):
            if not rule.may_start and holds(rule.selector, self._service.attributes):
                self._warn("the rule picks this service too, whose first pod may start anywhere")
            for each in rule.topologies:
                workload.colocate(other, topology=self._nodes.topology(each), weight=rule.weight)
        else:
            topology = self._topology(rule.topology, "are always admitted")
            if is_global and other is workload and topology == Topology.HOST:
                return
            if rule.at_most:
                hint = "; `spread` with `max_skew` may do" if other is workload else ""
                raise ValueError(f"anti-affinity allows no other replica in a domain{hint}")
            workload.separate(other, topology=topology, weight=rule.weight)
        if is_global and rule.weight is None:
            self._warn("a DaemonSet leaves a pod pending on each node that this rule closes")

    def _topology(self, topology: model.TopologyKey, effect: str) -> Topology:
        lifted = self._nodes.topology(topology)
        if topology.pooled and topology.key.startswith(keys.NODE_LABEL):
            self._warn(f"nodes without `{lifted.key}` form no domain of their own, and {effect}")
        return lifted

    def _picked(self, selector: model.Predicate) -> Placeable | Pods:
        tests = tests_in(selector)
        if isinstance(selector, model.OneOf) and selector.key == keys.WORKLOAD:
            return self._service_called(min(selector.values))
        if not any(test.key == keys.CONTAINERS for test in tests):
            parts = selector.parts if isinstance(selector, model.AllOf) else (selector,)
            # Labels pick containers of every stack.
            return Pods.labeled(*map(_label_test, parts), namespaces=Namespaces.all())
        picked = [new for old, new in self._siblings.values() if holds(selector, old.attributes)]
        if not picked:
            raise ValueError("pods can't be picked by name, and no service here has that container")
        names = [each.name for each in picked]
        self._warn(f"pods can't be picked by name, so this now means any pod of {some_of(names)}")
        return picked[0] if len(picked) == 1 else Pods.labeled(Label(OWN_LABEL).is_in(names))

    def _service_called(self, key: str) -> Placeable | Pods:
        if key in self._siblings:
            return self._siblings[key][1]
        stack, _, service = key.rpartition("/")
        name, is_here = dns_name(service), stack == self._service.attributes[keys.NAMESPACE]
        if is_here and any(new.name == name for _, new in self._siblings.values()):
            raise ValueError(f"`{service}` is not in this file, but would be called `{name}` too")
        home = None if is_here else Namespaces.named(dns_name(stack or "default"))
        where = f"the namespace {home}" if home else "the same namespace"
        self._warn(f"`{service}` is taken to be the pods with {OWN_LABEL}={name} in {where}")
        return Pods.labeled({OWN_LABEL: name}, namespaces=home)


def _label_test(test: model.Predicate) -> Match:
    if not isinstance(test, model.OneOf):
        raise ValueError("pods can't be picked by a glob or a regex")
    return Label(test.key.removeprefix(keys.LABEL)).is_in(test.values)
