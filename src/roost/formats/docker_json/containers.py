"""One container on a plain engine as a workload of one replica."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from roost.formats.docker_json.container_facts import (
    SERVICE_LABEL,
    ContainerFacts,
    Published,
    facts_of_create,
    facts_of_inspect,
)
from roost.formats.docker_json.services import STACK_LABEL
from roost.formats.rules import RuleSet, workload_key
from roost.formats.storage import lets_data_be_left, plugin_rule
from roost.model import (
    CPU,
    MEMORY,
    NOWHERE,
    Apart,
    InputError,
    MovePolicy,
    Near,
    OneOf,
    Origin,
    Port,
    Request,
    Rule,
    RuleReason,
    Spread,
    Stay,
    Value,
    WorkloadInfo,
    equals,
    holds,
    keys,
)
from roost.model.wording import amount_of

__all__ = [
    "GPU",
    "NETWORKS",
    "SLOTS",
    "VOLUMES",
    "ContainerFacts",
    "ContainerReading",
    "facts_of_create",
    "facts_of_inspect",
    "is_one_off",
    "project_and_service",
    "read_container",
    "slot_of",
]

NETWORKS = "networks"  # Several values: its user-defined networks, by name.
VOLUMES = "volumes"  # Several values: its named volumes.
SLOTS = "containerslots"  # A resource, of which every container takes one.
GPU = "gpu"

_COMPOSES = "com.docker.compose."
_PORT_RANGES = "port-ranges"
_REPLICA_NUMBER = re.compile(r"[_-][0-9]+$")
_SHORT_ID = 12
_ONE_SLOT = Request(SLOTS, 1, Origin(SLOTS))


class ContainerReading(Struct, frozen=True):
    workload: WorkloadInfo
    warnings: tuple[RuleReason, ...] = ()
    reschedule: str | None = None
    may_leave_data: bool = False


def is_one_off(facts: ContainerFacts) -> bool:
    """Made by `compose run`."""
    return facts.labels.get("com.docker.compose.oneoff", "").lower() == "true"


def project_and_service(facts: ContainerFacts) -> tuple[str, str]:
    """A container that belongs to no service is one by itself, in the project ""."""
    labels = facts.labels
    if facts.is_task:
        stack = labels.get(STACK_LABEL, "")
        return stack, labels[SERVICE_LABEL].removeprefix(f"{stack}_" if stack else "")
    project, service = (labels.get(f"com.docker.compose.{k}") for k in ("project", "service"))
    return (project, service) if project and service else ("", facts.name)


def slot_of(facts: ContainerFacts) -> tuple[str, str, str] | None:
    """What Compose keeps the same when it replaces a container."""
    project, service, number = (
        facts.labels.get(_COMPOSES + key, "") for key in ("project", "service", "container-number")
    )
    is_replica = project and service and number and not is_one_off(facts)
    return (project, service, number) if is_replica else None


def read_container(facts: ContainerFacts, *, strict: bool = False) -> ContainerReading:
    """A rule that can't be read raises `InputError` if `strict`, and otherwise is a warning."""
    project, service = project_and_service(facts)
    name = workload_key(project, service)
    if facts.is_spent:
        return ContainerReading(WorkloadInfo(name=name, kind="container", given=False))
    labels = tuple(each for each in facts.labels.items() if not each[0].startswith(_COMPOSES))
    sources = ((), ()) if facts.is_task else (labels, facts.rule_entries)
    written, errors = _written(project, service, *sources)
    rules = [] if facts.is_task else [*written.rules, *_implied(facts)]
    if strict and errors:
        raise errors[0].with_traceback(None)
    unread = [
        RuleReason(each.origin, f"this rule of {facts.name} has no effect: {each.problem}")
        for each in errors
    ]
    attributes = _attributes(facts, project, name)
    if is_one_off(facts):
        # It is no replica: its service's rules don't count it, nor keep it from the replicas.
        rules = [r for r in rules if not _counts_replicas(r, attributes)]
        attributes = _attributes(replace(facts, labels={}), project, workload_key("", facts.name))
    workload = WorkloadInfo(
        name=name,
        kind="container",
        attributes=attributes,
        requests=tuple(_requests(facts)),
        ports=tuple(dict.fromkeys(_port(each) for each in facts.ports if each.first == each.last)),
        rules=tuple(rules),
        tolerations=tuple(written.tolerations),
        priority=written.priority,
        move=MovePolicy.NEVER,
        stay=Stay.WITH_ENGINE,
        given=False,
        origin=Origin(facts.name),
    )
    reschedule = None if is_one_off(facts) else written.reschedule
    may_leave_data = lets_data_be_left(written.move)
    return ContainerReading(workload, (*written.warnings, *unread), reschedule, may_leave_data)


def _counts_replicas(rule: Rule, own: dict[str, Value]) -> bool:
    but_ports = {key: value for key, value in own.items() if key != _PORT_RANGES}
    return isinstance(rule, Apart | Spread) and holds(rule.selector, but_ports)


@lru_cache(maxsize=16)  # A service's replicas come together, and each is read twice.
def _written(
    project: str, service: str, labels: tuple[tuple[str, str], ...], entries: tuple[str, ...]
) -> tuple[RuleSet, list[InputError]]:
    written, errors = RuleSet(project, service), []
    for label, text in labels:
        try:
            written.add_labels({label: (text, NOWHERE)})
        except InputError as error:
            errors.append(error)
    for entry in entries:
        try:
            written.add_environment([(entry, NOWHERE)])
        except InputError as error:
            errors.append(error)
    return written, errors


def _implied(facts: ContainerFacts) -> Iterator[Rule]:
    for tie in facts.ties:
        is_mode = tie.kind not in ("link", "volumes-from")
        origin = Origin(f"--{tie.kind} {'container:' if is_mode else ''}{tie.reference}")
        yield Near(equals(keys.CONTAINERS, tie.id or tie.reference), origin=origin, may_start=False)
    # Compose links to every replica of a service, and any one of them answers to the alias.
    replicas: dict[str, list[str]] = {}
    for link in facts.network_links:
        if link != facts.name:
            replicas.setdefault(_REPLICA_NUMBER.sub("", link), []).append(link)
    for names in replicas.values():
        origin = Origin(f"--link {' or '.join(names)}")
        yield Near(OneOf(keys.CONTAINERS, frozenset(names)), origin=origin, may_start=False)
    for span, takes in Counter(each for each in facts.ports if each.first < each.last).items():
        others = max((span.last - span.first + 1) // takes - 1, 0)
        text = _range_name(span)
        yield Apart(equals(_PORT_RANGES, text), at_most=others, origin=Origin(f"host ports {text}"))
    for driver in facts.volume_drivers:
        yield plugin_rule("Volume", driver, NOWHERE)


def _range_name(span: Published) -> str:
    return f"{span.address}{':' if span.address else ''}{span.first}-{span.last}/{span.protocol}"


def _port(published: Published) -> Port:
    origin = Origin(f"host port {published.first}/{published.protocol}")
    return Port(published.first, published.protocol, published.address, origin)


def _requests(facts: ContainerFacts) -> Iterator[Request]:
    for resource, amount in ((CPU, facts.nano_cpus), (MEMORY, facts.memory), (GPU, facts.gpus)):
        if amount > 0:
            yield _request(resource, amount)
    yield _ONE_SLOT


@lru_cache(maxsize=256)
def _request(resource: str, amount: int) -> Request:
    return Request(resource, amount, Origin(f"{resource} {amount_of(resource, amount)}"))


def _attributes(facts: ContainerFacts, project: str, name: str) -> dict[str, Value]:
    lists = {
        keys.CONTAINERS: tuple(filter(None, (facts.name, facts.id, facts.id[:_SHORT_ID]))),
        NETWORKS: facts.networks,
        VOLUMES: facts.volumes,
        _PORT_RANGES: tuple(_range_name(each) for each in facts.ports if each.first < each.last),
    }
    return {
        keys.WORKLOAD: name,
        keys.NAMESPACE: project,
        **{key: values for key, values in lists.items() if values},
        **{keys.LABEL + label: text for label, text in facts.labels.items()},
    }
