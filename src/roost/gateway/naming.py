"""Containers' names, which the gateway gives, since each engine knows only its own."""

import re
import secrets

from roost.gateway.errors import ApiError

_ALLOWED = "[a-zA-Z0-9][a-zA-Z0-9_.-]"
_MANNERS = ("amber", "bold", "brisk", "calm", "dusky", "eager", "keen", "nimble", "quiet", "tawny")
_BIRDS = ("avocet", "curlew", "egret", "finch", "heron", "linnet", "plover", "rook", "teal", "wren")


def checked_name(name: str) -> str:
    if not re.fullmatch(f"/?{_ALLOWED}+", name):
        raise ApiError(400, f"Invalid container name ({name}), only {_ALLOWED} are allowed")
    return name.removeprefix("/")


def new_name() -> str:
    return f"{secrets.choice(_MANNERS)}_{secrets.choice(_BIRDS)}_{secrets.token_hex(3)}"
