"""What placement reads of a container, from the body of its create or from its inspection."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from roost.formats.docker_json.loose import Loose
from roost.formats.rules.classic import LABELS_BY_KIND
from roost.model import NANO, NOWHERE, InputError

TASK_LABEL = "com.docker.swarm.task.id"
SERVICE_LABEL = "com.docker.swarm.service.name"
RULE_ENTRIES = tuple(f"{kind}:" for kind in LABELS_BY_KIND)  # How Classic's variables start.

_BUILT_IN_NETWORKS = ("", "default", "bridge", "host", "none", "nat")
_SHARED = {"NetworkMode": "network", "PidMode": "pid", "IpcMode": "ipc"}
_PORTS = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
_VOLUME_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9_.-]+")
_DEFAULT_PERIOD = 100_000
_MOST_PORTS = 3 * 65_535  # Every port of every protocol.
_MOST = 2**48  # Beyond any machine, and small enough that sums can't overflow.


class Published(Struct, frozen=True, order=True, omit_defaults=True):
    """One host port from `first` to `last`. An empty `address` means every address."""

    first: int
    last: int
    protocol: str = "tcp"
    address: str = ""


class Tie(Struct, frozen=True, omit_defaults=True):
    """A container that must be on the same engine, as it was named and, once known, by its ID."""

    kind: str
    reference: str
    id: str = ""


class ContainerFacts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Ledgers and snapshots store this, so every field has a default."""

    id: str = ""
    name: str = ""
    labels: dict[str, str] = {}
    rule_entries: tuple[str, ...] = ()
    """Classic's entries in the environment. No other variable is kept."""
    memory: int = 0
    """The limit or, with none, the reservation."""
    nano_cpus: int = 0
    gpus: int = 0
    ports: tuple[Published, ...] = ()
    ties: tuple[Tie, ...] = ()
    network_links: tuple[str, ...] = ()
    """The containers that it links to on user-defined networks."""
    networks: tuple[str, ...] = ()
    volumes: tuple[str, ...] = ()
    volume_drivers: tuple[str, ...] = ()
    is_spent: bool = False
    """A Swarm task that has ended. Unlike other stopped containers, it never starts again."""

    @property
    def is_task(self) -> bool:
        return TASK_LABEL in self.labels and SERVICE_LABEL in self.labels

    def references(self) -> list[str]:
        """The containers that must exist before this one can be made."""
        return list(dict.fromkeys(tie.reference for tie in self.ties))

    def resolved(self, ids: Mapping[str, str]) -> "ContainerFacts":
        ties = tuple(replace(tie, id=ids.get(tie.reference, tie.id)) for tie in self.ties)
        return replace(self, ties=ties)


def facts_of_create(body: object, name: str) -> ContainerFacts:
    config = Loose(body)
    host = config.part("HostConfig")
    endpoints = config.part("NetworkingConfig").named_parts("EndpointsConfig")
    return _facts("", name, config, host, endpoints, [host.text("NetworkMode"), *endpoints])


def facts_of_inspect(answer: object) -> ContainerFacts:
    found = Loose(answer)
    config, host = found.part("Config"), found.part("HostConfig")
    endpoints = found.part("NetworkSettings").named_parts("Networks")
    facts = _facts(found.text("Id"), found.text("Name"), config, host, endpoints, list(endpoints))
    has_ended = found.part("State").text("Status") in ("exited", "dead")
    return replace(facts, is_spent=True) if facts.is_task and has_ended else facts


def _facts(
    container_id: str,
    name: str,
    config: Loose,
    host: Loose,
    endpoints: Mapping[str, Loose],
    networks: list[str],
) -> ContainerFacts:
    links = _targets(host.texts("Links"))
    network_links = {link for each in endpoints.values() for link in _targets(each.texts("Links"))}
    if _is_user_defined(host.text("NetworkMode")):
        links = []  # Docker then heeds only those of the endpoint.
    else:
        network_links -= set(links)
    ties = [Tie("link", target) for target in links]
    ties += [Tie("volumes-from", target) for target in _targets(host.texts("VolumesFrom"))]
    for key, kind in _SHARED.items():
        mode, _, target = host.text(key).partition(":")
        if mode == "container" and target:
            ties.append(Tie(kind, target.removeprefix("/")))
    mounts = [mount for mount in host.parts("Mounts") if mount.text("Type") == "volume"]
    sources = [bind.partition(":")[0] for bind in host.texts("Binds") if ":" in bind]
    sources += [mount.text("Source") for mount in mounts]
    drivers = {each.part("VolumeOptions").part("DriverConfig").text("Name") for each in mounts}
    memory = max(host.number("Memory"), 0) or host.number("MemoryReservation")
    return ContainerFacts(
        id=container_id,
        name=name.removeprefix("/"),
        labels=config.labels("Labels"),
        rule_entries=tuple(each for each in config.texts("Env") if each.startswith(RULE_ENTRIES)),
        memory=_bounded(memory),
        nano_cpus=_bounded(_nano_cpus(host)),
        gpus=_bounded(sum(map(_gpus, host.parts("DeviceRequests")))),
        ports=tuple(sorted(_published(config, host))),
        ties=tuple(ties),
        network_links=tuple(sorted(network_links)),
        networks=tuple(sorted(set(filter(_is_user_defined, networks)))),
        volumes=tuple(sorted(set(filter(_VOLUME_NAME.fullmatch, sources)))),
        volume_drivers=tuple(sorted({*drivers, host.text("VolumeDriver")} - {"", "local"})),
    )


def _bounded(amount: int) -> int:
    return min(max(amount, 0), _MOST)


def _is_user_defined(network: str) -> bool:
    return network not in _BUILT_IN_NETWORKS and not network.startswith("container:")


def _targets(entries: list[str]) -> list[str]:
    """From `NAME:ALIAS` and `NAME:ro`. An inspection has links as `/NAME:/OWN/ALIAS`."""
    return sorted({entry.partition(":")[0].removeprefix("/") for entry in entries} - {""})


def _nano_cpus(host: Loose) -> int:
    period = max(host.number("CpuPeriod"), 0) or _DEFAULT_PERIOD
    return host.number("NanoCpus") or host.number("CpuQuota") * NANO // period


def _gpus(request: Loose) -> int:
    is_gpu = any("gpu" in each for each in request.text_lists("Capabilities"))
    if not is_gpu and request.text("Driver") != "nvidia":
        return 0
    # All of an engine's devices is no fixed number, but the engine needs at least one.
    return max(request.number("Count"), len(request.texts("DeviceIDs")), 1)


def _published(config: Loose, host: Loose) -> Iterator[Published]:
    bindings = host.named_lists("PortBindings")
    if host.text("NetworkMode") == "host":  # Nothing is forwarded: it listens on the host itself.
        exposed_ports = {*config.named_parts("ExposedPorts"), *bindings}
        spans = [(_numbers(each.partition("/")[0]), _protocol(each)) for each in exposed_ports]
        if sum(len(numbers) for numbers, _ in spans) > _MOST_PORTS:
            raise InputError(NOWHERE, f"a container can expose at most {_MOST_PORTS:,} ports")
        for numbers, protocol in spans:
            yield from (Published(number, number, protocol) for number in numbers)
        return
    for exposed, entries in bindings.items():
        for entry in entries:
            address = entry.text("HostIp")
            if numbers := _numbers(entry.text("HostPort")):
                address = "" if address in ("0.0.0.0", "::") else address
                yield Published(numbers[0], numbers[-1], _protocol(exposed), address)


def _protocol(exposed: str) -> str:
    return exposed.partition("/")[2].lower() or "tcp"


def _numbers(text: str) -> range:
    """Empty where the engine picks any free port."""
    found = _PORTS.fullmatch(text or "0")
    first, last = (int(found[1]), int(found[2] or found[1])) if found else (1, 0)
    if not first <= last < 2**16:
        raise InputError(NOWHERE, f'invalid port specification: "{text}"')
    return range(first, last + 1) if first else range(0)
