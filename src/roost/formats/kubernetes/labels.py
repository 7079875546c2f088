"""What the API server accepts as a label's key and value."""

import re
from collections.abc import Mapping
from functools import lru_cache

from roost.formats.kubernetes.places import Place

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_PART = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_NAME_RULE = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


@lru_cache(maxsize=4096)
def is_label_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    if slash and (len(prefix) > 253 or not all(map(_DNS_PART.fullmatch, prefix.split(".")))):
        return False
    return _NAME.fullmatch(name) is not None


@lru_cache(maxsize=4096)
def is_label_value(value: str) -> bool:
    return not value or _NAME.fullmatch(value) is not None


def check_key(key: str, place: Place, *steps: str | int) -> None:
    if not is_label_key(key):
        problem = f"{key!r} is not a label key: an optional DNS prefix and '/', then {_NAME_RULE}"
        raise place.error(problem if key else "a key is needed here", *steps)


def check_value(value: str, place: Place, *steps: str | int) -> None:
    if not is_label_value(value):
        raise place.error(f"{value!r} is not a label value: {_NAME_RULE}", *steps)


def check_labels(labels: Mapping[str, str], place: Place, *steps: str | int) -> None:
    for key, value in labels.items():
        if not (is_label_key(key) and is_label_value(value)):
            check_key(key, place, *steps, key)
            check_value(value, place, *steps, key)
