"""What each replica runs and books."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from ipaddress import ip_address
from typing import Required, TypedDict

from roost.api import checks

GPU = "nvidia.com/gpu"
_QUANTITY = re.compile(r"([0-9]{1,19}\.?[0-9]{0,9}|\.[0-9]{1,9})(m|k|M|G|T|P|[KMGTP]i|)")
_UNITS = {
    "m": Decimal("0.001"),
    "": Decimal(1),
    **{unit: Decimal(1000**power) for power, unit in enumerate("kMGTP", 1)},
    **{f"{unit}i": Decimal(1024**power) for power, unit in enumerate("KMGTP", 1)},
}
_PORT = re.compile(r"(?:(?:\[(.+)\]|([0-9.]+)):)?([0-9]{1,5})(?:/(tcp|udp|sctp))?")
_HIGHEST_PRIORITY = 10**9


class Options(TypedDict, total=False):
    """The keywords that every kind of workload takes."""

    image: Required[str]
    command: list[str] | tuple[str, ...]
    env: Mapping[str, str]
    labels: Mapping[str, str]
    namespace: str
    cpu: str | float
    memory: str | int
    gpus: int
    resources: Mapping[str, str | int]
    limits: Mapping[str, str | float]
    host_ports: Sequence[int | str]
    priority: int
    priority_class: str
    scheduler: str


@dataclass(frozen=True)
class HostPort:
    number: int
    protocol: str = "tcp"
    address: str | None = None


@dataclass(frozen=True, kw_only=True)
class ContainerTemplate:
    image: str
    command: tuple[str, ...]
    env: Mapping[str, str]
    labels: Mapping[str, str]
    requests: Mapping[str, str]
    """Kubernetes' names and quantities."""
    limits: Mapping[str, str]
    """Those that were asked for. Each has a request, which is no higher."""
    host_ports: tuple[HostPort, ...]
    priority: int | None
    priority_class: str | None
    scheduler: str | None


def template_of(options: Options) -> ContainerTemplate:
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"Unexpected keyword {unknown[0]!r}. Every workload takes {known}.")
    if "image" not in options:
        raise TypeError("A workload needs the keyword `image`.")
    if "priority" in options and "priority_class" in options:
        raise ValueError("Give either priority, a number, or priority_class, one that exists.")
    priority, priority_class, scheduler = (
        options.get("priority"),
        options.get("priority_class"),
        options.get("scheduler"),
    )
    command = checks.several(options["command"], "command") if "command" in options else ()
    ports = checks.several(options["host_ports"], "host_ports") if "host_ports" in options else ()
    if any(map(str.isspace, image := checks.text(options["image"], "image"))):
        raise ValueError(f"image can't have spaces in it, as {image!r} has.")
    limits = _amounts(options.get("limits", {}), "limits")
    # As in Kubernetes, a limit that has no request is booked whole.
    requests = limits | _requests(options)
    _check_amounts(requests, limits)
    return ContainerTemplate(
        image=image,
        command=tuple(checks.instance(word, str, "Each word of command") for word in command),
        env={
            _variable(name): checks.instance(value, str, f"env[{name!r}]")
            for name, value in _mapping(options.get("env", {}), "env").items()
        },
        labels=checks.labels(options.get("labels", {})),
        requests=requests,
        limits=limits,
        host_ports=tuple(dict.fromkeys(map(_host_port, ports))),
        priority=None
        if priority is None
        else checks.whole(priority, "priority", -_HIGHEST_PRIORITY, _HIGHEST_PRIORITY),
        priority_class=None
        if priority_class is None
        else checks.subdomain(priority_class, "priority_class"),
        scheduler=None if scheduler is None else checks.subdomain(scheduler, "scheduler"),
    )


def is_indivisible(resource: str) -> bool:
    """Kubernetes can't overcommit these, and wants a limit that equals the request."""
    return "/" in resource or resource.startswith("hugepages-")


def _variable(value: object) -> str:
    name = checks.text(value, "A variable's name")
    if "=" in name or not (name.isascii() and name.isprintable()):
        # The name isn't quoted, since "KEY=secret" is the likely mistake.
        raise ValueError("A variable's name must be printable ASCII, with no '='.")
    return name


def _host_port(value: object) -> HostPort:
    if not isinstance(value, str):
        return HostPort(checks.whole(value, "A host port", 1, 65535))
    if not (found := _PORT.fullmatch(value)):
        raise ValueError(f'A host port is like 80, "53/udp" or "10.0.0.1:80", not {value!r}.')
    address = found[1] or found[2]
    number = checks.whole(int(found[3]), "A host port", 1, 65535)
    return HostPort(number, found[4] or "tcp", address and str(ip_address(address)))


def _requests(options: Options) -> dict[str, str]:
    asked = _amounts(options.get("resources", {}), "resources")
    given: dict[str, object] = dict(options)
    for keyword, name in (("cpu", "cpu"), ("memory", "memory"), ("gpus", GPU)):
        if keyword not in given:
            continue
        if name in asked:
            raise ValueError(f"Give either {keyword}= or resources[{name!r}], not both.")
        amount = checks.whole(given[keyword], "gpus", 1) if name == GPU else given[keyword]
        asked[name] = _quantity(amount, name)
    return asked


def _amounts(value: object, what: str) -> dict[str, str]:
    amounts = _mapping(value, what)
    for name in amounts:
        if "/" not in checks.label_key(name) and not re.fullmatch(
            "cpu|memory|ephemeral-storage|hugepages-[1-9][0-9]{0,5}[KMG]i", name
        ):
            raise ValueError(f"A resource of your own needs a prefix, as in example.com/{name}.")
    return {name: _quantity(amount, name) for name, amount in amounts.items()}


def _check_amounts(requests: Mapping[str, str], limits: Mapping[str, str]) -> None:
    for name, limit in limits.items():
        request = requests[name]
        if _size(limit) < _size(request):
            raise ValueError(f"The limit of {name}, {limit}, is below its request of {request}.")
        if is_indivisible(name) and _size(limit) != _size(request):
            raise ValueError(f"{name} can't be overcommitted: its limit must be {request} too.")
    for name, request in requests.items():
        if "/" not in name and name.startswith("hugepages-"):
            if _size(request) % _size(name.removeprefix("hugepages-")):
                raise ValueError(f"{name} must be a whole number of pages, not {request}.")
            if not requests.keys() & {"cpu", "memory"}:
                raise ValueError(f"{name} needs a request of cpu or memory beside it.")


def _size(quantity: str) -> Decimal:
    found = _QUANTITY.fullmatch(quantity)
    assert found
    return Decimal(found[1]) * _UNITS[found[2]]


def _quantity(amount: object, resource: str) -> str:
    if isinstance(amount, bool) or not isinstance(amount, str | int | float):
        raise checks.wrong_type(amount, resource, "a number or text")
    amount = checks.plain(amount)
    written = amount if isinstance(amount, str) else f"{Decimal(str(amount)):f}"
    found = _QUANTITY.fullmatch(written)
    example = '"250m" or 2' if resource == "cpu" else "2" if "/" in resource else '"512Mi" or "2Gi"'
    if not found or not Decimal(found[1]):
        raise ValueError(f"{resource} must be above zero, and like {example}, not {amount!r}.")
    number, unit = Decimal(found[1]), found[2]
    if resource == "cpu":
        is_whole = (number if unit == "m" else number * 1000) % 1 == 0 and unit in ("m", "")
    else:
        # `512m` is half a byte to Kubernetes, and nobody means that.
        is_whole = unit != "m" and (number % 1 == 0 or (bool(unit) and "/" not in resource))
    if not is_whole:
        raise ValueError(f"{resource} can't be {amount!r}; write it like {example}.")
    if resource in ("memory", "ephemeral-storage") and not unit and number < 100_000:
        raise ValueError(f"{resource}={amount!r} is that many bytes; write it like {example}.")
    return written


def _mapping(value: object, what: str) -> Mapping[str, object]:
    if not isinstance(value, Mapping):
        raise checks.wrong_type(value, what, "a mapping")
    return value
