"""Taints and tolerations written on one line, as `kubectl taint` takes them."""

import re
from difflib import get_close_matches

from roost.model import Effect, InputError, Origin, Taint, Toleration

_KEY = re.compile(r"[\w./-]+")
_VALUE = re.compile(r"[\w./-]*")
_EFFECTS = {effect.value.lower(): effect for effect in Effect}


def parse_taint(text: str, origin: Origin) -> Taint:
    """`KEY[=VALUE][:EFFECT]`. The effect is NoSchedule unless it is given."""
    key, value, effect = _split(text, origin)
    return Taint(key, value or "", effect or Effect.NO_SCHEDULE, origin)


def parse_toleration(text: str, origin: Origin) -> Toleration:
    """`KEY[=VALUE][:EFFECT]`. A part that is left out covers anything."""
    return Toleration(*_split(text, origin))


def _split(text: str, origin: Origin) -> tuple[str, str | None, Effect | None]:
    pair, colon, effect = text.partition(":")
    key, equals, value = (part.strip() for part in pair.partition("="))
    if not _KEY.fullmatch(key) or not _VALUE.fullmatch(value):
        raise InputError(
            origin,
            f"`{text}` doesn't name a taint; write KEY, KEY=VALUE or KEY=VALUE:EFFECT,"
            " such as dedicated=ml:NoSchedule",
        )
    return key, value if equals else None, _effect(effect.strip(), origin) if colon else None


def _effect(word: str, origin: Origin) -> Effect:
    if effect := _EFFECTS.get(word.lower()):
        return effect
    close = get_close_matches(word.lower(), _EFFECTS, n=1)
    hint = (
        f"did you mean `{_EFFECTS[close[0]].value}`?"
        if close
        else "use NoSchedule, PreferNoSchedule or NoExecute"
    )
    raise InputError(origin, f"`{word}` is not a taint's effect; {hint}")
