"""From the YAML parser's events to a tree, within limits on its depth and on what aliases add."""

import re
from typing import Any, NamedTuple

import yaml

from roost.formats.suggest import did_you_mean
from roost.formats.yaml_errors import NO_BREAK_SPACE_HINT, TEMPLATE_HINT, syntax_error
from roost.formats.yaml_python_parser import PythonParser
from roost.formats.yaml_scalars import Dialect, resolve_scalar, scalar_text
from roost.formats.yaml_tree import YamlList, YamlMap
from roost.model import InputError, Origin

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 2_000_000  # In one file, once every alias is written out.
MAX_MERGED_KEYS = 1_000_000
_CHARACTERS_IN_A_VALUE = 100  # A long text counts as several values.

LOADER = getattr(yaml, "CBaseLoader", PythonParser)
_MERGE_TAGS = ("!reset", "!override")
# Text copied from a web page has these where spaces were, which often still parses, as nonsense.
_MISPLACED_NO_BREAK_SPACE = re.compile(r"([\w./-]+:|-)?\xa0")
_RULE = re.compile(r"[( ]*(node|engine)\.")
_STANDARD_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = frozenset(_STANDARD_TAG + name for name in ("int", "float", "bool", "null"))


def parse_yaml(text: str, file: str, dialect: Dialect) -> list[object]:
    """The documents in the text, less the empty ones."""
    builder = _Builder(file, dialect)
    try:
        return builder.build(LOADER(text))
    except (yaml.YAMLError, UnicodeError) as error:
        raise syntax_error(error, text, file) from None


class _Anchored(NamedTuple):
    value: object
    tag: str | None
    size: int
    height: int


class _Open:
    """A container whose end has not been read yet."""

    __slots__ = ("anchor", "first", "height", "key", "key_line", "merges", "own", "tag", "value")

    def __init__(self, value: YamlMap | YamlList, anchor: str | None, tag: str | None, first: int):
        self.value = value
        self.anchor = anchor
        self.tag = tag
        self.first = first
        self.height = 1
        self.key: str | None = None
        self.key_line = 0
        self.merges = False
        self.own: dict[str, int] = {}  # The lines of keys written here, as against merged in.


class _Builder:
    """Keeps its own stack, so that no input can overflow Python's or the C parser's."""

    def __init__(self, file: str, dialect: Dialect) -> None:
        self.file = file
        self.dialect = dialect
        self.documents: list[object] = []
        self.stack: list[_Open] = []
        self.anchors: dict[str, _Anchored] = {}
        self.values = 0
        self.aliased_values = 0
        self.merged_keys = 0

    def build(self, parser: Any) -> list[object]:
        for event in iter(parser.get_event, None):
            kind = type(event)
            if kind is yaml.ScalarEvent:
                self._scalar(event)
            elif kind is yaml.MappingStartEvent:
                self._open(event, YamlMap(self.file, event.start_mark.line + 1))
            elif kind is yaml.SequenceStartEvent:
                self._open(event, YamlList(self.file, event.start_mark.line + 1))
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._close()
            elif kind is yaml.AliasEvent:
                self._alias(event.anchor, event.start_mark.line + 1)
        return self.documents

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(Origin("", self.file, line), problem)

    def _merge_tag(self, tag: str | None, line: int) -> str | None:
        if tag is None or tag == "!" or tag.startswith(_STANDARD_TAG):
            return None
        if self.dialect is Dialect.ROOST:
            raise self._error(line, f"`{tag}` is read as a YAML tag. Quote the value.")
        # Compose and kubectl both pass over tags that they don't know.
        return tag if self.dialect is Dialect.COMPOSE and tag in _MERGE_TAGS else None

    def _scalar(self, event: Any) -> None:
        text: str = event.value
        line = event.start_mark.line + 1
        if event.tag == "!" and self.dialect is not Dialect.KUBERNETES and _RULE.match(text):
            raise self._error(line, "YAML drops a leading `!`. Write `!=`, or `avoid: RULE`.")
        tag = event.tag and self._merge_tag(event.tag, line)
        plain = not event.style and (event.tag is None or tag is not None)
        if plain and "\xa0" in text and _MISPLACED_NO_BREAK_SPACE.match(text):
            raise self._error(line, NO_BREAK_SPACE_HINT)
        value = resolve_scalar(text, self.dialect) if plain or event.tag in _TYPED_TAGS else text
        size = 1 + len(text) // _CHARACTERS_IN_A_VALUE
        self.values += size
        if event.anchor is not None:
            self.anchors[event.anchor] = _Anchored(value, tag, size, 0)
        top = self.stack[-1] if self.stack else None
        if top is not None and top.key is None and type(top.value) is YamlMap:
            as_written = value is text or self.dialect is not Dialect.KUBERNETES
            top.key = text if as_written else scalar_text(value)
            top.key_line = line
            top.merges = plain and text == "<<"
        else:
            self._add(value, tag, line)

    def _open(self, event: Any, value: YamlMap | YamlList) -> None:
        self._check_depth(1, value.line)
        tag = self._merge_tag(event.tag, value.line)
        self.stack.append(_Open(value, event.anchor, tag, self.values))
        self.values += 1

    def _close(self) -> None:
        done = self.stack.pop()
        if done.anchor is not None:
            size = self.values - done.first
            self.anchors[done.anchor] = _Anchored(done.value, done.tag, size, done.height)
        self._grow(done.height)
        self._add(done.value, done.tag, done.value.line)

    def _alias(self, name: str, line: int) -> None:
        if any(container.anchor == name for container in self.stack):
            raise self._error(line, f"`*{name}` is inside the value that it refers to.")
        anchored = self.anchors.get(name)
        if anchored is None:
            hint = did_you_mean(name, [*self.anchors][-100:]) or " If it is text, quote it."
            raise self._error(line, f"No anchor `&{name}` comes before `*{name}`.{hint}")
        self.values += anchored.size
        self.aliased_values += anchored.size
        if self.aliased_values > MAX_ALIASED_VALUES:
            raise self._error(line, f"Aliases expand to more than {MAX_ALIASED_VALUES:,} values.")
        self._check_depth(anchored.height, line)
        self._grow(anchored.height)
        self._add(anchored.value, anchored.tag, line)

    def _check_depth(self, height: int, line: int) -> None:
        if len(self.stack) + height > MAX_DEPTH:
            raise self._error(line, f"Values are nested more than {MAX_DEPTH} deep.")

    def _grow(self, child_height: int) -> None:
        if self.stack and self.stack[-1].height <= child_height:
            self.stack[-1].height = child_height + 1

    def _add(self, value: object, tag: str | None, line: int) -> None:
        if not self.stack:
            if value is not None:
                self.documents.append(value)
            return
        top = self.stack[-1]
        container, key = top.value, top.key
        if isinstance(container, YamlList):
            if tag:
                container.tags[len(container)] = tag
            container.append(value)
            container.lines.append(line)
        elif key is None:
            if isinstance(value, dict | list):
                # `{{ x }}` is valid YAML: a mapping whose key is a mapping.
                is_template = isinstance(value, dict) and container.line == line
                raise self._error(line, TEMPLATE_HINT if is_template else "A key must be text.")
            top.key, top.key_line, top.merges = scalar_text(value), line, False
        else:
            top.key = None
            if self.dialect is not Dialect.KUBERNETES:
                self._claim(top, key)
            if top.merges:
                self._merge(container, value, top.key_line)
                return
            container[key] = value
            container.lines[key] = top.key_line
            if tag:
                container.tags[key] = tag
            elif container.tags:
                container.tags.pop(key, None)

    def _claim(self, top: _Open, key: str) -> None:
        if key in top.own:
            hint = " To merge several, write `<<: [*a, *b]`." if top.merges else ""
            raise self._error(
                top.key_line, f"`{key}` is given twice; the first is at line {top.own[key]}.{hint}"
            )
        top.own[key] = top.key_line

    def _merge(self, target: YamlMap, value: object, line: int) -> None:
        # kubectl lets `<<` overwrite the keys above it; Compose follows the standard.
        taken = set() if self.dialect is Dialect.KUBERNETES else set(target)
        for source in value if isinstance(value, list) else [value]:
            if not isinstance(source, YamlMap):
                raise self._error(line, "`<<` takes a mapping, such as `*defaults`, or a list.")
            self.merged_keys += len(source)
            if self.merged_keys > MAX_MERGED_KEYS:
                raise self._error(line, f"`<<` copies more than {MAX_MERGED_KEYS:,} keys.")
            for key, item in source.items():
                if key not in taken:
                    taken.add(key)
                    target[key] = item
                    target.lines[key] = source.lines[key]
                    if key in source.tags:
                        target.tags[key] = source.tags[key]
