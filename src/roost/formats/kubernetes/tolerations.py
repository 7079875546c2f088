"""A pod's tolerations, and those that admission and the DaemonSet controller add."""

import re
from collections.abc import Sequence
from decimal import Decimal

from roost.formats.kubernetes.labels import check_key, check_value
from roost.formats.kubernetes.objects import TolerationSpec
from roost.formats.kubernetes.places import Place
from roost.model import Compare, TaintEffect, Toleration

EFFECTS = {effect.value: effect for effect in TaintEffect}

_OPERATORS = ("Equal", "Exists", "Gt", "Lt")
_PREFIX = "node.kubernetes.io/"
_OUTAGES = tuple(
    Toleration(_PREFIX + name, None, TaintEffect.NO_EXECUTE)
    for name in ("not-ready", "unreachable")
)
_DAEMON = _OUTAGES + tuple(
    Toleration(_PREFIX + name, None, TaintEffect.NO_SCHEDULE)
    for name in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
)
_HOST_NETWORK_DAEMON = (
    *_DAEMON,
    Toleration(_PREFIX + "network-unavailable", None, TaintEffect.NO_SCHEDULE),
)
# A pod with `nodeName` meets only the kubelet, which minds no effect but NoExecute.
UNSCHEDULED = (
    Toleration(effect=TaintEffect.NO_SCHEDULE),
    Toleration(effect=TaintEffect.PREFER_NO_SCHEDULE),
)


def read_tolerations(
    tolerations: Sequence[TolerationSpec], place: Place, *, strict: bool
) -> tuple[Toleration, ...]:
    """`place` is that of the mapping which holds `tolerations`."""
    return tuple(
        [
            _read_toleration(toleration, place.at("tolerations", index), strict)
            for index, toleration in enumerate(tolerations)
        ]
    )


def _read_toleration(toleration: TolerationSpec, place: Place, strict: bool) -> Toleration:
    if toleration.operator not in ("", *_OPERATORS):
        raise place.not_one_of("operator", toleration.operator, _OPERATORS)
    if toleration.effect and toleration.effect not in EFFECTS:
        raise place.not_one_of("effect", toleration.effect, EFFECTS)
    any_value = toleration.operator == "Exists"
    if strict:
        if toleration.key:
            check_key(toleration.key, place, "key")
        elif not any_value:
            raise place.error("a toleration with no key needs `operator: Exists`")
        if any_value and toleration.value:
            raise place.error("a toleration with `operator: Exists` takes no value", "value")
        check_value(toleration.value, place, "value")
        if toleration.toleration_seconds is not None and toleration.effect != "NoExecute":
            raise place.error("tolerationSeconds needs `effect: NoExecute`", "tolerationSeconds")
    key, effect = toleration.key or None, EFFECTS.get(toleration.effect)
    if toleration.operator not in ("Gt", "Lt"):
        return Toleration(key, None if any_value else toleration.value, effect)
    if not re.fullmatch(r"0|-?[1-9][0-9]{0,18}", toleration.value):
        raise place.error(f"{toleration.operator} needs a whole number", "value")
    bound = Compare(
        "", ">" if toleration.operator == "Gt" else "<", Decimal(toleration.value), True
    )
    return Toleration(key, None, effect, bound)


def with_admission_defaults(tolerations: tuple[Toleration, ...]) -> tuple[Toleration, ...]:
    if not tolerations:
        return _OUTAGES
    # Admission looks at the key and the effect, but not at the value.
    mentioned = {own.key for own in tolerations if own.effect in (None, TaintEffect.NO_EXECUTE)}
    if None in mentioned:
        return tolerations
    return tolerations + tuple([added for added in _OUTAGES if added.key not in mentioned])


def with_daemon_defaults(
    tolerations: tuple[Toleration, ...], host_network: bool
) -> tuple[Toleration, ...]:
    return tuple(dict.fromkeys(tolerations + (_HOST_NETWORK_DAEMON if host_network else _DAEMON)))
