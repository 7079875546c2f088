"""What one engine has, by the list in hand."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from roost.backends.gateway.engines import Engine

CONTAINERD_STORE = ["driver-type", "io.containerd.snapshotter.v1"]
"""The row of an engine's `DriverStatus` that gives it away."""
_indexes: WeakKeyDictionary[Engine, tuple[object, dict[str, dict[str, Any]]]] = WeakKeyDictionary()


def has_containerd_store(engine: Engine) -> bool:
    return CONTAINERD_STORE in (engine.info.get("DriverStatus") or ())


def names_in(image: Mapping[str, Any], field: str) -> list[str]:
    return [name for name in image.get(field) or () if not name.startswith("<none>")]


def index_of(engine: Engine) -> Mapping[str, dict[str, Any]]:
    """Its images by ID, tag and digest."""
    listed, index = _indexes.get(engine, (None, {}))
    if listed is not engine.images:
        index = {
            name: image
            for image in engine.images
            for name in (image["Id"], *names_in(image, "RepoTags"), *names_in(image, "RepoDigests"))
        }
        _indexes[engine] = engine.images, index
    return index


def id_on(engine: Engine, name: str) -> str:
    return str(index_of(engine).get(name, {}).get("Id", ""))


def tags_on(engine: Engine) -> dict[str, str]:
    return {tag: image["Id"] for image in engine.images for tag in names_in(image, "RepoTags")}
