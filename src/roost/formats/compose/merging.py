"""Lays one Compose file, or one service, over another."""

from collections.abc import Callable, Hashable, Sequence

from roost.formats.compose.mounts import mount_target
from roost.formats.compose.ports import port_identity
from roost.formats.compose.tree import Item, KeyPath, assignments
from roost.model import Origin, RuleReason

_Merger = Callable[[Item, Item], Item]


def merge(base: Item, over: Item, path: KeyPath = ()) -> Item:
    # The second step of a path is a name that the user chose.
    special = _SPECIAL.get(".".join((*path[:1], *path[2:])))
    if not over.given:
        return over if special is _replace else base
    if not base.given:
        return over
    if special is not None:
        return special(base, over)
    if path[2:3] == ("ulimits",) and len(path) == 4:
        return over
    if isinstance(base.value, dict | list) and base.shape != over.shape:
        raise over.error(
            f"`{over.key}` is {over.shape} here but {base.shape} at {base.origin.place}, "
            "so the two can't be merged; mark this one `!override` to replace the other"
        )
    if isinstance(base.value, dict):
        return _merge_mappings(base, over, path)
    return _append(base, over) if isinstance(base.value, list) else over


def clear(root: Item, paths: Sequence[tuple[KeyPath, Origin]], warnings: list[RuleReason]) -> Item:
    """The tree without the values at the paths."""

    def without(item: Item, path: KeyPath, origin: Origin) -> Item:
        if isinstance(item.value, list):
            if any(str(entry.value).partition("=")[0] == path[0] for entry in item.value):
                why = (
                    f"Compose can't take one key out of `{item.key}` once that is a list, as it "
                    "is after any merge; mark the whole of it `!override`"
                )
                warnings.append(RuleReason(origin, why))
            return item
        if not isinstance(item.value, dict) or path[0] not in item.value:
            return item
        if len(path) == 1:
            return item.without(path[0])
        return item.with_key(path[0], without(item.value[path[0]], path[1:], origin))

    for path, origin in paths:
        root = without(root, path, origin)
    return root


def _merge_mappings(base: Item, over: Item, path: KeyPath) -> Item:
    merged = dict(base.mapping)
    for key, item in over.mapping.items():
        merged[key] = merge(merged[key], item, (*path, key)) if key in merged else item
    return base.holding(merged)


def _replace(base: Item, over: Item) -> Item:
    return over


def _append(base: Item, over: Item) -> Item:
    present = set(map(_content, base.one_or_more))
    added = [item for item in over.one_or_more if _content(item) not in present]
    return base.holding([*base.one_or_more, *added])


def _content(item: Item) -> Hashable:
    if isinstance(item.value, dict):
        return frozenset((key, _content(each)) for key, each in item.value.items())
    return tuple(map(_content, item.value)) if isinstance(item.value, list) else item.value


def _by_key(base: Item, over: Item) -> Item:
    """The result is a list, as it is in Compose, which a later `!reset` of one key can tell."""
    entries = []
    for key, item in (assignments(base) | assignments(over)).items():
        entries.append(item.holding(f"{key}={item.text}" if item.given else key))
    return base.holding(entries)


def _unique_by(identity: Callable[[Item], Hashable]) -> _Merger:
    def merger(base: Item, over: Item) -> Item:
        kept: dict[Hashable, Item] = {}
        for item in (*base.sequence, *over.sequence):
            kept.pop(identity(item), None)
            kept[identity(item)] = item
        return base.holding(list(kept.values()))

    return merger


def _file_target(item: Item) -> str:
    if isinstance(item.value, dict):
        return item.at("target").text or item.at("source").text
    return item.text


def _by_name(base: Item, over: Item) -> Item:
    """`networks` and `depends_on` are each a list of names or a mapping from names."""
    if isinstance(base.value, list) and isinstance(over.value, list):
        return _append(base, over)

    def named(item: Item) -> Item:
        if not isinstance(item.value, list):
            return item
        started = {"condition": Item("service_started", item.origin)}
        default = started if item.key == "depends_on" else None
        return item.holding({entry.text: Item(default, entry.origin) for entry in item.value})

    return _merge_mappings(named(base), named(over), ("", "", base.key))


def _build(base: Item, over: Item) -> Item:
    def long(item: Item) -> Item:
        return Item({"context": item}, item.origin) if isinstance(item.value, str) else item

    return _merge_mappings(long(base), long(over), ("services", "", "build"))


def _logging(base: Item, over: Item) -> Item:
    """One driver's options mean nothing to another."""
    drivers = {item.at("driver").text for item in (base, over)} - {""}
    return over if len(drivers) > 1 else _merge_mappings(base, over, ("", "", "logging"))


def _hosts(base: Item, over: Item) -> Item:
    def listed(item: Item) -> Item:
        if not isinstance(item.value, dict):
            return item
        pairs = ((host, ip) for host, ips in item.mapping.items() for ip in ips.leaves())
        return item.holding([ip.holding(f"{host}:{ip.text}") for host, ip in pairs])

    return _append(listed(base), listed(over))


def _gpus(base: Item, over: Item) -> Item:
    return _append(base, over) if base.shape == over.shape == "a list" else over


def _for_services(merger: _Merger, *keys: str) -> dict[str, _Merger]:
    return {f"services.{key}": merger for key in keys}


_SPECIAL: dict[str, _Merger] = {
    "networks.labels": _by_key,
    "volumes.labels": _by_key,
    **_for_services(_by_key, "labels", "deploy.labels", "environment", "annotations", "sysctls"),
    **_for_services(_by_key, "build.args", "build.labels", "build.additional_contexts"),
    **_for_services(_replace, "command", "entrypoint", "healthcheck.test"),
    **_for_services(_append, "dns", "dns_opt", "dns_search", "tmpfs", "env_file", "label_file"),
    **_for_services(_by_name, "networks", "depends_on", "models"),
    **_for_services(_hosts, "extra_hosts", "build.extra_hosts"),
    **_for_services(_unique_by(port_identity), "ports"),
    **_for_services(_unique_by(mount_target), "volumes", "devices"),
    **_for_services(_unique_by(_file_target), "configs", "secrets"),
    **_for_services(_build, "build"),
    **_for_services(_logging, "logging"),
    **_for_services(_gpus, "gpus"),
}
