"""The `ports` of a service, and which of them it holds on its node."""

import ipaddress
import re
from collections.abc import Hashable, Iterable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from roost.formats.compose.tree import Item
from roost.formats.compose.values import Values
from roost.formats.suggest import did_you_mean
from roost.model import Apart, InputError, Origin, Port, Predicate, Rule

MAX_PORTS = 250_000

_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
_PROTOCOLS = ("tcp", "udp", "sctp")
_MODES = ("host", "ingress")
_EPHEMERAL = range(0)


class PortBinding(Struct, frozen=True):
    """One container port, published on one port of `published`, or on any if that is empty."""

    address: str
    published: range
    target: int
    protocol: str
    host_mode: bool
    origin: Origin
    is_number: bool = False
    """Compose keeps `published: 80` beside `"80"` or `80:80`, where it would merge two texts."""

    @property
    def identity(self) -> Hashable:
        return self.address, self.published, self.target, self.protocol, self.is_number


class _Entry(Struct, frozen=True):
    """One item of `ports`, with no range written out: `binding` has all that is published."""

    binding: PortBinding
    targets: range


def parse_port(item: Item) -> list[PortBinding]:
    entry = _entry(item)
    whole = entry.binding
    if len(entry.targets) == 1:
        return [whole]
    return [
        replace(whole, published=whole.published[index : index + 1], target=target)
        for index, target in enumerate(entry.targets)
    ]


def port_identity(item: Item) -> Hashable:
    """What makes two entries the same in a merge. A bad entry is refused later, if it matters."""
    try:
        entry = _entry(item)
    except InputError:
        return repr([leaf.written for leaf in item.leaves()])
    return entry.binding.identity, entry.targets


def check_port_count(services: Iterable[Item]) -> None:
    """Comes before any range is written out."""
    count = 0
    for service in services:
        for item in _items(service, service.at("network_mode").value == "host"):
            with suppress(InputError):
                count += len(_entry(item).targets)
            if count > MAX_PORTS:
                raise item.error(
                    f"with its ranges written out, this project has more than {MAX_PORTS:,} ports"
                )


def read_ports(
    service: Item, values: Values, itself: Predicate, *, is_stack: bool
) -> tuple[tuple[Port, ...], tuple[Port, ...], list[Rule]]:
    """The ports that each replica books, a stack's ingress ports, and ranges' caps on a node."""
    bindings: dict[Hashable, PortBinding] = {}
    on_host_network = not is_stack and values.text(service.at("network_mode")) == "host"
    for item in _items(service, on_host_network):
        if is_stack and not _is_host_mode(item, values):
            if not any(leaf.unset for leaf in item.leaves()):
                bindings.update((binding.identity, binding) for binding in parse_port(item))
            continue
        with values.using(item):
            bindings.update((binding.identity, binding) for binding in parse_port(item))

    ports: dict[Port, None] = {}
    ingress: dict[Port, None] = {}
    sharing: dict[tuple[str, range, str], list[PortBinding]] = {}
    for binding in bindings.values():
        published, origin = binding.published, binding.origin
        if is_stack and not binding.host_mode:
            ingress.update((Port(n, binding.protocol, "", origin), None) for n in published[:1])
            continue
        # Swarm has no host address, and on the host's network nothing is forwarded.
        address = "" if is_stack or binding.address in ("0.0.0.0", "::") else binding.address
        if on_host_network:
            ports.setdefault(Port(binding.target, binding.protocol, "", origin))
        elif len(published) == 1:
            ports.setdefault(Port(published[0], binding.protocol, address, origin))
        elif published and is_stack:
            raise InputError(origin, "a stack's `published` takes one port; list each of the range")
        elif published:
            sharing.setdefault((address, published, binding.protocol), []).append(binding)
    caps: list[Rule] = [
        Apart(itself, at_most=max(len(published) // len(group) - 1, 0), origin=group[0].origin)
        for (_, published, _), group in sharing.items()
    ]
    return tuple(ports), tuple(ingress), caps


def _items(service: Item, on_host_network: bool) -> list[Item]:
    exposed = service.at("expose").sequence if on_host_network else ()
    return [*service.at("ports").sequence, *exposed]


def _entry(item: Item) -> _Entry:
    if not isinstance(item.value, dict):
        return _short_form(item)
    binding = _long_form(item)
    return _Entry(binding, range(binding.target, binding.target + 1))


def _is_host_mode(item: Item, values: Values) -> bool:
    return isinstance(item.value, dict) and values.choice(item.at("mode"), _MODES) == "host"


def _short_form(item: Item) -> _Entry:
    spec, _, protocol = item.text.partition("/")
    rest, _, target_text = spec.rpartition(":")
    address, _, published_text = rest.rpartition(":")
    protocol = _protocol(protocol, item)
    address = _address(address, item)
    targets = _range(target_text, item)
    published = _published(published_text, item)
    origin = item.origin.saying(f"{item.key}: {item.written}")
    if len(targets) > 1 and published and len(published) != len(targets):
        raise item.error(f"the two port ranges of `{item.written}` differ in length")
    return _Entry(PortBinding(address, published, targets[0], protocol, False, origin), targets)


def _long_form(item: Item) -> PortBinding:
    target, published, mode = item.at("target"), item.at("published"), item.at("mode")
    if not target.given:
        raise item.error("this port has no `target`; for the short form, write `80:80` unspaced")
    targets = _range(target.text, target)
    if len(targets) != 1:
        raise target.error(f"`target` takes one port, not `{target.written}`")
    host_mode = mode.text == "host"
    words = f"published: {published.written}{', mode: host' if host_mode else ''}"
    return PortBinding(
        _address(item.at("host_ip").text, item.at("host_ip")),
        _published(published.text, published),
        targets[0],
        _protocol(item.at("protocol").text, item.at("protocol")),
        host_mode,
        published.origin.saying(words),
        isinstance(published.value, int),
    )


def _published(text: str, item: Item) -> range:
    return _EPHEMERAL if text in ("", "0") else _range(text, item)


def _range(text: str, item: Item) -> range:
    match = _RANGE.fullmatch(text)
    first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 0 < first <= last <= 65535:
        raise item.error(
            f"`{item.written}` is not a valid port: expected numbers from 1 to 65535, "
            "as in `8080:80` or `8000-8009:80/udp`"
        )
    return range(first, last + 1)


def _protocol(text: str, item: Item) -> str:
    protocol = text.lower() or "tcp"
    if protocol not in _PROTOCOLS:
        raise item.error(
            f"the protocol in `{item.written}` must be tcp, udp or sctp."
            f"{did_you_mean(protocol, _PROTOCOLS)}"
        )
    return protocol


def _address(text: str, item: Item) -> str:
    try:
        return text and str(ipaddress.ip_address(text.removeprefix("[").removesuffix("]")))
    except ValueError:
        raise item.error(f"the host address in `{item.written}` is not an IP address") from None
