"""A stack's files as `docker stack deploy` would see them, and the one file that it is given."""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from roost.backends.swarm.deploy.specs import Extras
from roost.formats.compose import Item, Project, load_project, read_project
from roost.formats.compose.as_labels import as_labels
from roost.formats.compose.paths import anchor_paths
from roost.formats.compose.routes import Form
from roost.formats.compose.tree import assignments
from roost.formats.compose.values import Values
from roost.formats.compose.written_rules import WrittenRules
from roost.formats.docker_json.overlays import (
    FENCE_LABEL,
    NO_ORDER_LABEL,
    STEERING_LABEL,
    Spec,
    placement_of,
)
from roost.formats.reading import Reading, ReadOptions
from roost.formats.rules import workload_key
from roost.formats.sources import Source
from roost.model import WorkloadInfo

# Docker turns text into a number or a flag only where it has expanded a variable.
EMPTY_VARIABLE = "ROOST_EMPTY"
_SECTIONS = ("services", "networks", "volumes", "configs", "secrets")
# Keys that roost has acted on or that Swarm ignores, and that `docker stack deploy` may refuse.
_SPENT_KEYS = ("profiles", "scale", "depends_on")
_NOT_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class Stack(Struct, frozen=True):
    """A `Deployable`."""

    name: str
    project: Project
    """With its rules in labels."""
    reading: Reading
    carriers: frozenset[str]

    @property
    def services(self) -> Collection[str]:
        return self.project.services.keys()

    def key(self, service: str) -> str:
        return workload_key(self.name, service)

    def docker_name(self, service: str) -> str:
        return f"{self.name}_{service}"

    def starts_first(self, service: str) -> bool:
        order = self.project.services[service].at("deploy", "update_config", "order")
        return order.text == "start-first"

    def constraints(self, service: str) -> list[str]:
        written = self.project.services[service].at("deploy", "placement", "constraints")
        return [item.text for item in written.sequence]

    def limit_per_node(self, service: str) -> int:
        most = self.project.services[service].at("deploy", "placement", "max_replicas_per_node")
        return int(float(most.text or 0))

    def render(self, extras: Mapping[str, Extras], without: Collection[str] = ()) -> bytes:
        """JSON, which every YAML reader takes alike. It holds the environment's values."""
        root = self.project.root
        document = {key: _for_docker(root.at(key)) for key in _SECTIONS if root.at(key).given}
        document["version"] = _version(root.at("version").text)
        for name in without:
            del document["services"][name]
        for name, service in document["services"].items():
            for key in [key for key in service if key.startswith("x-") or key in _SPENT_KEYS]:
                del service[key]
            if name in extras:
                self._add(name, service, extras[name])
        text = json.dumps(document, ensure_ascii=False)
        text = _NOT_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
        return text.encode(errors="surrogateescape")

    def _add(self, name: str, service: dict[str, Any], extras: Extras) -> None:
        deploy = service["deploy"] = service.get("deploy") or {}
        limit = self.limit_per_node(name) or None
        own = {"Constraints": self.constraints(name), "MaxReplicas": limit}
        spec: Spec = extras.laid_over({"TaskTemplate": {"Placement": own}})
        if extras.replicas is not None:
            deploy["replicas"] = spec["Mode"]["Replicated"]["Replicas"]
        updating = self.project.services[name].at("deploy", "update_config")
        if updating.given and not updating.at("order").given:
            spec.setdefault("Labels", {})[NO_ORDER_LABEL] = "yes"
        if "Labels" not in spec:
            return
        own_labels = assignments(self.project.services[name].at("deploy", "labels"))
        deploy["labels"] = {
            **{key: _for_docker(item) for key, item in own_labels.items()},
            **{key: _escaped(text) for key, text in spec["Labels"].items()},
        }
        placement = deploy["placement"] = deploy.get("placement") or {}
        overlaid = placement_of(spec)
        placement["constraints"] = [_escaped(text) for text in overlaid.get("Constraints", ())]
        if most := overlaid.get("MaxReplicas"):
            placement["max_replicas_per_node"] = most


def load_stack(name: str, sources: Sequence[Source], environ: Mapping[str, str]) -> Stack:
    # Naming an empty file keeps `.env` from being read, as `docker stack deploy` reads none.
    options = ReadOptions(stack=name, run_as="stack", env_files=(os.devnull,), environ=environ)
    project = load_project(sources, options)
    _check_deployable(project)
    reading = read_project(project, options)
    labelled = as_labels(project)
    running = read_project(labelled, options).workloads
    reading.workloads = list(map(_ranked_like, reading.workloads, running))
    reading.notes = [note for note in reading.notes if note.startswith("Left out")]
    directory = os.path.join(_working_directory(environ), project.directory)
    anchored = replace(labelled, root=anchor_paths(labelled.root, directory))
    carriers = frozenset(
        service
        for service in labelled.services
        if WrittenRules(labelled, service, Values([])).forms - {Form.PLACEMENT}
    )
    return Stack(name, anchored, reading, carriers)


def _check_deployable(project: Project) -> None:
    for leaf in project.root.leaves():
        for unset in leaf.unset:
            if unset.demand is not None:
                said = f" ({unset.demand})" if unset.demand else ""
                raise leaf.error(
                    f"`{leaf.key}` needs the variable {unset.name}, which has no value{said}. "
                    "Set it in the environment; a deploy reads no .env"
                )
    for name, service in project.services.items():
        if not service.at("image").text:
            raise service.error(f"the service {name} needs an `image`, since a Swarm builds none")
        for label, item in assignments(service.at("deploy", "labels")).items():
            if label in (FENCE_LABEL, STEERING_LABEL):
                raise item.error(f"roost writes the label {label} itself; take it out of the file")


def _ranked_like(workload: WorkloadInfo, running: WorkloadInfo) -> WorkloadInfo:
    """Breaks ties as the controller will, which would otherwise undo the first placement."""
    ranks = {rule: rank for rank, rule in reversed(list(enumerate(running.rules)))}
    return replace(workload, rules=tuple(sorted(workload.rules, key=lambda r: ranks.get(r, 0))))


def _working_directory(environ: Mapping[str, str]) -> str:
    """Docker keeps the symbolic links in `PWD`, and a bind's path that differs restarts tasks."""
    logical = environ.get("PWD", "")
    is_here = os.path.isabs(logical) and os.path.exists(logical) and os.path.samefile(logical, ".")
    return logical if is_here else os.getcwd()


def _version(written: str) -> str:
    """At least 3.8, which has every key that roost writes. `3` is the newest that Docker knows."""
    minor = re.fullmatch(r"3\.([0-9]{1,3})", written)
    return f"3.{max(int(minor[1]), 8)}" if minor else "3"


def _for_docker(item: Item) -> Any:
    if isinstance(item.value, dict):
        return {key: _for_docker(each) for key, each in item.value.items()}
    if isinstance(item.value, list):
        return [_for_docker(each) for each in item.value]
    if not isinstance(item.value, str):
        return item.value
    return ("" if item.template is None else f"${{{EMPTY_VARIABLE}}}") + _escaped(item.value)


def _escaped(text: str) -> str:
    return text.replace("$", "$$")
