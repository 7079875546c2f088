"""Rewrites a Compose file so that stock tools carry all its rules, and keep its fences."""

import re
from typing import Any

from roost.backends.swarm.fences.constraints import wanted_fences
from roost.formats.compose import Item, Project
from roost.formats.compose.routes import Form
from roost.formats.compose.schema import RULES_KEY
from roost.formats.compose.tree import assignments
from roost.formats.compose.values import Values
from roost.formats.compose.writing import (
    as_written,
    escaped,
    has_variable,
    section,
    set_entry,
    yaml_text,
)
from roost.formats.compose.written_rules import WrittenRules
from roost.formats.node_labels import allow_constraint, is_allow_constraint, is_fence_constraint
from roost.formats.reading import Reading
from roost.formats.rules import RULES_LABEL, entries_in
from roost.formats.rules.expression_writer import expression
from roost.formats.rules.node_keys import label_key
from roost.formats.rules.swarm import parse_stock_constraint
from roost.model import Problem, RuleReason
from roost.model.wording import some_of

_OLD_VERSION = re.compile(r"3(\.[0-7])")


def with_labels(project: Project, doubts: list[RuleReason], *, is_stack: bool) -> dict[str, Any]:
    """The whole document. The project must have been read without error."""
    document: dict[str, Any] = as_written(project.root, project)
    document.pop(RULES_KEY, None)  # It only held anchors, which are written out by now.
    for name, item in project.services.items():
        _relabel(name, item, document["services"][name], doubts, is_stack=is_stack)
    return document


def _relabel(
    name: str,
    item: Item,
    service: dict[str, Any],
    doubts: list[RuleReason],
    *,
    is_stack: bool,
) -> None:
    moved = {
        "deploy": _take_placement(name, item, service, doubts, is_stack=is_stack),
        RULES_KEY: [
            entry
            for each in service.pop(RULES_KEY, None) or ()
            for entry in (each if isinstance(each, list) else [each])
        ],
    }
    on_service = assignments(item.at("deploy", "labels")).get(RULES_LABEL)
    on_container = assignments(item.at("labels")).get(RULES_LABEL)
    if not any(moved.values()) and (is_stack or on_service is None):
        return
    # What both labels say is read once, and would be read twice when their texts come to differ.
    if on_service and not (on_container and on_container.text == on_service.text):
        moved["deploy"] += _entries_of(on_service)
    if on_container and not is_stack:
        moved["labels"] = _entries_of(on_container)
    if on_service and not is_stack:
        set_entry(service["deploy"], "labels", RULES_LABEL, None)
    entries = [entry for key in item.mapping for entry in moved.get(key, ())]
    holder = section(service, "deploy") if is_stack else service
    set_entry(holder, "labels", RULES_LABEL, yaml_text(entries))


def _take_placement(
    name: str, item: Item, service: dict[str, Any], doubts: list[RuleReason], *, is_stack: bool
) -> list[object]:
    """Takes out of the service what its tool would refuse or drop, and gives it as entries."""
    written = item.at("deploy", "placement")
    if not written.mapping:
        return []
    placement = service["deploy"]["placement"]
    entries: list[object] = []
    kept = []
    texts = placement.get("constraints") or ()
    for constraint, text in zip(written.at("constraints").sequence, texts, strict=True):
        stock = parse_stock_constraint(constraint.text)
        if stock and is_stack:
            kept.append(text)
        elif stock is None or has_variable(constraint):
            entries.append(text)
        elif not is_fence_constraint(text):
            entries.append(escaped(expression(stock.predicate)))
    placement["constraints"] = kept
    if not kept:
        del placement["constraints"]
    if not is_stack:
        preferences = written.at("preferences").sequence
        for preference, plain in zip(
            preferences, placement.pop("preferences", 0) or (), strict=True
        ):
            if label_key(preference.at("spread").text):
                entries.append({"spread": plain["spread"], "weight": 1})
        if len(preferences) > 1:
            why = "in a label, each spread is over the whole cluster, not within the one before"
            doubts.append(RuleReason(written.at("preferences").origin, why))
        most = placement.pop("max_replicas_per_node", None)
        if written.at("max_replicas_per_node").text not in ("", "0"):
            entries.append({"separate": name, "at_most": most})
    if not placement:
        del service["deploy"]["placement"]
    return entries


def _entries_of(label: Item) -> list[object]:
    if not has_variable(label):
        return [escaped(entry) for entry in entries_in(label.text, label.origin)]
    text = label.written.removeprefix(f"{RULES_LABEL}=")
    if text.lstrip().startswith("$"):
        raise label.error(f"no rule can be added to {RULES_LABEL}, since a variable holds its list")
    return [_plain(entry) for entry in entries_in(text, label.origin)]


def _plain(value: object) -> object:
    return {key: _plain(each) for key, each in value.items()} if isinstance(value, dict) else value


def add_fences(
    document: dict[str, Any], project: Project, reading: Reading, stack: str | None
) -> list[str]:
    """Writes what the controller would add, which a stock redeploy would wipe. Gives notes."""
    names = {name: f"{stack}_{name}" for name in project.services}
    forms = {name: WrittenRules(project, name, Values([])).forms for name in names}
    carriers = [name for name in names if forms[name] - {Form.PLACEMENT}]
    written = {
        name: [each.text for each in item.at("deploy", "placement", "constraints").sequence]
        for name, item in project.services.items()
    }
    problem = Problem((), tuple(reading.workloads))
    listed = []
    for name, fence in wanted_fences(problem, names, carriers, written).items():
        constraints, most = list(fence.constraints), fence.fields.get("MaxReplicas")
        if _has_variable_rule(project.services[name]):
            # Its constraints would hold today's values, where a list follows the rules.
            constraints, most = [allow_constraint(names[name])] if constraints else [], None
        if any(map(is_allow_constraint, constraints)):
            listed.append(name)
        if stack is None:
            constraints = [text for text in constraints if not is_allow_constraint(text)]
        _fence(document, name, constraints, most)
    if not listed:
        return []
    if stack is None:
        return [
            f"Give the stack's name with -p to write the fences of {some_of(listed)}. Without "
            "them, `docker stack deploy` lets tasks break hard rules until the controller acts."
        ]
    return [
        f"Deploy this as the stack {stack}. Tasks of {some_of(listed)} stay pending until "
        "`roost controller` has labelled their nodes."
    ]


def _fence(document: dict[str, Any], name: str, constraints: list[str], most: int | None) -> None:
    if not constraints and not most:
        return
    placement = section(document["services"][name], "deploy", "placement")
    if constraints:
        own = placement.get("constraints") or []
        if any(map(is_allow_constraint, constraints)):
            own = [text for text in own if not is_allow_constraint(text)]  # Another stack's.
        placement["constraints"] = [*own, *escaped(constraints)]
    if most:
        placement["max_replicas_per_node"] = most
        if _OLD_VERSION.fullmatch(str(document.get("version"))):
            document["version"] = "3.8"  # The first that has the key.


def _has_variable_rule(service: Item) -> bool:
    constraints = service.at("deploy", "placement", "constraints").sequence
    places = [
        service.at(RULES_KEY),
        *(c for c in constraints if not parse_stock_constraint(c.text)),
    ]
    for holder in (service.at("labels"), service.at("deploy", "labels"), service.at("environment")):
        places += [
            item
            for name, item in assignments(holder).items()
            if name == RULES_LABEL or name.startswith("com.docker.swarm.") or ":" in name
        ]
    return any(map(has_variable, places))
