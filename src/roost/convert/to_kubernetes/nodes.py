"""Swarm's node attributes as Kubernetes' labels. What has no counterpart is a `ValueError`."""

import math
import re
from collections.abc import Callable

from msgspec.structs import replace

from roost import model
from roost.api import terms
from roost.api.labels import Label
from roost.api.nodes import Node, Term, Topology
from roost.formats.cluster_file import platform_labels
from roost.model import keys

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_NAMES = (keys.NODE_NAME, keys.NODE_HOSTNAME, keys.NODE_ID)
_WELL_KNOWN = {
    keys.NODE_NAME: Topology.HOST.key,
    keys.NODE_HOSTNAME: Topology.HOST.key,
    keys.NODE_OS: "kubernetes.io/os",
    keys.NODE_ARCH: "kubernetes.io/arch",
}
_PLACES = {"zone": Topology.ZONE.key, "region": Topology.REGION.key}
_ARCHITECTURES = {
    "x86-64": "amd64",
    "i386": "386",
    **dict.fromkeys(("armhf", "armel", "armv5l", "armv6l", "armv7l", "armv8l"), "arm"),
}
_REPORTED_FOR = {"amd64": {"x86_64"}, "arm64": {"aarch64"}, "386": {"i386", "i686"}}
_REPORTED_FOR["arm"] = {"armv5l", "armv6l", "armv7l", "armv8l"}
_DOTTED_NAME = re.compile(r"\^([\w.-]+)\$")
_SWARM_ID = re.compile(r"[a-z0-9]{25}")


class NodeLifter:
    """`warn` is told of each difference in meaning."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn

    def topology(self, topology: model.TopologyKey) -> Topology:
        return Topology.HOST if topology.key in _NAMES else Topology(self._label(topology.key).key)

    def terms(self, predicate: model.Predicate) -> list[Term]:
        if isinstance(predicate, model.Not):
            return terms.negated(self.terms(predicate.part))
        if isinstance(predicate, model.AllOf):
            joined: list[Term] = [()]
            for part in predicate.parts:
                joined = terms.both(joined, self.terms(part))
            return joined
        if isinstance(predicate, model.AnyOf):
            listed = [term for part in self._choices(predicate) for term in self.terms(part)]
            return [()] if () in listed else list(dict.fromkeys(listed))
        return self._test(predicate)

    def _choices(self, choice: model.AnyOf) -> tuple[model.Predicate, ...]:
        """Classic Swarm looks for a value in several attributes, of which Kubernetes has one."""
        match choice.parts:
            case (
                model.OneOf(keys.NODE_NAME, wanted) | model.Regex(keys.NODE_NAME, wanted),
                model.OneOf(keys.NODE_HOSTNAME, same) | model.Regex(keys.NODE_HOSTNAME, same),
                *rest,
            ) if wanted == same and rest in ([], [_at(keys.NODE_ID, choice.parts[0])]):
                if isinstance(wanted, frozenset) and any(map(_SWARM_ID.fullmatch, wanted)):
                    self._warn("this is taken for a hostname, since Swarm's node IDs are unknown")
                return (choice.parts[1],)
            case (
                model.OneOf(key) | model.Regex(key),
                model.AllOf((model.Not(model.Exists(absent)), on_node)),
            ) if key == absent and key.startswith(keys.ENGINE_LABEL):
                name = key.removeprefix(keys.ENGINE_LABEL)
                self._warn(f"there are no engine labels, so `{name}` must be a label of the node")
                return (on_node,)
        return choice.parts

    def _test(self, test: model.Predicate) -> list[Term]:
        assert not isinstance(test, model.Not | model.AllOf | model.AnyOf)
        if test.key == keys.NODE_ROLE:
            return self._role(test.accepts("manager"), test.accepts("worker"))
        label = self._label(test.key)
        if isinstance(test, model.Exists) or test == model.Glob(test.key, "*"):
            return [(label.exists(),)]
        if isinstance(test, model.Compare):
            return self._comparison(label, test)
        values = self._values(test)
        if test.key == keys.NODE_NAME:
            return [term for name in values for term in Node.named(name).terms]
        if test.key == keys.NODE_ARCH:
            values = self._architectures(values)
        return [(label.is_in(values),)]

    def _label(self, key: str) -> Label:
        if key in _WELL_KNOWN:
            return Label(_WELL_KNOWN[key])
        if key.startswith(keys.ENGINE_LABEL):
            name = key.removeprefix(keys.ENGINE_LABEL)
            raise ValueError(
                f"it has no engine labels. Label the nodes, and use node.labels.{name}"
            )
        if not key.startswith(keys.NODE_LABEL):
            raise ValueError(f"no label there stands for `{key}`. Give the nodes one of your own")
        name = key.removeprefix(keys.NODE_LABEL)
        if name in _PLACES:
            self._warn(f"the label `{name}` becomes `{_PLACES[name]}`, which nodes must have")
        return Label(_PLACES.get(name, name))

    def _values(self, test: model.Predicate) -> list[str]:
        if isinstance(test, model.SameText):
            if test.key in _WELL_KNOWN:  # These are always in lower case there.
                return [test.text.lower()]
            if test.text.lower() != test.text.upper():
                self._warn(f"case counts there, so only a label spelt `{test.text}` is equal")
            return [test.text]
        if isinstance(test, model.Regex) and (name := _DOTTED_NAME.fullmatch(test.pattern)):
            if "." in name[1]:
                self._warn(f"each `.` in `{name[1]}` now matches only a dot")
            test = model.equals(test.key, name[1])
        if not isinstance(test, model.OneOf):
            raise ValueError("it has no globs or regexes. List the values, with `||` between tests")
        values = sorted(test.values)
        if test.key in _WELL_KNOWN and values != (lower := [each.lower() for each in values]):
            self._warn("names are in lower case there, so this one is too")
            return lower
        return values

    def _architectures(self, names: list[str]) -> list[str]:
        label = _WELL_KNOWN[keys.NODE_ARCH]
        spelt = {_ARCHITECTURES.get(name) or platform_labels("", name)[label] for name in names}
        for each in sorted(spelt):
            if more := sorted(_REPORTED_FOR.get(each, set()).difference(names)):
                self._warn(f"the architecture `{each}` also covers {', '.join(more)}")
        return sorted(spelt)

    def _role(self, managers: bool, workers: bool) -> list[Term]:
        if managers == workers:
            return [()] if managers else []
        self._warn(
            f"a manager is taken to be a node with the label {_CONTROL_PLANE}; such nodes often "
            "have a taint of that name, which only `tolerate` lets work past"
        )
        label = Label(_CONTROL_PLANE)
        return [(label.exists() if managers else label.is_missing(),)]

    def _comparison(self, label: Label, test: model.Compare) -> list[Term]:
        self._warn(f"this holds as written only where `{label.key}` is missing or a whole number")
        if test.operator in ("<", "<="):
            above = math.ceil(test.bound) if test.operator == "<" else math.floor(test.bound) + 1
            return [(label.less_than(above),)] if above > 0 else []
        below = math.floor(test.bound) if test.operator == ">" else math.ceil(test.bound) - 1
        if below < 0:  # A bound can't be negative, and neither can a label.
            return [(label.greater_than(0),), (label.less_than(1),)]
        return [(label.greater_than(below),)]


def _at(key: str, test: model.Predicate) -> model.Predicate:
    assert isinstance(test, model.OneOf | model.Regex)
    return replace(test, key=key)
