"""One service as a client of Docker's API sends it, made ready to be deployed."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from roost.backends.swarm.deploy.specs import Extras
from roost.backends.swarm.fences import constraints_of, has_allow_constraint
from roost.formats.docker_json import Service, read_service, with_tasks
from roost.formats.docker_json.overlays import (
    NO_ORDER_LABEL,
    Spec,
    UnreadableOverlay,
    authored,
    placement_of,
)
from roost.formats.docker_json.schema import ContainerSpec
from roost.formats.docker_json.services import STACK_LABEL, has_written_rules, stack_and_name
from roost.formats.reading import Reading
from roost.formats.rules import RULES_LABEL, RuleSet, entries_in, workload_key
from roost.formats.rules.swarm import parse_stock_constraint
from roost.model import NOWHERE, InputError, Origin, holds

_MODES = {mode.lower(): mode for mode in ("Replicated", "Global", "ReplicatedJob", "GlobalJob")}


class Submission:
    """A `Deployable`. Raises `InputError` for a spec or a rule that can't be read.

    `running` is the spec that it is to replace.
    """

    def __init__(self, sent: Spec, running: Spec | None = None) -> None:
        self.spec = _as_authored(sent)
        """With its rules in labels, and nothing that roost once added."""
        _check_rules(_typed(self.spec))
        _move_extended_constraints(self.spec, running)
        self._service = service = _typed(self.spec)
        self.name, self.short_name = stack_and_name(service)
        self.services = (self.short_name,)
        has_rules = has_written_rules(service.spec) or has_allow_constraint(
            constraints_of(service), service.spec.name
        )
        self.carriers = self.services if has_rules else ()
        workload, warnings = read_service(service, self.name)
        volumes = workload.volumes and replace(workload.volumes, is_held=True)
        workload = replace(with_tasks(workload, service, (), {})[0], given=True, volumes=volumes)
        self.reading = Reading(workloads=[workload], warnings=warnings, stack=self.name)

    def key(self, service: str) -> str:
        return workload_key(self.name, service)

    def docker_name(self, service: str) -> str:
        return self._service.spec.name

    def starts_first(self, service: str) -> bool:
        updating = self._service.spec.update_config
        return updating is not None and updating.order == "start-first"

    def constraints(self, service: str) -> list[str]:
        return list(constraints_of(self._service))

    def limit_per_node(self, service: str) -> int:
        return int(placement_of(self.spec).get("MaxReplicas") or 0)

    def is_selected_by(self, other: Service) -> bool:
        attributes = self.reading.workloads[0].attributes
        return has_written_rules(other.spec) and any(
            rule.counts_replicas and holds(rule.selector, attributes)
            for rule in read_service(other)[0].rules
        )

    def render(self, extras: Mapping[str, Extras]) -> Spec:
        spec = self.spec
        if "UpdateConfig" in spec and not spec["UpdateConfig"].get("Order"):
            spec = {**spec, "Labels": {**spec.get("Labels", {}), NO_ORDER_LABEL: "yes"}}
        return extras.get(self.short_name, Extras()).laid_over(spec)


def _as_authored(sent: Spec) -> Spec:
    try:
        spec: Spec = _without_nulls(sent)
        if isinstance(spec.get("Mode"), dict):
            # Docker reads keys in any case, and its Python client writes these in lower case.
            spec["Mode"] = {_MODES.get(k.lower(), k): v for k, v in spec["Mode"].items()}
        _typed(spec)
        spec = authored(spec)
    except UnreadableOverlay as error:
        raise InputError(NOWHERE, f"{error}; remove it") from None
    except RecursionError:
        raise InputError(NOWHERE, "the service's spec is nested too deeply") from None
    placement_of(spec)
    return spec


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _typed(spec: Spec) -> Service:
    try:
        return msgspec.convert({"ID": "", "Spec": spec}, Service)
    except msgspec.ValidationError as error:
        raise InputError(NOWHERE, f"this is not a service's spec: {error}") from None


def _check_rules(service: Service) -> None:
    rules, spec = RuleSet(*stack_and_name(service)), service.spec
    container = spec.task_template.container_spec or ContainerSpec()
    for text in constraints_of(service):
        rules.add_constraint(text, Origin(text))
    for labels in (spec.labels, container.labels):
        rules.add_labels({name: (text, Origin(name)) for name, text in (labels or {}).items()})
    rules.add_environment([(entry, NOWHERE) for entry in container.env or ()])


def _move_extended_constraints(spec: Spec, running: Spec | None) -> None:
    """They go before the label's own rules, as in `roost deploy`, unless they are added later."""
    placement = placement_of(spec)
    written = placement.get("Constraints", [])
    extended = [text for text in written if not parse_stock_constraint(text)]
    if not extended:
        return
    placement["Constraints"] = [text for text in written if text not in extended]
    labels = spec.setdefault("Labels", {})
    text = labels.get(RULES_LABEL)
    on_container = spec["TaskTemplate"].get("ContainerSpec", {}).get("Labels", {}).get(RULES_LABEL)
    # What both labels say is read once, and would be read twice when their texts come to differ.
    own = [] if text in (None, on_container) else list(entries_in(text, Origin(RULES_LABEL)))
    is_unchanged = running is not None and text == (running.get("Labels") or {}).get(RULES_LABEL)
    # A stack's file must give the same label each time. A label from a file is seldom so compact.
    if is_unchanged and (STACK_LABEL not in labels or text == _encoded(own)):
        labels[RULES_LABEL] = _encoded([*own, *(each for each in extended if each not in own)])
    else:
        labels[RULES_LABEL] = _encoded([*extended, *own])


def _encoded(entries: list[object]) -> str:
    def plain(value: object) -> object:
        return {k: plain(v) for k, v in value.items()} if isinstance(value, dict) else value

    return msgspec.json.encode([plain(entry) for entry in entries]).decode()
