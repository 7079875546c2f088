"""Rules that follow from keys which are about something else: links, platforms and drivers."""

from collections.abc import Iterator

from roost.formats.architectures import spellings_of
from roost.formats.compose.mounts import mounts_of, volume_driver
from roost.formats.compose.project import Project
from roost.formats.compose.tree import Item
from roost.formats.compose.values import Values, quoting
from roost.formats.rules import service_selector
from roost.formats.storage import plugin_rule
from roost.formats.suggest import did_you_mean
from roost.model import Near, On, OneOf, Predicate, SameText, all_of, equals, keys
from roost.model.findings import NO_EFFECT

_SYSTEMS = ("linux", "windows", "darwin", "freebsd")
_NAMESPACE_KEYS = ("network_mode", "net", "pid", "ipc")


def dependency_rules(project: Project, name: str, values: Values) -> Iterator[Near]:
    """What engines can share only within a node."""
    for item, kind, target in _dependencies(project.services[name]):
        with values.using(item):
            selector = _selector(project, item, kind, target)
        if selector != service_selector(project.name, name):
            yield Near(selector, origin=quoting(item), may_start=False)


def warn_of_dependencies(service: Item, values: Values) -> None:
    """For a stack, in which none of them holds containers together."""
    for key, item in {item.key: item for item, _, _ in _dependencies(service)}.items():
        verb = "refuses" if key == "volumes_from" else "ignores"
        values.warn(
            quoting(item),
            f"`docker stack deploy` {verb} `{key}`, so the two may run on different nodes; "
            "to keep them together, write `colocate` under x-roost",
            NO_EFFECT,
        )


def platform_rules(service: Item, values: Values) -> Iterator[On]:
    item = service.at("platform")
    if not (platform := values.text(item).lower()):
        return
    system, _, rest = platform.partition("/")
    if system.startswith("wasi"):
        return  # WebAssembly runs on any processor.
    architecture = rest.partition("/")[0]
    if not rest and spellings_of(system):
        system, architecture = "linux", system
    if system not in _SYSTEMS:
        raise item.error(
            f"`platform` is written like `linux/arm64`, not `{item.written}`."
            f"{did_you_mean(system, _SYSTEMS)}"
        )
    tests: list[Predicate] = [SameText(keys.NODE_OS, system)]
    if architecture:
        names = spellings_of(architecture) or frozenset((architecture,))
        tests.append(OneOf(keys.NODE_ARCH, names))
    yield On(all_of(*tests), origin=quoting(item))


def plugin_rules(service: Item, volumes: Item, values: Values) -> Iterator[On]:
    """A volume's driver must be on the node. A node that lists no plugins is taken to have it."""
    drivers = {
        item.text: item
        for mount in mounts_of(service)
        if mount.kind == "volume" and (item := volume_driver(mount, service, volumes)).given
    }
    for item in drivers.values():
        if (driver := values.text(item)) not in ("", "local"):
            yield plugin_rule("Volume", driver, quoting(item))


def _dependencies(service: Item) -> Iterator[tuple[Item, str, str]]:
    """Each entry, whether it names a `service`, a `container` or `either`, and the name."""
    for item in service.at("links").sequence:
        yield item, "service", item.text.partition(":")[0]
    for item in service.at("external_links").sequence:
        yield item, "container", item.text.partition(":")[0]
    for item in service.at("volumes_from").sequence:
        first, _, rest = item.text.partition(":")
        if first in ("container", "service") and rest not in ("", "ro", "rw"):
            yield item, first, rest.partition(":")[0]
        else:
            yield item, "either", first
    for key in _NAMESPACE_KEYS:
        item = service.at(key)
        kind, colon, target = item.text.partition(":")
        if colon and kind in ("service", "container"):
            # Version 1 wrote `net: container:NAME` for a service too.
            yield item, "either" if key == "net" else kind, target


def _selector(project: Project, item: Item, kind: str, target: str) -> Predicate:
    if kind != "container" and target in project.services:
        return service_selector(project.name, target)
    if kind != "container" and target in project.inactive:
        raise item.error(f"`{item.key}` names {target}, which is in no active profile")
    # Only version 1 may name a container without saying so.
    if target and (kind == "container" or (kind == "either" and project.is_version_1)):
        return equals(keys.CONTAINERS, target)
    raise item.error(
        f"`{item.key}: {item.written}` names no service of this project."
        f"{did_you_mean(target, project.services)}"
    )
