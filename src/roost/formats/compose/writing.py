"""Compose documents as plain data and as text, with their variables left unexpanded."""

import re
from typing import Any

from roost.formats.compose.interpolation import expand
from roost.formats.compose.project import Project
from roost.formats.compose.tree import Item
from roost.formats.yaml_writer import yaml_of

_VARIABLE = re.compile(r"\$[{A-Za-z_]")


def escaped(value: Any) -> Any:
    """A copy in which Compose finds no variable. It never looks for one in a key."""
    if isinstance(value, dict):
        return {key: escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return [escaped(each) for each in value]
    return value.replace("$", "$$") if isinstance(value, str) else value


def has_variable(item: Item) -> bool:
    return any(_VARIABLE.search((leaf.template or "").replace("$$", "")) for leaf in item.leaves())


def as_written(item: Item, project: Project) -> Any:
    """Plain data that holds no variable's value."""
    if isinstance(item.value, dict):
        return {key: as_written(each, project) for key, each in item.value.items()}
    if isinstance(item.value, list):
        return [as_written(each, project) for each in item.value]
    if item.template is None or not has_variable(item):
        return escaped(item.value)
    # Merging puts `KEY=` before a value, and `include` and `extends` put a folder before a path.
    for template in (item.template, item.template.removeprefix("./")):
        expanded = expand(template, project.variables, item.origin).text
        if item.text.endswith(expanded):
            return escaped(item.text.removesuffix(expanded)) + template
    raise item.error(
        f"`{item.template}` would mean something else in one merged file; convert its file alone"
    )


def set_entry(holder: dict[str, Any], key: str, name: str, value: str | None) -> None:
    """Sets or removes one label or variable in `holder[key]`, which stays a list or a mapping."""
    entries = holder.get(key) or {}
    if isinstance(entries, list):
        entries = [entry for entry in entries if str(entry).partition("=")[0] != name]
        entries += [] if value is None else [f"{name}={value}"]
    elif value is None:
        entries.pop(name, None)
    else:
        entries[name] = value
    if entries:
        holder[key] = entries
    else:
        holder.pop(key, None)


def section(holder: dict[str, Any], *path: str) -> dict[str, Any]:
    """The mapping at the path, which is made if it is missing."""
    for key in path:
        holder[key] = holder.get(key) or {}
        holder = holder[key]
    return holder


def yaml_text(*documents: object) -> str:
    return yaml_of(documents, indent_lists=True)
