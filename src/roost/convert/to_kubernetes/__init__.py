"""A Compose project's placement as Kubernetes manifests, by way of the verbs."""

import dataclasses
import warnings
from functools import partial

from roost import model
from roost.api import checks, terms
from roost.api.checks import Approximated, CannotExpress
from roost.api.kubernetes.pod_spec import Json
from roost.api.kubernetes.writing import to_kubernetes
from roost.api.workloads import Written
from roost.convert.to_kubernetes.rules import RuleLifter
from roost.convert.to_kubernetes.services import bare_workload, cannot, complete
from roost.formats.compose import Project, read_project
from roost.formats.reading import ReadOptions
from roost.model import NOWHERE, InputError, Origin, RuleReason, keys
from roost.model.predicates import tests_in

_ONLY_PLACEMENT = (
    "only placement is converted: volumes, networks, environment, commands, labels that no rule "
    "reads, and all else are left out"
)


def compose_to_kubernetes(
    project: Project, options: ReadOptions
) -> tuple[list[Json], list[RuleReason]]:
    """The warnings include the reader's. Raises `InputError` for what can't be said."""
    if options.namespace is not None:
        try:
            checks.dns_label(options.namespace, "The namespace")
        except ValueError as error:
            raise InputError(NOWHERE, str(error)) from None
    reading = read_project(project, options)
    if not reading.workloads:
        raise InputError(project.root.at("services").origin, "no service here runs a container")
    lifting = _Lifting(project, reading.workloads)
    manifests = lifting.manifests(options.namespace)
    note = RuleReason(project.root.at("services").origin.saying("services"), _ONLY_PLACEMENT)
    return manifests, [*reading.warnings, *lifting.warnings, note]


class _Lifting:
    def __init__(self, project: Project, services: list[model.WorkloadInfo]) -> None:
        self.warnings: list[RuleReason] = []
        self._project = project
        self._lifted: dict[str, tuple[model.WorkloadInfo, Written]] = {}
        self._origins: dict[str, Origin] = {}
        """Of each rule, by how the writer's messages cite it."""
        self._add_workloads(services)
        for service, workload in self._lifted.values():
            for rule in service.rules:
                self._add_rule(service, workload, rule)
            self._warn_of_ties(service)

    def manifests(self, namespace: str | None) -> list[Json]:
        pairs = list(self._lifted.values())
        with warnings.catch_warnings(record=True, action="always", category=Approximated) as caught:
            try:
                manifests = to_kubernetes([new for _, new in pairs], namespace=namespace)
            except CannotExpress as error:
                origin, rest = self._traced(str(error))
                raise cannot(origin, rest.partition(": ")[2]) from None
        for each in caught:
            origin, rest = self._traced(str(each.message))
            self._warn(origin, rest.removeprefix(": ").removesuffix("."))
        for (service, _), manifest in zip(pairs, manifests[-len(pairs) :], strict=True):
            complete(manifest["spec"]["template"], service, self._project.services[service.name])
        return manifests

    def _add_workloads(self, services: list[model.WorkloadInfo]) -> None:
        rules = [rule for each in services for rule in each.rules if not isinstance(rule, model.On)]
        picked_by = {test.key for rule in rules for test in tests_in(rule.selector)}
        names: dict[str, str] = {}
        for service in services:
            item, origin = self._project.services[service.name], service.origin.saying(service.name)
            try:
                workload = bare_workload(service, item, picked_by, self._warn)
            except InputError:
                raise
            except ValueError as error:
                raise cannot(origin, error) from None
            if (first := names.setdefault(workload.name, service.name)) != service.name:
                raise cannot(origin, f"it and `{first}` would both be called `{workload.name}`")
            self._lifted[str(service.attributes[keys.WORKLOAD])] = service, workload

    def _add_rule(self, service: model.WorkloadInfo, workload: Written, rule: model.Rule) -> None:
        origin, known = rule.origin, len(workload._rules)
        try:
            RuleLifter(service, self._lifted, partial(self._warn, origin)).add(rule)
        except OverflowError:
            raise cannot(origin, f"it takes over {terms.MOST_TERMS} node selector terms") from None
        except ValueError as error:
            raise cannot(origin, error) from None
        for index in range(known, len(workload._rules)):
            placed = dataclasses.replace(workload._rules[index], file=origin.file, line=origin.line)
            workload._rules[index] = placed
            self._origins[placed._cited()] = origin

    def _warn_of_ties(self, service: model.WorkloadInfo) -> None:
        first_by_weight: dict[int, model.Rule] = {}
        for rule in service.rules:
            if rule.weight and not isinstance(rule, model.Spread):
                first = first_by_weight.setdefault(rule.weight, rule)
                if first is not rule:
                    why = f"order breaks no tie there, so give `{first.origin.text}` more weight"
                    self._warn(rule.origin, why)

    def _traced(self, message: str) -> tuple[Origin, str]:
        """The Compose rule that a message of the writer's is about, and the rest of its words."""
        for cited, origin in self._origins.items():
            if message.startswith(cited):
                return origin, message.removeprefix(cited)
        return self._project.root.at("services").origin.saying("services"), f": {message}"

    def _warn(self, origin: Origin, why: str) -> None:
        self.warnings.append(RuleReason(origin, why))
