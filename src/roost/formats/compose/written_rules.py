"""Finds the rules that a service spells out, and hands them to the rule languages."""

import os
import re
from collections.abc import Iterator, Mapping

from roost.formats.compose.dotenv import parse_dotenv
from roost.formats.compose.project import Project
from roost.formats.compose.routes import Form
from roost.formats.compose.schema import RULES_KEY
from roost.formats.compose.tree import Item, assignments
from roost.formats.compose.values import Values
from roost.formats.node_labels import is_fence_constraint
from roost.formats.rules import RULES_LABEL, RuleSet
from roost.formats.rules.classic import KINDS_BY_LABEL, LABELS_BY_KIND
from roost.formats.sources import near_file, read_text
from roost.model import Origin
from roost.model.findings import NO_EFFECT
from roost.model.workload import MAX_REPLICAS

_CLASSIC_ENTRY = re.compile(f"(?:{'|'.join(LABELS_BY_KIND)}):")


def extension_entries(service: Item) -> Iterator[Item]:
    # YAML can't splice lists, so `- *shared` is how an anchor's rules join others.
    for item in service.at(RULES_KEY).sequence:
        yield from item.value if isinstance(item.value, list) else [item]


class WrittenRules:
    """One service's rules in the order written, its labels, and the forms that the rules take."""

    def __init__(self, project: Project, name: str, values: Values) -> None:
        self.rule_set = RuleSet(project.name, name, project.services.keys())
        self.forms: set[Form] = set()
        self._project = project
        self._service = service = project.services[name]
        self._values = values
        self._container_labels = {**self._label_files(), **assignments(service.at("labels"))}
        self._service_labels = assignments(service.at("deploy", "labels"))
        readers = {
            "deploy": self._read_deploy,
            RULES_KEY: self._read_extension,
            "labels": self._read_container_labels,
            "label_file": self._read_container_labels,
            "environment": self._read_environment,
            "env_file": self._read_environment,
        }
        for read in dict.fromkeys(readers[key] for key in service.mapping if key in readers):
            read()
        if self.rule_set.extended_constraints:
            self.forms.add(Form.EXTENDED_CONSTRAINT)

    @property
    def labels(self) -> dict[str, str]:
        both = {**self._service_labels, **self._container_labels}
        return {name: item.text for name, item in both.items()}

    def _read_deploy(self) -> None:
        placement = self._service.at("deploy", "placement")
        for item in placement.at("constraints").sequence:
            self.forms.add(Form.PLACEMENT)
            if isinstance(item.value, dict):
                raise item.error(
                    "a constraint is text such as `node.role == manager`, with no `: `; "
                    f"rules written as mappings go under `{RULES_KEY}`"
                )
            if is_fence_constraint(item.text):
                continue  # It only holds the service's other rules.
            with self._values.using(item):
                self.rule_set.add_constraint(item.text, item.origin)
        preferences = []
        for item in placement.at("preferences").sequence:
            self.forms.add(Form.PLACEMENT)
            if not isinstance(item.value, dict) or not item.at("spread").given:
                raise item.error("a preference is written like `spread: node.labels.zone`")
            preferences.append((self._values.text(item.at("spread")), item.origin))
        self.rule_set.add_preferences(preferences)
        if (most := placement.at("max_replicas_per_node")).given:
            self.forms.add(Form.PLACEMENT)
            self.rule_set.add_max_per_node(self._values.count(most, MAX_REPLICAS), most.origin)
        self._read_labels(self._service_labels, Form.SERVICE_LABEL)

    def _read_extension(self) -> None:
        for entry in extension_entries(self._service):
            self.forms.add(Form.EXTENSION)
            with self._values.using(entry):
                self.rule_set.add_entry(entry.plain(), entry.origin)

    def _read_container_labels(self) -> None:
        self._read_labels(self._container_labels, Form.CONTAINER)

    def _read_labels(self, labels: Mapping[str, Item], form: Form) -> None:
        for name, item in labels.items():
            if isinstance(item.value, dict | list):
                raise item.error(
                    f"the label `{name}` must be text, not {item.shape}; put it in quotes, or "
                    "start it with `|`"
                )
            if name == RULES_LABEL or name in KINDS_BY_LABEL:
                self.forms.add(form)
                with self._values.using(item):
                    self.rule_set.add_labels({name: (item.text, item.origin)})
            else:
                self.rule_set.add_labels({name: (item.text, item.origin)})

    def _read_environment(self) -> None:
        environment = self._service.at("environment")
        entries = list(self._env_file_entries())
        if isinstance(environment.value, list):
            self._warn_of_overwritten_rules(environment)
        variables = assignments(Item(entries, environment.origin)) | assignments(environment)
        for name, item in variables.items():
            entry = f"{name}={item.text}" if item.given else name
            if _CLASSIC_ENTRY.match(name):
                self.forms.add(Form.CONTAINER)
                with self._values.using(item):
                    self.rule_set.add_environment([(entry, item.origin)])
            else:
                self.rule_set.add_environment([(entry, item.origin)])

    def _warn_of_overwritten_rules(self, environment: Item) -> None:
        earlier: dict[str, Item] = {}
        for item in environment.sequence:
            if isinstance(item.value, str) and _CLASSIC_ENTRY.match(item.value):
                name = item.value.partition("=")[0]
                if name in earlier and (lost := earlier[name]).value != item.value:
                    self._values.warn(
                        lost.origin.saying(lost.text),
                        f"this has no effect: Compose takes it and `{item.value}` for one "
                        "variable, and keeps the last. To have both, list them in the label "
                        f"{LABELS_BY_KIND[name.partition(':')[0]]}",
                        NO_EFFECT,
                    )
                earlier[name] = item

    def _env_file_entries(self) -> Iterator[Item]:
        """Only Classic's entries, cut as Compose 1 cut them. The rest may be secrets.

        Those entries are ASCII, so the file's other bytes may be in any code page.
        """
        for path, text in self._files("env_file", errors="replace"):
            lines = text.split("\n") if _CLASSIC_ENTRY.search(text) else ()
            for number, line in enumerate(lines, 1):
                if _CLASSIC_ENTRY.match(entry := line.strip()):
                    yield Item(entry, Origin("env_file", path, number))

    def _label_files(self) -> dict[str, Item]:
        return {
            name: Item(value.text, origin, unset=value.unset)
            for path, text in self._files("label_file")
            for name, value, origin in parse_dotenv(text, path, self._project.variables, {})
        }

    def _files(self, key: str, errors: str = "strict") -> Iterator[tuple[str, str]]:
        for entry in self._service.at(key).one_or_more:
            is_long = isinstance(entry.value, dict)
            item = entry.at("path") if is_long else entry
            path = os.path.join(self._project.directory, os.path.expanduser(item.text))
            if os.path.isfile(path):
                yield os.path.normpath(path), read_text(path, errors)
            elif not (is_long and entry.at("required").text.lower() in ("false", "no", "off")):
                hint = "" if item.template else near_file(path)
                self._values.warn(
                    item.origin.saying(f"{key}: {item.written}"),
                    "there is no such file, so any rule in it is missing from this plan"
                    + (hint and f".{hint}"),
                )
