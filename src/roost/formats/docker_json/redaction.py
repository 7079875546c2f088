"""Takes out of Docker's objects whatever could be a credential, so that they can be shared.

The structs already lack commands, images, secrets and log options. What is left to judge is the
environment, mount options, error messages and labels.
"""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from roost.formats.credentials import looks_like_credential, tested_values
from roost.formats.docker_json.container_facts import (
    RULE_ENTRIES,
    SERVICE_LABEL,
    TASK_LABEL,
    ContainerFacts,
)
from roost.formats.docker_json.overlays import FENCE_LABEL, NO_ORDER_LABEL, STEERING_LABEL
from roost.formats.docker_json.schema import (
    ContainerSpec,
    Driver,
    MountSpec,
    Service,
    SwarmNode,
    Task,
    VolumeOptions,
)
from roost.formats.docker_json.services import STACK_LABEL
from roost.formats.node_labels import DATA_PREFIX, NUDGE_PREFIX
from roost.formats.rules import RULES_LABEL
from roost.formats.rules.classic import KINDS_BY_LABEL
from roost.formats.taints import TAINT_LABEL
from roost.model import Value, WorkloadInfo, keys

_READ_BY_ROOST = {
    STACK_LABEL,
    RULES_LABEL,
    FENCE_LABEL,
    STEERING_LABEL,
    NO_ORDER_LABEL,
    *KINDS_BY_LABEL,
}
_NAMING_A_CONTAINER = {
    SERVICE_LABEL,
    TASK_LABEL,
    *(f"com.docker.compose.{key}" for key in ("project", "service", "container-number", "oneoff")),
}


class Redactor:
    """`withheld` gathers the keys of the labels that were dropped."""

    def __init__(self, workloads: Iterable[WorkloadInfo], keep_labels: Collection[str]) -> None:
        self.withheld: set[str] = set()
        self._tested = tested_values(rule for workload in workloads for rule in workload.rules)
        self._asked_for = keep_labels

    def node(self, node: SwarmNode) -> SwarmNode:
        engine = node.description.engine
        engine = replace(engine, labels=self._labels(engine.labels, keys.ENGINE_LABEL))
        return replace(
            node,
            spec=replace(node.spec, labels=self._labels(node.spec.labels, keys.NODE_LABEL)),
            description=replace(node.description, engine=engine),
        )

    def service(self, service: Service) -> Service:
        template = service.spec.task_template
        container = template.container_spec or ContainerSpec()
        container = ContainerSpec(
            labels=self._labels(container.labels, keys.LABEL),
            env=tuple(each for each in container.env or () if each.startswith(RULE_ENTRIES)),
            mounts=tuple(map(_without_options, container.mounts or ())),
        )
        spec = replace(
            service.spec,
            labels=self._labels(service.spec.labels, keys.LABEL),
            task_template=replace(template, container_spec=container),
        )
        return Service(
            id=service.id, version=service.version, spec=spec, job_status=service.job_status
        )

    def task(self, task: Task) -> Task:
        """An error may quote the command, or a mount's options."""
        return replace(task, status=replace(task.status, err=""))

    def container(self, facts: ContainerFacts) -> ContainerFacts:
        naming = {k: text for k, text in facts.labels.items() if k in _NAMING_A_CONTAINER}
        others = {k: text for k, text in facts.labels.items() if k not in naming}
        return replace(facts, labels=naming | self._labels(others, keys.LABEL))

    def attributes(self, attributes: Mapping[str, Value]) -> dict[str, Value]:
        """Those of a plain engine."""
        kept = dict(attributes)
        for prefix in (keys.NODE_LABEL, keys.ENGINE_LABEL):
            own = [key for key in attributes if key.startswith(prefix)]
            labels = {key.removeprefix(prefix): str(kept.pop(key)) for key in own}
            kept |= {prefix + name: text for name, text in self._labels(labels, prefix).items()}
        return kept

    def _labels(self, labels: Mapping[str, str] | None, prefix: str) -> dict[str, str]:
        kept = {}
        for name, value in (labels or {}).items():
            if self._may_keep(prefix, name, value):
                kept[name] = value
            else:
                self.withheld.add(prefix + name)
        return kept

    def _may_keep(self, prefix: str, name: str, value: str) -> bool:
        if name in self._asked_for or name in _READ_BY_ROOST:
            return True
        spelled_out = self._tested.get(prefix + name)
        # Nodes are labelled for placement. Services are labelled for proxies and monitors.
        if prefix == keys.LABEL and spelled_out is None:
            return False
        if value.lower() in (spelled_out or ()):
            return True
        if name.startswith((TAINT_LABEL, NUDGE_PREFIX, DATA_PREFIX)):
            return True
        return not looks_like_credential(name, value)


def _without_options(mount: MountSpec) -> MountSpec:
    """The type of filesystem says whether the data is shared. `o` and `device` hold passwords."""
    filesystem = (mount.driver.options or {}).get("type")
    driver = Driver(mount.driver.name, {"type": filesystem} if filesystem else None)
    return replace(mount, volume_options=mount.volume_options and VolumeOptions(driver))
