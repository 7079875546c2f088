"""What is behind an image's ID: its platforms, and which other IDs mean the same image.

The classic store names an image by its configuration, and the containerd store by its manifest or
by an index of several platforms. Neither tells the other's ID, so images are compared by a
fingerprint of what both do tell.
"""

import asyncio
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import msgspec

from roost.backends.gateway import versions
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.images.platforms import as_json, best_fit, described
from roost.backends.gateway.images.stored import has_containerd_store, index_of
from roost.backends.gateway.recent import Recent
from roost.clients.docker import DockerError

Variants: TypeAlias = Mapping[str, str]
"""Fingerprints by platform. One is empty where the engine doesn't tell enough."""

_AT_ONCE = 8
_MOST_REMEMBERED = 1 << 16
_INSPECTS_BY_PLATFORM = (1, 49)
# Those of the image specification. Which others an engine shows depends on its version.
_SETTINGS = (
    *("User", "ExposedPorts", "Env", "Entrypoint", "Cmd", "Volumes", "WorkingDir", "Labels"),
    *("StopSignal", "OnBuild", "Shell"),
)


@dataclass
class _Notes:
    variants: dict[str, tuple[object, Variants]] = field(default_factory=dict)
    """By ID, with the listed size: an index keeps its ID as platforms come and go."""
    studied: object = None
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


_notes: WeakKeyDictionary[Engine, _Notes] = WeakKeyDictionary()
# These outlast the engines that told them, since an ID fixes its content.
_variants_by_id: Recent[Variants] = Recent(_MOST_REMEMBERED)
_ids_by_fingerprint: Recent[frozenset[str]] = Recent(_MOST_REMEMBERED)


def is_same(one: str, other: str) -> bool:
    """Of two IDs, by what has been studied."""
    if one == other:
        return True
    ours, theirs = _variants_by_id.get(one) or {}, _variants_by_id.get(other) or {}
    agree = all(ours[platform] == theirs[platform] for platform in ours.keys() & theirs.keys())
    return agree and not set(ours.values()).isdisjoint(theirs.values())


def aliases(image_id: str) -> list[str]:
    """Every ID that the image is known by, this one first."""
    fingerprints = (_variants_by_id.get(image_id) or {}).values()
    others = {each for mark in fingerprints for each in _ids_by_fingerprint.get(mark) or ()}
    return [image_id, *sorted(each for each in others - {image_id} if is_same(image_id, each))]


def copy_on(engine: Engine, image_id: str) -> dict[str, Any] | None:
    """That engine's entry for the image, under whichever ID."""
    return next(filter(None, map(index_of(engine).get, aliases(image_id))), None)


async def study(fleet: Fleet) -> None:
    """Where the stores differ, asks about each image that is new. Usually there is none."""
    # One that has not answered yet may have either.
    stores = {has_containerd_store(e) if e.info else None for e in fleet.engines.values()}
    if len(stores) > 1 and not all(map(_is_studied, fleet.up())):
        await fleet.each(study_engine)


async def study_engine(engine: Engine) -> None:
    notes = _notes_on(engine)
    async with notes.turn:
        if _is_studied(engine):
            return
        listed, ids = engine.images, _new_on(engine)
        for start in range(0, len(ids), _AT_ONCE):
            await asyncio.gather(*(variants(engine, key) for key in ids[start : start + _AT_ONCE]))
        notes.studied = listed


async def variants(engine: Engine, image_id: str) -> Variants:
    """Those that this engine has the content of. It is asked once."""
    notes, size = _notes_on(engine), index_of(engine).get(image_id, {}).get("Size")
    if (noted := notes.variants.get(image_id)) and noted[0] == size:
        return noted[1]
    try:
        found = await _ask(engine, image_id)
    except DockerError as error:
        if error.status != 404:
            raise
        return {}
    if len(notes.variants) > 2 * len(engine.images):
        notes.variants = {k: v for k, v in notes.variants.items() if k in index_of(engine)}
    notes.variants[image_id] = size, found
    learn(image_id, found)
    return found


def known_of(image_id: str) -> Variants:
    return _variants_by_id.get(image_id) or {}


def learn(image_id: str, found: Variants) -> None:
    told = {platform: mark for platform, mark in found.items() if mark}
    _variants_by_id.put(image_id, {**(_variants_by_id.get(image_id) or {}), **told})
    for mark in told.values():
        _ids_by_fingerprint.put(mark, (_ids_by_fingerprint.get(mark) or frozenset()) | {image_id})


def _notes_on(engine: Engine) -> _Notes:
    return _notes.get(engine) or _notes.setdefault(engine, _Notes())


def _new_on(engine: Engine) -> list[str]:
    noted = _notes_on(engine).variants
    return [
        image["Id"]
        for image in engine.images
        if image["Id"] not in noted or noted[image["Id"]][0] != image.get("Size")
    ]


def _is_studied(engine: Engine) -> bool:
    notes = _notes_on(engine)
    if notes.studied is not engine.images and not _new_on(engine):
        notes.studied = engine.images
    return notes.studied is engine.images


async def _ask(engine: Engine, image_id: str) -> Variants:
    path = f"/images/{image_id}/json"
    try:
        image = await engine.client.get(path, {"manifests": "1"})
        # A pull leaves out layers that are unpacked already, and the engine then tells nothing.
        is_whole = {
            described(each["ImageData"]["Platform"]): each["Available"]
            for each in image.get("Manifests") or ()
            if each["Kind"] == "image" and (each["Available"] or each["Size"]["Content"])
        }
        found = dict.fromkeys(is_whole, "")
        whole = [platform for platform in is_whole if is_whole[platform]]
        if len(whole) > 1 and versions.newest_of(engine) >= _INSPECTS_BY_PLATFORM:
            for platform in whole:
                one = await engine.client.get(path, {"platform": as_json(platform)})
                found[platform] = _fingerprint(one)
        elif image.get("Os"):
            found[best_fit(described(image), whole) or described(image)] = _fingerprint(image)
        return found
    except DockerError as error:
        if error.status != 500:
            raise
        return {}  # One damaged image must not stand in the way of all the others.


def _fingerprint(image: Mapping[str, Any]) -> str:
    settings, created = image.get("Config") or {}, image.get("Created") or ""
    facts = (
        image.get("Os"),
        image.get("Architecture"),
        "" if created.startswith("0001-") else created,  # How engines before 25 say "never".
        (image.get("RootFS") or {}).get("Layers") or (),
        [settings.get(name) or None for name in _SETTINGS],
        (settings.get("Healthcheck") or {}).get("Test"),
    )
    return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()
