"""Containers' names, which the gateway gives, since each engine knows only its own."""

import re
import secrets

from roost.backends.gateway.errors import ApiError

_ALLOWED = "[a-zA-Z0-9][a-zA-Z0-9_.-]"
_MANNERS = ("amber", "bold", "brisk", "calm", "dusky", "eager", "keen", "nimble", "quiet", "tawny")
_BIRDS = ("avocet", "curlew", "egret", "finch", "heron", "linnet", "plover", "rook", "teal", "wren")
_MADE_UP = re.compile(f"({'|'.join(_MANNERS)})_({'|'.join(_BIRDS)})_[0-9a-f]{{6}}")


def checked_name(name: str) -> str:
    if not re.fullmatch(f"/?{_ALLOWED}+", name):
        raise ApiError(400, f"Invalid container name ({name}), only {_ALLOWED} are allowed")
    return name.removeprefix("/")


def new_name() -> str:
    return f"{secrets.choice(_MANNERS)}_{secrets.choice(_BIRDS)}_{secrets.token_hex(3)}"


def is_made_up(name: str) -> bool:
    """Whether `new_name` gave it, so that no container had it before and none will again."""
    return _MADE_UP.fullmatch(name) is not None
