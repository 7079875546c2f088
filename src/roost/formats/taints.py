"""Taints and tolerations written on one line, as `kubectl taint` takes them."""

import re

from roost.formats.suggest import closest
from roost.model import InputError, Origin, Taint, TaintEffect, Toleration

TAINT_LABEL = "roost.taint."

_KEY = re.compile(r"[\w./-]+")
_VALUE = re.compile(r"[\w./-]*")
_EFFECTS = {effect.value.lower(): effect for effect in TaintEffect}


def parse_taint(text: str, origin: Origin) -> Taint:
    """`KEY[=VALUE][:EFFECT]`. The effect is NoSchedule unless it is given."""
    key, value, effect = _split(text, origin)
    return Taint(key, value or "", effect or TaintEffect.NO_SCHEDULE, origin)


def taint_of_label(label: str, value: str, origin: Origin) -> tuple[Taint, str | None]:
    """The taint of a live node's `roost.taint.KEY`, and what is wrong with it, if anything."""
    key = label.removeprefix(TAINT_LABEL)
    try:
        return parse_taint(f"{key}={value}", origin), None
    except InputError as error:
        # Whoever wrote it meant to keep work away, so a slip must not open the node.
        return Taint(key, value.partition(":")[0], origin=origin), error.problem


def parse_toleration(text: str, origin: Origin) -> Toleration:
    """`KEY[=VALUE][:EFFECT]`. A part that is left out covers anything."""
    return Toleration(*_split(text, origin))


def _split(text: str, origin: Origin) -> tuple[str, str | None, TaintEffect | None]:
    pair, colon, effect = text.partition(":")
    key, equals, value = (part.strip() for part in pair.partition("="))
    if not _KEY.fullmatch(key) or not _VALUE.fullmatch(value):
        raise InputError(
            origin,
            f"`{text}` doesn't name a taint; write KEY, KEY=VALUE or KEY=VALUE:EFFECT,"
            " such as dedicated=ml:NoSchedule",
        )
    return key, value if equals else None, _effect(effect.strip(), origin) if colon else None


def _effect(word: str, origin: Origin) -> TaintEffect:
    if effect := _EFFECTS.get(word.lower()):
        return effect
    meant = closest(word, [effect.value for effect in TaintEffect])
    hint = f"did you mean `{meant}`?" if meant else "use NoSchedule, PreferNoSchedule or NoExecute"
    raise InputError(origin, f"`{word}` is not a taint's effect; {hint}")
