"""The engines' entries for one image, as the single entry that clients see."""

from collections.abc import Iterable, Sequence
from typing import Any

from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.images.contents import copy_on, is_same
from roost.backends.gateway.images.finding import holdings
from roost.backends.gateway.images.stored import names_in, tags_on


def shown_id(fleet: Fleet, image_id: str) -> str:
    """Where the stores differ, the ID that the first engine with the image gives it."""
    copies = (copy_on(engine, image_id) for engine in fleet.up())
    return next((str(copy["Id"]) for copy in copies if copy), image_id)


def merged_list(fleet: Fleet, entries: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    copies: dict[str, list[dict[str, Any]]] = {}
    for entry in entries:
        copies.setdefault(shown_id(fleet, entry["Id"]), []).append(entry)
    tagged = {shown_id(fleet, key) for engine in fleet.up() for key in tags_on(engine).values()}
    listed = []
    for image_id, alike in copies.items():
        image = {**with_all_names(fleet, image_id, alike), "Id": image_id}
        if counts := [each["Containers"] for each in alike if each.get("Containers", -1) >= 0]:
            image["Containers"] = sum(counts)
        if manifests := [each for copy in alike for each in copy.get("Manifests") or ()]:
            image["Manifests"] = _merged_manifests(manifests)
        # Else it has lost its tags to a newer image, or dangles only on some of the engines.
        if names_in(image, "RepoTags") or image_id not in tagged:
            listed.append(image)
    return sorted(listed, key=lambda image: -image["Created"])


def with_all_names(fleet: Fleet, image_id: str, copies: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The first, with the names that it has on any engine and no newer image has on another."""
    image = dict(copies[0])
    for field in ("RepoTags", "RepoDigests"):
        names = dict.fromkeys(name for copy in copies for name in names_in(copy, field))
        if names:
            image[field] = [
                name
                for name in names
                if all(is_same(first.id, image_id) for first in holdings(fleet, name)[:1])
            ]
    return image


def _merged_manifests(manifests: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """A platform is there if any engine has it, and in use by the containers of all."""
    copies: dict[str, list[dict[str, Any]]] = {}
    for manifest in manifests:
        copies.setdefault(manifest["ID"], []).append(manifest)
    merged = []
    for alike in copies.values():
        best = dict(max(alike, key=lambda each: bool(each["Available"])))
        if data := best.get("ImageData"):
            users = [(each.get("ImageData") or {}).get("Containers") or () for each in alike]
            best["ImageData"] = {**data, "Containers": [key for some in users for key in some]}
        merged.append(best)
    return merged
