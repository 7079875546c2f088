"""Wraps data in the page's markup, style and script."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from importlib.resources import files
from string import Template

from roost.report.page import printable

_SCRIPTS = ("data.js", "nodes.js", "details.js", "main.js")
# With no `<`, nothing in the data can end its element or open a comment.
_ESCAPES = str.maketrans({"<": "\\u003c", ">": "\\u003e", "&": "\\u0026"})
_BEYOND_ASCII = re.compile("[^\0-~]")


def document(data: Mapping[str, object]) -> str:
    style = _read("page.css")
    script = '"use strict";\n' + "".join(map(_read, _SCRIPTS))
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    encoded = json.dumps(data, separators=(",", ":"), ensure_ascii=False).translate(_ESCAPES)
    # Spelled out as in a table, or a right-to-left override would turn the words after it round.
    encoded = _BEYOND_ASCII.sub(lambda found: json.dumps(printable(found[0]))[1:-1], encoded)
    page = Template(_read("page.html"))
    return page.substitute(policy=policy, style=style, script=script, data=encoded)


def _read(name: str) -> str:
    return files("roost.report.html").joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
