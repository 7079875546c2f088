"""Rewrites Classic Swarm's and Triton's entries in a Compose file as constraints and `x-roost`."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from roost import model
from roost.api.compose.rules import cannot
from roost.formats.compose import Item, Project
from roost.formats.compose.schema import RULES_KEY
from roost.formats.compose.tree import assignments
from roost.formats.compose.writing import as_written, escaped, has_variable, section, set_entry
from roost.formats.reading import Reading
from roost.formats.rules.classic import KINDS_BY_LABEL, parse_classic
from roost.formats.rules.expression_writer import Unwritable
from roost.formats.rules.writer import RuleWriter, Target
from roost.model import Origin, Predicate, RuleReason, holds, keys
from roost.model.wording import some_of

_KINDS = ("constraint", "affinity", "whitelist")
_NODE_ID = re.compile(r"[0-9a-z]{25}|[0-9a-f-]{36}|(\w{4}:){11}\w{4}")
_HOLDERS = {"labels": ("labels",), "environment": ("environment",), "deploy": ("deploy", "labels")}


def without_classic(
    project: Project, reading: Reading, doubts: list[RuleReason], *, is_stack: bool
) -> dict[str, Any]:
    """The whole document. `reading` is the project's."""
    document: dict[str, Any] = as_written(project.root, project)
    for name, item in project.services.items():
        rewriter = _Rewriter(name, reading, doubts, is_stack=is_stack)
        document["services"][name] = rewriter.rewritten(item, document["services"][name])
    return document


class _Rewriter:
    def __init__(self, name: str, reading: Reading, doubts: list[RuleReason], *, is_stack: bool):
        self._name, self._doubts, self._is_stack = name, doubts, is_stack
        self._workloads = {workload.name: workload for workload in reading.workloads}
        # A limit for each node is left to x-roost, since the file may have one of its own.
        self._writer = RuleWriter(name, is_stack=is_stack, is_counted=False)
        self._labels_read: set[tuple[str, str]] = set()

    def rewritten(self, item: Item, service: dict[str, Any]) -> dict[str, Any]:
        order = list(service)
        entries: list[object] = []
        first = None
        for key in order:
            known = len(self._writer.entries)
            if key in _HOLDERS:
                *outer, last = _HOLDERS[key]
                for name in list(self._rewrite(item.at(*outer, last), last)):
                    set_entry(section(service, *outer), last, name, None)
            entries += escaped(self._writer.entries[known:])
            entries += (service[key] or ()) if key == RULES_KEY else ()
            first = first or (key if entries else None)
        self._mind_other_files(item)
        if constraints := self._writer.placement.get("constraints"):
            placement = section(service, "deploy", "placement")
            placement["constraints"] = [
                *(placement.get("constraints") or ()),
                *escaped(constraints),
            ]
        if first is None:
            return service
        # Ties go to the rule that is read first, so the list stands where its first rule stood.
        order.insert(order.index(first), RULES_KEY)
        service[RULES_KEY] = entries
        return {key: service[key] for key in (*order, *service) if key in service}

    def _rewrite(self, holder: Item, key: str) -> Iterator[str]:
        """Gives the name of each label or variable that it has taken over."""
        for name, item in assignments(holder).items():
            if key == "environment":
                kind, _, text = f"{name}={item.text}".partition(":")
                texts = [text] if kind in _KINDS and ":" in name else None
            else:
                kind = KINDS_BY_LABEL.get(name, "")
                texts = _listed(item.text) if kind in _KINDS else None
            if texts is None:
                continue
            if has_variable(item):
                why = "it stays as it is, since its meaning rests on a variable; roost reads it"
                self._doubts.append(RuleReason(item.origin.saying(item.written), why))
                continue
            for text in texts if (name, item.text) not in self._labels_read else ():
                self._add(kind, text, item.origin.saying(f"{kind}:{text}"))
            self._labels_read.add((name, item.text))
            yield name

    def _add(self, kind: str, text: str, origin: Origin) -> None:
        rule, _ = parse_classic(kind, text, origin)
        try:
            if isinstance(rule, model.On):
                self._writer.add_on(replace(rule, predicate=self._shortened(rule.predicate)))
            elif isinstance(rule, model.Apart):
                for target in self._targets(rule):
                    self._writer.add_apart(rule, target)
            elif isinstance(rule, model.Near):
                self._near(rule)
        except Unwritable as why:
            raise cannot(origin, f"{why}. roost reads the entry as it is") from None

    def _near(self, rule: model.Near) -> None:
        target, *others = self._targets(rule)
        if others:
            raise Unwritable("`colocate` has one target, and this picks several services")
        if not rule.may_start and holds(rule.selector, self._workloads[self._name].attributes):
            why = "`colocate` lets the first replica start anywhere, where Classic refused it"
            self._doubts.append(RuleReason(rule.origin, why))
        self._writer.add_near(rule, target)

    def _targets(self, rule: model.Near | model.Apart) -> list[Target]:
        selector = rule.selector
        if isinstance(selector, model.OneOf) and selector.key.startswith(keys.LABEL):
            return [{"labels": {selector.key.removeprefix(keys.LABEL): min(selector.values)}}]
        picked = [name for name, w in self._workloads.items() if holds(selector, w.attributes)]
        if not picked:
            raise Unwritable("a target is a service or exact labels, and no service here fits this")
        why = f"it now picks every replica of {some_of(picked)}, and no container from elsewhere"
        self._doubts.append(RuleReason(rule.origin, why))
        return [*picked]

    def _shortened(self, predicate: Predicate) -> Predicate:
        """Classic's `node` is a name, a hostname or an ID, but few values can be all three."""
        if isinstance(predicate, model.Not):
            return model.Not(self._shortened(predicate.part))
        if not isinstance(predicate, model.AnyOf):
            return predicate
        return model.any_of(*(part for part in predicate.parts if not self._is_idle(part)))

    def _is_idle(self, test: Predicate) -> bool:
        if not isinstance(test, model.OneOf):
            return False
        if test.key == keys.NODE_NAME:
            # In a Swarm a name is the hostname, or else HOSTNAME@ID.
            return self._is_stack and not any("@" in value for value in test.values)
        return test.key == keys.NODE_ID and not any(map(_NODE_ID.fullmatch, test.values))

    def _mind_other_files(self, service: Item) -> None:
        rules = self._workloads[self._name].rules if self._name in self._workloads else ()
        own = {leaf.origin.file for leaf in service.leaves()}
        why = "it stays in its own file, where roost still reads it"
        self._doubts += [
            RuleReason(rule.origin, why) for rule in rules if rule.origin.file not in own
        ]


def _listed(text: str) -> list[str] | None:
    """A label that is not such a list has no effect, and the reader warns of it."""
    try:
        return msgspec.json.decode(text, type=list[str])
    except (msgspec.DecodeError, UnicodeError):
        return None
