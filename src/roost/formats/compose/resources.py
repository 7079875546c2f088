"""What each replica of a service books on its node."""

from collections.abc import Iterator

from roost.formats.compose.tree import Item
from roost.formats.compose.values import Values, quoting
from roost.model import CPU, MEMORY, UNLIMITED, Request
from roost.model.findings import NO_EFFECT

GPU = "gpu"
_ACCELERATORS = (GPU, "tpu")
_MOST_DEVICES = 10**12


def read_requests(service: Item, values: Values, *, is_stack: bool) -> tuple[Request, ...]:
    reservations = service.at("deploy", "resources", "reservations")
    found = [
        _cpus(service, values, is_stack=is_stack),
        _stack_memory(service, values) if is_stack else _engine_memory(service, values),
        *_generic_resources(reservations.at("generic_resources"), values),
        *_devices(service, values),
    ]
    if not is_stack and (shares := service.at("cpu_shares")).given:
        values.warn(
            quoting(shares),
            "it is a relative weight, so roost books nothing for it, though Classic Swarm booked "
            "whole CPUs; to book CPUs, write `cpus`",
        )
    totals: dict[str, Request] = {}
    for request in found:
        if earlier := totals.get(request.resource):
            amount = min(earlier.amount + request.amount, UNLIMITED)
            totals[request.resource] = Request(request.resource, amount, earlier.origin)
        elif request.amount:
            totals[request.resource] = request
    return tuple(totals.values())


def _cpus(service: Item, values: Values, *, is_stack: bool) -> Request:
    """An engine is told only the limit, so that is what the gateway books."""
    resources = service.at("deploy", "resources")
    places = {
        "cpus": service.at("cpus"),
        "limits.cpus": resources.at("limits", "cpus"),
        "reservations.cpus": resources.at("reservations", "cpus"),
    }
    for name in ("reservations.cpus",) if is_stack else places:
        if amount := values.cpus(places[name]):
            return Request(CPU, amount, quoting(places[name], name))
    return Request(CPU, 0)


def _stack_memory(service: Item, values: Values) -> Request:
    for key in ("mem_limit", "mem_reservation", "cpu_shares"):
        if service.at(key).given:
            values.warn(
                quoting(service.at(key)),
                "`docker stack deploy` refuses this key, and nothing is booked for it; write "
                "`deploy.resources.reservations`, or plan with --as engines",
                NO_EFFECT,
            )
    memory = service.at("deploy", "resources", "reservations", "memory")
    return Request(MEMORY, values.memory(memory), quoting(memory, "reservations.memory"))


def _engine_memory(service: Item, values: Values) -> Request:
    limit = _either_spelling(service, "mem_limit", "limits", values)
    reservation = _either_spelling(service, "mem_reservation", "reservations", values)
    return limit if limit.amount else reservation


def _either_spelling(service: Item, key: str, section: str, values: Values) -> Request:
    short, long = service.at(key), service.at("deploy", "resources", section, "memory")
    # Docker takes -1 for no limit.
    short_amount, long_amount = (0 if i.text == "-1" else values.memory(i) for i in (short, long))
    if short_amount and long_amount and short_amount != long_amount:
        raise short.error(
            f"`{key}` differs from `deploy.resources.{section}.memory` at {long.origin.place}; "
            "keep one of them"
        )
    if short_amount:
        return Request(MEMORY, short_amount, quoting(short))
    return Request(MEMORY, long_amount, quoting(long, f"{section}.memory"))


def _generic_resources(entries: Item, values: Values) -> Iterator[Request]:
    for entry in entries.sequence:
        spec = entry.at("discrete_resource_spec")
        kind, value = values.text(spec.at("kind")), spec.at("value")
        if not kind or not value.given:
            raise entry.error(
                "a generic resource is written `discrete_resource_spec: {kind: gpu, value: 1}`"
            )
        yield Request(kind, values.count(value, _MOST_DEVICES), quoting(value, kind))


def _devices(service: Item, values: Values) -> Iterator[Request]:
    for entry in service.at("deploy", "resources", "reservations", "devices").sequence:
        capabilities = [values.text(item) for item in entry.at("capabilities").sequence]
        if not capabilities:
            raise entry.error("a device needs `capabilities`, such as `[gpu]`")
        default = GPU if entry.at("driver").text == "nvidia" else capabilities[0]
        kind = next((each for each in capabilities if each in _ACCELERATORS), default)
        yield _device(kind, entry, values)
    gpus = service.at("gpus")
    if isinstance(gpus.value, list):
        yield from (_device(GPU, entry, values) for entry in gpus.value)
    elif values.choice(gpus, ["all"]):
        yield Request(GPU, 1, quoting(gpus))


def _device(kind: str, entry: Item, values: Values) -> Request:
    count, identifiers = entry.at("count"), entry.at("device_ids").sequence
    if count.given and identifiers:
        raise count.error("a device takes `count` or `device_ids`, not both")
    # All of a node's devices is no fixed number, but the node needs at least one.
    amount = len(identifiers) or 1
    if count.given and count.text.lower() not in ("all", "-1"):
        amount = values.count(count, _MOST_DEVICES)
    return Request(kind, amount, entry.origin.saying(f"{entry.key}: {amount} {kind}"))
