"""One service of a project as a workload."""

from collections.abc import Mapping
from functools import cached_property

from roost.formats.compose import implied_rules
from roost.formats.compose.mounts import as_reached_from, storage_of
from roost.formats.compose.ports import read_ports
from roost.formats.compose.project import Project
from roost.formats.compose.resources import read_requests
from roost.formats.compose.tree import Item
from roost.formats.compose.values import Values
from roost.formats.compose.written_rules import WrittenRules
from roost.formats.rules import service_selector, workload_key
from roost.formats.storage import (
    EngineMounts,
    Mounted,
    Storage,
    default_move,
    lasting_volumes,
    lets_data_be_left,
)
from roost.formats.swarm_updates import swarm_rollout
from roost.model import Mode, Predicate, Rule, Stay, Value, Volumes, WorkloadInfo, keys
from roost.model.admission import SingleNodeVolume
from roost.model.rollout import Rollout
from roost.model.workload import MAX_REPLICAS

_MODES = ("replicated", "global", "replicated-job", "global-job")
_MOST_NAMED = 100  # A rule that names a later replica by its number is not worth the memory.


class ServiceReader:
    def __init__(
        self, project: Project, name: str, values: Values, scale: int | None, *, is_stack: bool
    ) -> None:
        self._project = project
        self._name = name
        self._service = project.services[name]
        self._values = values
        self._is_stack = is_stack
        mode = values.choice(self._service.at("deploy", "mode"), _MODES) or "replicated"
        self._is_job = mode.endswith("-job")
        self.is_global = mode.startswith("global")
        self.count = self._count(scale)
        self.written = WrittenRules(project, name, values)

    def workload(self) -> WorkloadInfo:
        service, values, rule_set = self._service, self._values, self.written.rule_set
        itself = service_selector(self._project.name, self._name)
        ports, ingress, caps = read_ports(service, values, itself, is_stack=self._is_stack)
        replicas = 1 if self.count is None else self.count
        mounts = self._mounts
        update_order = service.at("deploy", "update_config", "order")
        order = values.choice(update_order, ("start-first", "stop-first"))
        move, local_data = default_move(mounts, order)
        attributes, disks = self._attributes(replicas), self._engine_volumes(mounts)
        if disks:
            attributes[keys.VOLUMES] = tuple(each.name for each in disks)
        return WorkloadInfo(
            name=self._name,
            kind="job" if self._is_job else "service",
            is_job=self._is_job,
            attributes=attributes,
            replicas=replicas,
            mode=Mode.GLOBAL if self.is_global else Mode.REPLICATED,
            requests=read_requests(service, values, is_stack=self._is_stack),
            ports=ports,
            ingress_ports=ingress,
            single_node_volumes=disks,
            rules=(*rule_set.rules, *dict.fromkeys(self._implied_rules()), *caps),
            tolerations=tuple(rule_set.tolerations),
            priority=rule_set.priority,
            move=rule_set.move or move,
            stay=None if self._is_stack else Stay.WITH_ENGINE,
            local_data=local_data,
            volumes=self._volumes(mounts, order),
            moves_with_peers=self._is_stack,
            rollout=self._rollout(itself),
            origin=service.origin,
        )

    def _rollout(self, itself: Predicate) -> Rollout | None:
        if not self._is_stack or self._is_job:
            return None
        order = self._service.at("deploy", "update_config", "order")
        # It bears on no plan, so a variable that is unset here is no error.
        at_once = self._service.at("deploy", "update_config", "parallelism").text
        return swarm_rollout(
            order.text,
            int(at_once) if at_once.isdecimal() and len(at_once) < 10 else 1,
            self.written.rule_set,
            itself,
            order.origin if order.given else self._service.origin,
            is_global=self.is_global,
        )

    def _count(self, scale: int | None) -> int | None:
        places = (self._service.at("deploy", "replicas"), self._service.at("scale"))
        given = [item for item in places if item.given]
        if self.is_global:
            if given and self._is_stack:
                raise given[0].error(
                    f"a global service runs once on each node, so it takes no `{given[0].key}`"
                )
            if scale is not None:
                raise self._service.at("deploy", "mode").error(
                    f"{self._name} is global, so --scale can't set its count"
                )
            return None
        if scale is not None:
            return scale
        counts = {self._values.count(item, MAX_REPLICAS) for item in given}
        if len(counts) > 1:
            raise given[1].error(
                f"`scale` differs from `deploy.replicas` at {given[0].origin.place}; "
                "keep one of them"
            )
        return counts.pop() if counts else None

    def _implied_rules(self) -> list[Rule]:
        service, values = self._service, self._values
        rules: list[Rule] = [
            *implied_rules.platform_rules(service, values),
            *implied_rules.plugin_rules(service, self._project.root.at("volumes"), values),
        ]
        if self._is_stack:
            implied_rules.warn_of_dependencies(service, values)
        else:
            rules += implied_rules.dependency_rules(self._project, self._name, values)
        return rules

    def _attributes(self, replicas: int) -> dict[str, Value]:
        project, name = self._project.name, self._name
        if self._is_stack:
            added = {
                "com.docker.stack.namespace": project,
                "com.docker.swarm.service.name": f"{project}_{name}",
            }
        else:
            added = {
                "com.docker.compose.project": project,
                "com.docker.compose.service": name,
                "com.docker.compose.oneoff": "False",
            }
        return {
            keys.WORKLOAD: workload_key(project, name),
            keys.NAMESPACE: project,
            keys.CONTAINERS: self._container_names(replicas),
            **{keys.LABEL + key: text for key, text in (self.written.labels | added).items()},
        }

    def _container_names(self, replicas: int) -> tuple[str, ...]:
        project, name = self._project.name, self._name
        fixed = self._service.at("container_name")
        if fixed.text and not self._is_stack:
            if replicas > 1:
                raise fixed.error(
                    f"{name} can't have {replicas:,} replicas, since `container_name` names just "
                    "one container; remove that key to scale it"
                )
            return (fixed.text,)
        stems = [f"{project}_{name}_", f"{project}-{name}-"]
        if self._is_stack:
            stems.append(f"{project}_{name}.")
        numbers = range(1, min(max(replicas, 1), _MOST_NAMED) + 1)
        return tuple(f"{stem}{number}" for stem in stems for number in numbers)

    def engine_mounts(self, shells_folder: str) -> EngineMounts:
        may_leave = lets_data_be_left(self.written.rule_set.move)
        return EngineMounts([as_reached_from(shells_folder, m) for m in self._mounts], may_leave)

    @cached_property
    def _mounts(self) -> list[Mounted]:
        project = self._project
        volumes = project.root.at("volumes")
        sources = _with_volume_sources(self._name, project.services)
        found = (storage_of(each, volumes, project.name, project.directory) for each in sources)
        return [mount for mounts in found for mount in mounts]

    def _engine_volumes(self, mounts: list[Mounted]) -> tuple[SingleNodeVolume, ...]:
        """On plain engines, all who mount a local volume go to the engine that has it."""
        if self._is_stack or self.is_global:
            return ()
        local = {m.volume: m.origin for m in mounts if m.volume and m.storage is Storage.LOCAL}
        return tuple(SingleNodeVolume(name, origin, True) for name, origin in local.items())

    def _volumes(self, mounts: list[Mounted], update_order: str | None) -> Volumes | None:
        if not self._is_stack or self.is_global:
            return None
        orders = (update_order, self._service.at("deploy", "rollback_config", "order").text)
        return lasting_volumes(mounts, self.written.rule_set.move, orders)


def _with_volume_sources(name: str, services: Mapping[str, Item]) -> list[Item]:
    """The service, and those whose mounts it has through `volumes_from`."""
    names, seen = [name], {name}
    for current in names:
        for entry in services[current].at("volumes_from").sequence:
            source = entry.text.removeprefix("service:").partition(":")[0]
            if source in services and source not in seen:
                seen.add(source)
                names.append(source)
    return [services[each] for each in names]
