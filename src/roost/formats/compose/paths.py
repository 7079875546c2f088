"""Keeps relative paths pointing at the same files when a service comes from another folder."""

import os
from collections.abc import Callable

from roost.formats.compose.mounts import parse_mount
from roost.formats.compose.tree import Item


def anchor_paths(root: Item, directory: str) -> Item:
    """The tree with each relative path made absolute, starting from the directory."""

    def path(item: Item) -> Item:
        text = item.value
        if not isinstance(text, str) or not text or text[0] == "~" or ":" in text:
            return item
        return item.holding(os.path.abspath(os.path.join(directory, text)))

    def path_or(key: str) -> Callable[[Item], Item]:
        return lambda item: _under(item, key, path) if isinstance(item.value, dict) else path(item)

    def files(item: Item) -> Item:
        return _each(item, path_or("path")) if isinstance(item.value, list) else path(item)

    def volume(item: Item) -> Item:
        mount = parse_mount(item)
        if mount.kind != "bind":
            return item
        if isinstance(item.value, dict):
            return _under(item, "source", path)
        return item.holding(path(item.holding(mount.source)).text + item.text[len(mount.source) :])

    def service(item: Item) -> Item:
        item = _under(_under(item, "env_file", files), "label_file", files)
        item = _under(item, "build", path_or("context"))
        return _under(item, "volumes", lambda volumes: _each(volumes, volume))

    root = _under(root, "services", lambda services: _each(services, service))
    for section in ("configs", "secrets"):
        root = _under(root, section, lambda entries: _each(entries, path_or("file")))
    return root


def _under(item: Item, key: str, change: Callable[[Item], Item]) -> Item:
    return item.with_key(key, change(item.at(key))) if key in item.mapping else item


def _each(item: Item, change: Callable[[Item], Item]) -> Item:
    if isinstance(item.value, list):
        return item.holding([change(entry) for entry in item.value])
    if isinstance(item.value, dict):
        return item.holding({key: change(entry) for key, entry in item.value.items()})
    return item
