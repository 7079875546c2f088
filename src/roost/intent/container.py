"""What each replica runs and books."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Required, TypedDict

from roost.intent import checks

GPU = "nvidia.com/gpu"
_QUANTITY = re.compile(r"([0-9]{1,19}\.?[0-9]{0,9}|\.[0-9]{1,9})(m|k|M|G|T|P|[KMGTP]i|)")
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
    host_ports: Sequence[int]
    priority: int
    priority_class: str
    scheduler: str


@dataclass(frozen=True, kw_only=True)
class Template:
    image: str
    command: tuple[str, ...]
    env: Mapping[str, str]
    labels: Mapping[str, str]
    requests: Mapping[str, str]
    """Kubernetes' names and quantities."""
    host_ports: tuple[int, ...]
    priority: int | None
    priority_class: str | None
    scheduler: str | None


def template_of(options: Options) -> Template:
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
    return Template(
        image=checks.text(options["image"], "image"),
        command=tuple(checks.instance(word, str, "Each word of command") for word in command),
        env={
            checks.text(name, "A variable's name"): checks.instance(value, str, f"env[{name!r}]")
            for name, value in _mapping(options.get("env", {}), "env").items()
        },
        labels=checks.labels(options.get("labels", {})),
        requests=_requests(options),
        host_ports=tuple(dict.fromkeys(checks.whole(p, "A host port", 1, 65535) for p in ports)),
        priority=None
        if priority is None
        else checks.whole(priority, "priority", -_HIGHEST_PRIORITY, _HIGHEST_PRIORITY),
        priority_class=None
        if priority_class is None
        else checks.subdomain(priority_class, "priority_class"),
        scheduler=None if scheduler is None else checks.subdomain(scheduler, "scheduler"),
    )


def _requests(options: Options) -> dict[str, str]:
    asked: dict[str, object] = dict(_mapping(options.get("resources", {}), "resources"))
    for name in asked:
        if "/" not in checks.label_key(name) and not re.fullmatch(
            "cpu|memory|ephemeral-storage|hugepages-.+", name
        ):
            raise ValueError(f"A resource of your own needs a prefix, as in example.com/{name}.")
    if "cpu" in options:
        asked["cpu"] = options["cpu"]
    if "memory" in options:
        asked["memory"] = options["memory"]
    if "gpus" in options:
        asked[GPU] = checks.whole(options["gpus"], "gpus", 1)
    return {name: _quantity(amount, name) for name, amount in asked.items()}


def _quantity(amount: object, resource: str) -> str:
    if isinstance(amount, bool) or not isinstance(amount, str | int | float):
        raise checks.wrong_type(amount, resource, "a number or text")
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
    return written


def _mapping(value: object, what: str) -> Mapping[str, object]:
    if not isinstance(value, Mapping):
        raise checks.wrong_type(value, what, "a mapping")
    return value
