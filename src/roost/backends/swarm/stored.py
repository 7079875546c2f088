"""Reads what roost keeps in a Swarm's configs, which a later roost may have written."""

from typing import TypeVar

import msgspec

from roost.backends.swarm.errors import Unsafe

_Stored = TypeVar("_Stored")


class _Versioned(msgspec.Struct):
    version: int


def decode_stored(data: bytes | str, shape: type[_Stored], version: int, config: str) -> _Stored:
    """Raises `DecodeError` if it is damaged. The version is read first, since shapes may differ."""
    if (found := msgspec.json.decode(data, type=_Versioned).version) > version:
        raise Unsafe(f"the config {config} has format {found}, from a later version of roost")
    return msgspec.json.decode(data, type=shape)
