"""From documents to the API's objects, with lists opened and unrelated kinds passed over."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any
from unicodedata import normalize

import msgspec
from msgspec import Raw, Struct

from roost.formats.documents import Document, Path, without_nulls
from roost.formats.kubernetes import objects
from roost.formats.kubernetes.custom_kinds import (
    controllers_in,
    makes_pods,
    may_make_pods,
    name_of,
    not_checked,
)
from roost.formats.kubernetes.objects import Object
from roost.formats.kubernetes.places import Place, hint
from roost.model import InputError, RuleReason

_APPS = ("apps", "extensions")
# Each kind's struct, and the API groups in which the name means that kind.
_KINDS: dict[str, tuple[type[Object], tuple[str, ...]]] = {
    "Pod": (objects.PodObject, ("",)),
    "Deployment": (objects.Controller, _APPS),
    "ReplicaSet": (objects.Controller, _APPS),
    "StatefulSet": (objects.Controller, (*_APPS, "apps.kruise.io")),
    "DaemonSet": (objects.Controller, (*_APPS, "apps.kruise.io")),
    "ReplicationController": (objects.Controller, ("",)),
    "Job": (objects.Controller, ("batch",)),
    "CronJob": (objects.Controller, ("batch",)),
    "Node": (objects.NodeObject, ("",)),
    "Namespace": (Object, ("",)),
    "PersistentVolume": (objects.Volume, ("",)),
    "PersistentVolumeClaim": (objects.Claim, ("",)),
    "StorageClass": (objects.StorageClass, ("storage.k8s.io",)),
    "CSINode": (objects.CsiNode, ("storage.k8s.io",)),
    "PriorityClass": (objects.PriorityClass, ("scheduling.k8s.io",)),
    "RuntimeClass": (objects.RuntimeClass, ("node.k8s.io",)),
    "LimitRange": (objects.LimitRange, ("",)),
    "ResourceQuota": (objects.ResourceQuota, ("",)),
    "PodDisruptionBudget": (objects.PodDisruptionBudget, ("policy",)),
    "HorizontalPodAutoscaler": (objects.Autoscaler, ("autoscaling",)),
    "CSIDriver": (objects.DriverObject, ("storage.k8s.io",)),
    "DeviceClass": (objects.DeviceClass, ("resource.k8s.io",)),
    "ResourceSlice": (objects.ResourceSlice, ("resource.k8s.io",)),
    "NodePool": (objects.NodePoolObject, ("karpenter.sh",)),
    "ScaledObject": (objects.Autoscaler, ("keda.sh",)),
}
_BUILT_IN_GROUPS = ("", "batch", *_APPS)
_DEEPEST_LIST = 8
_TYPE_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "object": "a mapping",
    "array": "a list",
    "null": "nothing",
}


class DecodedObject(Struct, frozen=True, gc=False):
    kind: str
    item: Object
    place: Place
    raw: bytes | Raw
    template_place: Place | None = None
    """Set for a custom kind, whose `item` is the controller that it amounts to."""
    parent: str = ""
    """The name of the custom object, where that has several templates."""


class _Head(Struct, rename="camel"):
    api_version: Any = ""
    kind: Any = ""
    # A custom kind may have `items` of its own, of any type.
    items: list[Raw] | dict[str, Raw] | str | int | float | bool | None = None


_decode_head = msgspec.json.Decoder(_Head).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


def read_entries(
    documents: Sequence[Document], warnings: list[RuleReason] | None
) -> Iterator[DecodedObject]:
    """With `warnings`, also reads custom kinds, and reports those that it can't."""
    for document in documents:
        place = Place(document)
        try:
            raw = document.json
            if re.match(rb"\s*\[", raw):
                yield from _read_list(_decode_items(raw), "", place, warnings)
            else:
                yield from _read_value(raw, "", place, warnings)
        except RecursionError:
            raise place.error("values are nested too deep") from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise place.error(f"this can't be read: {error}") from None


def known_kinds() -> list[str]:
    """Those to list in a cluster. KEDA makes a HorizontalPodAutoscaler of each ScaledObject."""
    return [kind for kind in _KINDS if kind != "ScaledObject"]


def decode_object(raw: bytes | Raw, kind: str) -> Object:
    """One that an API server sent."""
    return _decode(raw, kind, Place())


def _read_value(
    raw: bytes | Raw, implied: str, place: Place, warnings: list[RuleReason] | None
) -> Iterator[DecodedObject]:
    try:
        head = _decode_head(raw)
    except msgspec.ValidationError as error:
        if "$.items" in str(error):
            raise place.error("items must be a list", "items") from None
        raise place.error("a Kubernetes object must be a mapping with a `kind`") from None
    kind, version = head.kind or implied, head.api_version or ""
    if not kind and head.items is not None:
        kind = "List"
    if not kind or not isinstance(kind, str) or not isinstance(version, str):
        raise place.error("a Kubernetes object needs a `kind` and an `apiVersion`, both text")
    if kind.endswith("List") and (kind == "List" or kind[:-4] in _KINDS):
        if kind == "List" or _is_known(kind[:-4], version):
            if not isinstance(head.items, list | None):
                raise place.error("items must be a list", "items")
            yield from _read_list(head.items or (), kind[:-4], place.at("items"), warnings)
    elif _is_known(kind, version):
        yield DecodedObject(kind, _decode(raw, kind, place), place, raw)
    elif meant := _misspelt_kind(kind, version):
        raise place.error(f"Kubernetes has no kind {kind!r}; did you mean {meant}?", "kind")
    elif warnings is not None:
        yield from _read_custom(raw, kind, version, place, warnings)


def _read_list(
    items: Sequence[Raw], implied: str, place: Place, warnings: list[RuleReason] | None
) -> Iterator[DecodedObject]:
    if len(place.path) > 2 * _DEEPEST_LIST:
        raise place.error("lists are nested too deep")
    kind = ""
    for index, item in enumerate(items):
        here = place.at(index)
        # An item is nearly always of the kind before it, and assuming so saves a pass over it.
        if kind:
            try:
                guess = _decoder(kind).decode(item)
            except msgspec.ValidationError:
                pass
            else:
                if (guess.kind or implied) == kind and _is_known(kind, guess.api_version):
                    yield DecodedObject(kind, guess, here, item)
                    continue
        for entry in _read_value(item, implied, here, warnings):
            kind = "" if entry.template_place else entry.kind
            yield entry


@cache
def _decoder(kind: str) -> "msgspec.json.Decoder[Object]":
    return msgspec.json.Decoder(_KINDS[kind][0])


@lru_cache(maxsize=256)
def _is_known(kind: str, version: str) -> bool:
    if kind not in _KINDS:
        return False
    # A version with no group can't be that of a custom kind.
    group = version.rpartition("/")[0]
    return not group or group in _KINDS[kind][1]


def _misspelt_kind(kind: str, version: str) -> str | None:
    """A kind that would be read, but for its case or a stray character."""
    letters = re.sub(r"\W", "", normalize("NFKC", kind)).lower()
    if letters == "list" and "/" not in version:
        return "List"
    return next((k for k in _KINDS if k.lower() == letters and _is_known(k, version)), None)


def _decode(raw: bytes | Raw, kind: str, place: Place) -> Object:
    try:
        return _decoder(kind).decode(raw)
    except msgspec.ValidationError:
        pass
    # Helm leaves many nulls behind, and kubectl sends `3.0` as `3`.
    data = _with_whole_numbers(without_nulls(msgspec.json.decode(raw)))
    try:
        return msgspec.convert(data, _KINDS[kind][0])
    except msgspec.ValidationError as error:
        raise _wrong_type(str(error), data, place) from None


def _with_whole_numbers(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_whole_numbers(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(part) for part in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _wrong_type(message: str, data: Any, place: Place) -> InputError:
    """Turns msgspec's complaint into one about a line."""
    match = re.fullmatch(r"Expected `(.*)`, got `(\w+)` - at `\$(.*)`", message)
    if match is None:
        return place.error(message)
    expected = [name for name in match[1].split(" | ") if name != "null"]
    path: Path = ()
    rest = match[3]
    while rest:
        step: str | int | None
        if rest.startswith("[...]"):  # msgspec doesn't say which key of a mapping.
            wrong = (key for key, value in data.items() if type(value).__name__ not in expected)
            step, rest = next(wrong, None), rest[5:]
        elif index := re.match(r"\[(\d+)\]", rest):
            step, rest = int(index[1]), rest[index.end() :]
        else:  # An annotation's name may have dots of its own.
            step = max((key for key in data if rest.startswith(f".{key}")), key=len, default=None)
            rest = rest[len(step or "") + 1 :]
        if step is None:
            break
        path, data = (*path, step), data[step]
    field = next((step for step in reversed(path) if isinstance(step, str)), "this")
    if path and isinstance(path[-1], int):
        field = f"each entry of {field}"
    wanted = "a quantity" if len(expected) > 2 else _TYPE_WORDS.get(expected[0], expected[0])
    problem = f"{field} must be {wanted}, not {_TYPE_WORDS.get(match[2], match[2])}"
    if expected == ["str"] and match[2] in ("bool", "int", "float"):
        problem += "; put the value in quotes"
    elif expected == ["array"] and match[2] != "null":
        problem += "; start each entry with `- `"
    elif expected == ["int"] and isinstance(data, str) and data.isdigit():
        problem += "; take the quotes off"
    return place.error(problem, *path)


def _read_custom(
    raw: bytes | Raw, kind: str, version: str, place: Place, warnings: list[RuleReason]
) -> list[DecodedObject]:
    group = version.rpartition("/")[0]
    is_built_in = group in _BUILT_IN_GROUPS
    if not may_make_pods(group, kind) or (is_built_in and not re.search(rb'"containers"', raw)):
        return []
    data = msgspec.json.decode(raw)
    why = f"roost doesn't know what pods a {kind} of {version} makes"
    why += hint(kind, _KINDS) * is_built_in
    try:
        found = [] if is_built_in else controllers_in(group, kind, data)
        if found or not (is_built_in or makes_pods(group, kind, data)):
            return [
                DecodedObject(
                    kind,
                    _decode(msgspec.json.encode(each.manifest), "Deployment", place),
                    place,
                    b"",
                    place.at(*each.path),
                    name_of(data) if len(found) > 1 else "",
                )
                for each in found
            ]
    except InputError as error:
        why = f"its pods can't be read: {error.problem}"
    warnings.append(not_checked(place.origin(f"{kind} {name_of(data)}".strip(), "kind"), why))
    return []
