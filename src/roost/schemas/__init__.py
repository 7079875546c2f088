"""JSON Schemas of what roost reads and prints. Each is the file of its name in this folder."""

import json
import re
from importlib.resources import files
from typing import Any

NAMES = (
    *("cluster", "x-roost"),
    *("plan", "explain", "check", "rebalance", "drain", "size", "status"),
    *("snapshot-swarm", "snapshot-gateway", "snapshot-kubernetes"),
)
_REFERENCE = re.compile(r'"#/\$defs/(\w+)"')


def schema_called(name: str) -> dict[str, Any]:
    """It stands alone: what it uses of `common.json` is copied in."""
    schema: dict[str, Any] = json.loads(_text_of(name).replace('"common.json#', '"#'))
    common = json.loads(_text_of("common"))["$defs"]
    parts = schema.setdefault("$defs", {})
    while missing := [key for key in _REFERENCE.findall(json.dumps(schema)) if key not in parts]:
        parts |= {key: common[key] for key in missing}
    return schema


def _text_of(name: str) -> str:
    return (files(__name__) / f"{name}.json").read_text(encoding="utf-8")
