"""Writes YAML that kubectl and Compose read back as the same values."""

import re
from collections.abc import Iterable

import yaml

from roost.formats.yaml_scalars import Dialect, resolve_scalar

# Go knows more ways to write a number than PyYAML, so all that starts like one is quoted.
_STARTS_LIKE_A_NUMBER = re.compile(r"[+-]?[0-9._]")
_QUANTITY = re.compile(r"[0-9]+(m|k|[KMGTP]i?|%)")
_NEEDS_ESCAPES = re.compile("[\r\x85\xa0\u2028\u2029\ufeff]")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


class _Indenting(_Dumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    style = None
    if _NEEDS_ESCAPES.search(text):
        style = '"'
    elif "\n" in text:
        # A block that keeps blank lines at its end would take in those that follow it too.
        style = "|" if text.strip() and not text.endswith("\n\n") else '"'
    elif not isinstance(resolve_scalar(text, Dialect.KUBERNETES), str) or (
        _STARTS_LIKE_A_NUMBER.match(text) and not _QUANTITY.fullmatch(text)
    ):
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)


def yaml_of(documents: Iterable[object], *, indent_lists: bool = False) -> str:
    """By custom, Compose files indent their lists and manifests don't."""
    listed, dumper = list(documents), _Indenting if indent_lists else _Dumper

    def dump(*, allow_unicode: bool) -> str:
        return yaml.dump_all(
            listed, Dumper=dumper, sort_keys=False, allow_unicode=allow_unicode, width=2**30
        )

    text = dump(allow_unicode=True)
    # PyYAML would pass on marks that steer a terminal, such as U+202E.
    return text if text.replace("\n", "").isprintable() else dump(allow_unicode=False)
