"""What a service's specification asks for, before its tasks are counted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import TypeAlias, TypeVar

import msgspec

from roost.formats.docker_json import overlays
from roost.formats.docker_json.container_facts import RULE_ENTRIES
from roost.formats.docker_json.nodes import amounts_in
from roost.formats.docker_json.schema import (
    ContainerSpec,
    Locator,
    MountSpec,
    Placement,
    Platform,
    Resources,
    Service,
    ServiceSpec,
    reservations_of,
    unlocated,
)
from roost.formats.node_labels import is_data_constraint, is_fence_constraint
from roost.formats.rules import RULES_LABEL, RuleSet, service_selector, workload_key
from roost.formats.rules.classic import KINDS_BY_LABEL
from roost.formats.storage import (
    Mounted,
    Storage,
    default_move,
    lasting_volumes,
    plugin_rule,
    storage_kind,
)
from roost.formats.swarm_updates import swarm_rollout
from roost.model import (
    CPU,
    MEMORY,
    NEVER,
    Exists,
    InputError,
    Mode,
    MovePolicy,
    On,
    OneOf,
    Origin,
    Port,
    Predicate,
    Request,
    RuleReason,
    Stay,
    Value,
    Volumes,
    WorkloadInfo,
    all_of,
    any_of,
    equals,
    keys,
)
from roost.model.wording import amount_of, some_of
from roost.model.workload import MAX_REPLICAS

STACK_LABEL = "com.docker.stack.namespace"

_At: TypeAlias = Callable[[str, Sequence[str | int]], Origin]
_Written = TypeVar("_Written")
_TEMPLATE = ("Spec", "TaskTemplate")
_CONTAINER = (*_TEMPLATE, "ContainerSpec")
_PLACEMENT = (*_TEMPLATE, "Placement")
_UNREADABLE = "this rule can't be read"
_RESERVATION_NAMES = {CPU: "cpus", MEMORY: "memory"}
# Swarm knows only these pairs, and not all that `architectures` does.
_SAME_ARCHITECTURES = (frozenset({"x86_64", "amd64"}), frozenset({"aarch64", "arm64"}))


def stack_and_name(service: Service) -> tuple[str, str]:
    """Its stack, which is "" if it has none, and its name within that."""
    stack = (service.spec.labels or {}).get(STACK_LABEL, "")
    name = service.spec.name or service.id
    return stack, name.removeprefix(f"{stack}_") if stack else name


def read_service(
    service: Service, stack: str | None = None, locate: Locator = unlocated
) -> tuple[WorkloadInfo, list[RuleReason]]:
    """The workload, with nothing running, and warnings about it. Never raises for a bad rule.

    A service of `stack` goes by its short name, as it does in that stack's files. What roost
    itself has added to the spec is no rule, and is left out.
    """
    at = partial(locate, service.id)
    spec, damage = _authored(service.spec)
    own_stack, short_name = stack_and_name(service)
    name = short_name if own_stack == stack else workload_key(own_stack, short_name)
    origin = at(name, ())
    container = spec.task_template.container_spec or ContainerSpec()
    rules = RuleSet(own_stack, short_name)
    if damage:
        rules.warnings.append(RuleReason(origin, f"roost leaves {name} alone, since {damage}"))
    _add_written_rules(rules, spec, container, name, at)
    rules.rules += _driver_rules(spec, container, at)

    mounts = []
    for index, mount in enumerate(container.mounts or ()):
        place = at(f"mount {mount.source}:{mount.target}", (*_CONTAINER, "Mounts", index))
        volume = mount.source if mount.type == "volume" else ""
        mounts.append(Mounted(_storage(mount), place, volume))
        if mount.type == "cluster":
            why = f"{name} is planned as if every node could reach this cluster volume"
            rules.warnings.append(RuleReason(place, why))
    order = spec.update_config.order if spec.update_config else None
    if order == "stop-first" and overlays.NO_ORDER_LABEL in (spec.labels or ()):
        order = None  # Docker filled that in.
    move, local_data = default_move(mounts, order)
    restarting = spec.task_template.restart_policy
    is_last = restarting is not None and restarting.condition == "none"
    if move is MovePolicy.STOP_FIRST and is_last:
        move = MovePolicy.NEVER  # If the new task failed, Swarm would start no other.

    replicas = _replicas(spec)
    if replicas > MAX_REPLICAS:
        why = f"only {MAX_REPLICAS:,} of its {replicas:,} replicas are planned"
        rules.warnings.append(RuleReason(origin, why))
    reserved_at = at("", (*_TEMPLATE, "Resources", "Reservations"))
    rollout = swarm_rollout(
        order,
        spec.update_config.parallelism if spec.update_config else 1,
        rules,
        service_selector(own_stack, short_name),
        at("", ("Spec", "UpdateConfig", "Order")) if order else origin,
        is_global=bool(spec.mode.global_service),
    )
    is_global = spec.mode.global_service or spec.mode.global_job
    orders = (order, spec.rollback_config.order if spec.rollback_config else None)
    volumes = None if is_global else lasting_volumes(mounts, rules.move, orders)
    workload = WorkloadInfo(
        name=name,
        kind="job" if service.is_job else "service",
        is_job=service.is_job,
        attributes=_attributes(spec, container, own_stack, short_name),
        replicas=min(max(replicas, 0), MAX_REPLICAS),
        mode=Mode.GLOBAL if is_global else Mode.REPLICATED,
        requests=requests_for(reservations_of(spec.task_template), reserved_at),
        ports=_ports(spec, at, "host"),
        ingress_ports=_ports(spec, at, "ingress"),
        rules=tuple(rules.rules),
        tolerations=tuple(rules.tolerations),
        priority=rules.priority,
        move=rules.move or move,
        stay=Stay.UNOWNED if is_last else None,
        local_data=local_data,
        volumes=volumes and _as_fenced(volumes, service),
        moves_with_peers=True,
        rollout=None if service.is_job else rollout,
        given=False,
        origin=origin,
    )
    return workload, rules.warnings


def has_written_rules(spec: ServiceSpec) -> bool:
    """Whether it has rules that only roost reads."""
    container = spec.task_template.container_spec or ContainerSpec()
    names = {*(spec.labels or ()), *(container.labels or ())}
    return not names.isdisjoint((RULES_LABEL, *KINDS_BY_LABEL)) or any(
        entry.startswith(RULE_ENTRIES) for entry in container.env or ()
    )


def has_unreadable_rule(workload: WorkloadInfo) -> bool:
    whys = (rule.why for rule in workload.rules if isinstance(rule, On) and rule.predicate == NEVER)
    return any(why and why.startswith(_UNREADABLE) for why in whys)


def _authored(spec: ServiceSpec) -> tuple[ServiceSpec, str | None]:
    """The spec without roost's overlays, or as it is and with what is wrong with them."""
    if {overlays.FENCE_LABEL, overlays.STEERING_LABEL}.isdisjoint(spec.labels or ()):
        return spec, None
    try:
        return msgspec.convert(overlays.authored(msgspec.to_builtins(spec)), ServiceSpec), None
    except overlays.UnreadableOverlay as error:
        return spec, str(error)
    except (TypeError, ValueError, AttributeError) as error:
        return spec, f"a label of roost's is damaged: {error}"


def _as_fenced(volumes: Volumes, service: Service) -> Volumes:
    """A fence that tests for the data shows that there was some. A stock deploy wipes it."""

    def tests_for_data(placement: Placement | None) -> bool:
        return any(map(is_data_constraint, (placement and placement.constraints) or ()))

    spec, labels = service.spec, service.spec.labels or {}
    earlier = service.previous_spec.task_template.placement if service.previous_spec else None
    had_data = tests_for_data(spec.task_template.placement)
    fenced = spec.task_template.placement if had_data else earlier
    is_settled = tests_for_data(fenced) and overlays.STEERING_LABEL not in labels
    return msgspec.structs.replace(
        volumes,
        is_held=had_data or has_written_rules(spec) or overlays.FENCE_LABEL in labels,
        homes=frozenset() if had_data else None,
        per_node=fenced.max_replicas if fenced and is_settled else 0,
    )


def requests_for(reservations: Resources, origin: Origin) -> tuple[Request, ...]:
    return tuple(
        Request(resource, amount, origin.saying(text))
        for resource, amount, text in _worded_amounts(reservations)
    )


def host_port(protocol: str, number: int, origin: Origin) -> Port:
    return Port(number, protocol, origin=origin.saying(f"host port {number}/{protocol}"))


@lru_cache(maxsize=1024)
def _worded_amounts(reservations: Resources) -> tuple[tuple[str, int, str], ...]:
    return tuple(
        (name, n, f"reservations.{_RESERVATION_NAMES.get(name, name)}: {amount_of(name, n)}")
        for name, n in amounts_in(reservations).items()
    )


def _add_written_rules(
    rules: RuleSet, spec: ServiceSpec, container: ContainerSpec, name: str, at: _At
) -> None:
    def attempt(add: "Callable[[_Written], None]", written: _Written) -> None:
        try:
            add(written)
        except InputError as error:
            why = (
                f"{_UNREADABLE}, so roost plans no new replica of {name}, and doesn't"
                f" hold Swarm to its rules: {error.problem}"
            )
            rules.warnings.append(RuleReason(error.origin, why))
            rules.rules.append(On(NEVER, origin=error.origin, why=why))

    placement = spec.task_template.placement or Placement()
    for index, text in enumerate(placement.constraints or ()):
        origin = at(text, (*_PLACEMENT, "Constraints", index))
        if not is_fence_constraint(text):
            attempt(partial(rules.add_constraint, origin=origin), text)
    rules.add_preferences(
        [
            (preference.spread.spread_descriptor, at("", (*_PLACEMENT, "Preferences", index)))
            for index, preference in enumerate(placement.preferences or ())
            if preference.spread
        ]
    )
    if placement.max_replicas > 0:
        rules.add_max_per_node(placement.max_replicas, at("", (*_PLACEMENT, "MaxReplicas")))
    if placement.platforms:
        predicate, text = _any_platform(placement.platforms)
        rules.rules.append(On(predicate, origin=at(text, (*_PLACEMENT, "Platforms"))))
    attempt(rules.add_labels, _located(spec.labels, ("Spec", "Labels"), at))
    attempt(rules.add_labels, _located(container.labels, (*_CONTAINER, "Labels"), at))
    # The origins' text stays empty, since the environment holds secrets.
    variables = enumerate(container.env or ())
    attempt(rules.add_environment, [(v, at("", (*_CONTAINER, "Env", i))) for i, v in variables])


def _located(
    labels: Mapping[str, str] | None, path: tuple[str, ...], at: _At
) -> dict[str, tuple[str, Origin]]:
    return {name: (text, at(name, (*path, name))) for name, text in (labels or {}).items()}


@lru_cache(maxsize=256)
def _any_platform(platforms: tuple[Platform, ...]) -> tuple[Predicate, str]:
    """The test and its wording. An empty part of a platform matches anything."""
    choices = {}
    for platform in platforms:
        arch = platform.architecture
        spellings = next((same for same in _SAME_ARCHITECTURES if arch in same), frozenset([arch]))
        on_os = equals(keys.NODE_OS, platform.os) if platform.os else Exists(keys.NODE_OS)
        test = all_of(on_os, OneOf(keys.NODE_ARCH, spellings)) if arch else on_os
        choices[f"{platform.os or '*'}/{arch or '*'}"] = test
    return any_of(*choices.values()), f"image built for {some_of(list(choices))}"


def _driver_rules(spec: ServiceSpec, container: ContainerSpec, at: _At) -> Iterator[On]:
    seen = {"", "local"}
    for index, mount in enumerate(container.mounts or ()):
        if mount.type == "volume" and mount.driver.name not in seen:
            seen.add(mount.driver.name)
            yield plugin_rule("Volume", mount.driver.name, at("", (*_CONTAINER, "Mounts", index)))
    log = spec.task_template.log_driver
    if log and log.name not in ("", "none"):
        yield plugin_rule("Log", log.name, at("", (*_TEMPLATE, "LogDriver")))


def _storage(mount: MountSpec) -> Storage:
    filesystem = (mount.driver.options or {}).get("type", "")
    return storage_kind(mount.type, mount.source, mount.read_only, mount.driver.name, filesystem)


def _replicas(spec: ServiceSpec) -> int:
    if job := spec.mode.replicated_job:
        return 1 if job.max_concurrent is None else job.max_concurrent
    count = spec.mode.replicated.replicas if spec.mode.replicated else None
    return 1 if count is None else count


def _ports(spec: ServiceSpec, at: _At, mode: str) -> tuple[Port, ...]:
    ports = [
        host_port(port.protocol, port.published_port, at("", ("Spec", "EndpointSpec", "Ports", i)))
        for i, port in enumerate((spec.endpoint_spec and spec.endpoint_spec.ports) or ())
        if (port.publish_mode or "ingress") == mode and port.published_port > 0
    ]
    return tuple(dict.fromkeys(ports))


def _attributes(
    spec: ServiceSpec, container: ContainerSpec, stack: str, name: str
) -> dict[str, Value]:
    labels = {
        **(spec.labels or {}),
        **(container.labels or {}),
        "com.docker.swarm.service.name": spec.name,
    }
    attributes: dict[str, Value] = {keys.LABEL + label: text for label, text in labels.items()}
    attributes[keys.WORKLOAD] = workload_key(stack, name)
    attributes[keys.NAMESPACE] = stack
    return attributes
