"""What roost adds to a service's spec, recorded in a label of that spec so that it can be undone.

A *fence* is lasting, and holds hard rules. *Steering* lasts for one move. Steering goes on top of
a fence. Specs here are the API's own JSON, so that fields which roost doesn't know survive.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

Spec: TypeAlias = dict[str, Any]

FENCE_LABEL = "roost.fence"
STEERING_LABEL = "roost.steering"
# Docker stores `stop-first` for an `update_config` with no order, which is then nobody's choice.
NO_ORDER_LABEL = "roost.no-update-order"
FORMAT = 1

_PATHS = {
    "Preferences": ("TaskTemplate", "Placement"),
    "MaxReplicas": ("TaskTemplate", "Placement"),
    "Platforms": ("TaskTemplate", "Placement"),
    "ForceUpdate": ("TaskTemplate",),
    "UpdateConfig": (),
    "Replicas": ("Mode", "Replicated"),
}
DEFAULT_UPDATE_CONFIG = {
    "Parallelism": 1,
    "FailureAction": "pause",
    "Monitor": 5 * 10**9,
    "Order": "stop-first",
}


class UnreadableOverlay(ValueError):
    """The label is damaged, or from a later roost. Such a service is left alone."""


class Overlay(Struct, frozen=True, kw_only=True):
    """A stored format."""

    version: int
    why: str = ""
    target: str = ""
    """For a move, the ID of the node that the new task is sent to."""
    slots: tuple[int, ...] = ()
    """For a move that adds tasks before it removes any, the slots of the added ones."""
    constraints: tuple[str, ...] = ()
    """Those that roost added."""
    fields: dict[str, tuple[Any, Any]] = {}
    """For each field that roost set, its value before and after."""


class _Versioned(Struct):
    version: int


def overlay_in(labels: Mapping[str, str] | None, label: str) -> Overlay | None:
    text = (labels or {}).get(label)
    if text is None:
        return None
    try:
        # Another version's fields may have other types.
        is_known = msgspec.json.decode(text, type=_Versioned).version == FORMAT
        overlay = msgspec.json.decode(text, type=Overlay) if is_known else None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UnreadableOverlay(f"the label {label} is damaged: {error}") from None
    if overlay is None or not overlay.fields.keys() <= _PATHS.keys():
        raise UnreadableOverlay(f"the label {label} is from a later version of roost")
    return overlay


def placement_of(spec: Spec) -> Spec:
    """Makes one where there is none: writing a spec without it can crash a manager for good."""
    return _part(spec, ("TaskTemplate", "Placement"))


def with_overlay(
    spec: Spec,
    label: str,
    *,
    constraints: Sequence[str] = (),
    fields: Mapping[str, Any] | None = None,
    why: str = "",
    target: str = "",
    slots: Sequence[int] = (),
) -> Spec:
    """A copy with these additions in place of the label's earlier ones. `None` unsets a field."""
    spec = without_overlay(spec, label)
    placement = placement_of(spec)
    own = placement.get("Constraints") or []
    added = tuple(text for text in dict.fromkeys(constraints) if text not in own)
    _set(placement, "Constraints", [*own, *added])
    changed = {}
    for name, value in (fields or {}).items():
        part = _part(spec, _PATHS[name])
        if not _same(part.get(name), value):
            changed[name] = (part.get(name), value)
            _set(part, name, copy.deepcopy(value))
    overlay = Overlay(
        version=FORMAT,
        why=why,
        target=target,
        slots=tuple(slots),
        constraints=added,
        fields=changed,
    )
    _part(spec, ("Labels",))[label] = msgspec.json.encode(overlay).decode()
    return spec


def without_overlay(spec: Spec, label: str, *, undo_force: bool = False) -> Spec:
    """A copy without the label's additions. What a user has changed since stays as it is.

    A raised `ForceUpdate` stays too, unless `undo_force`: tasks made since then carry the new
    count, and would be restarted.
    """
    spec = copy.deepcopy(spec)
    overlay = overlay_in(spec.get("Labels"), label)
    if overlay is None:
        return spec
    del spec["Labels"][label]
    placement = placement_of(spec)
    added = {squeezed(text) for text in overlay.constraints}
    kept = [text for text in placement.get("Constraints") or () if squeezed(text) not in added]
    _set(placement, "Constraints", kept)
    for name, (before, after) in overlay.fields.items():
        part = _part(spec, _PATHS[name])
        if undo_force or name != "ForceUpdate":
            _set(part, name, _restored(name, part.get(name), before, after))
    return spec


def authored(spec: Spec) -> Spec:
    """The spec as its user wrote it."""
    return without_overlay(without_overlay(spec, STEERING_LABEL), FENCE_LABEL)


def same_to_user(one: Spec, other: Spec) -> bool:
    """Whether two specs differ only by what roost, or a forced restart, did to them."""
    return bool(essence(one) == essence(other))


def essence(spec: Spec) -> Any:
    """The authored spec without `ForceUpdate` or empty values, for comparing."""
    spec = authored(spec)
    _part(spec, ("TaskTemplate",)).pop("ForceUpdate", None)
    return pruned(spec)


def _restored(name: str, current: Any, before: Any, after: Any) -> Any:
    if _same(current, after):
        return before
    if name == "UpdateConfig" and current and after:
        users = {key: value for key, value in current.items() if not _same(value, after.get(key))}
        return {**(before or DEFAULT_UPDATE_CONFIG), **users}
    if name == "Preferences" and current:
        users_own = [each for each in current if each not in (after or ())]
        # Nothing of roost's is left when the user has replaced the whole list.
        return current if after and len(users_own) == len(current) else (before or []) + users_own
    return current


def _part(spec: Spec, path: Sequence[str]) -> Spec:
    for key in path:
        if spec.get(key) is None:
            spec[key] = {}
        spec = spec[key]
    return spec


def _set(part: Spec, name: str, value: Any) -> None:
    if value or (name == "Replicas" and value == 0):
        part[name] = value
    else:
        part.pop(name, None)


def _same(one: Any, other: Any) -> bool:
    return bool(pruned(one) == pruned(other))


def pruned(value: Any) -> Any:
    """Docker leaves out some empty values and fills in others."""
    if isinstance(value, dict):
        value = {key: kept for key, each in value.items() if (kept := pruned(each)) is not None}
    elif isinstance(value, list | tuple):
        value = [pruned(each) for each in value]
    return value or None


def squeezed(text: str) -> str:
    """For comparing constraints, whose spaces the `docker` command rewrites at times."""
    return "".join(text.split())
