"""From text to documents that can say where each value is."""

import re
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import msgspec

from roost.formats.json_lines import JsonSpan, skip_gap, value_length
from roost.formats.sources import STARTS_LIKE_JSON, Source
from roost.formats.yaml_tree import Dialect, YamlList, YamlMap
from roost.model import InputError, Origin

Path: TypeAlias = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

UNREADABLE_JSON = (msgspec.DecodeError, RecursionError, UnicodeError)

_MAX_FLOW_YAML = 2**20  # Broken JSON above this size is not given a second try as YAML.
_UNDECODED = object()
_EMPTY_JSON = re.compile(rb"\s*(\{\s*\}|\[\s*\]|null)")
# What keeps JSON from being taken for JSON, by how the text starts.
_SPOILT_STARTS = (
    (r"\s*/[/*]", "JSON has no comments. Remove this one."),
    (r"\s*'[{[]", "This JSON is in single quotes. In cmd.exe, put double quotes around --format."),
    (r"(?i)(warning|error)\b.*\n\s*[{[]", "A command's message is above the JSON. Remove it."),
)


class Document:
    """One YAML document or JSON value. JSON keeps its text in `raw`, and is decoded on demand."""

    __slots__ = ("_data", "_span", "file", "raw")

    def __init__(
        self, file: str, data: object = _UNDECODED, raw: bytes | None = None, first_line: int = 1
    ) -> None:
        self.file = file
        self.raw = raw
        self._data = data
        self._span = None
        if raw is not None:
            start = skip_gap(raw, 0)
            line = first_line + raw.count(b"\n", 0, start)
            self._span = JsonSpan(raw, start, line, line)

    @property
    def data(self) -> object:
        if self._data is _UNDECODED:
            try:
                self._data = msgspec.json.decode(self.raw or b"null")
            except UNREADABLE_JSON as error:
                raise InputError(self.origin(), f"This JSON can't be read: {error}.") from None
        return self._data

    @property
    def json(self) -> bytes:
        """YAML goes by way of JSON, as it does in kubectl, so that the same decoders read both."""
        return msgspec.json.encode(self._data, enc_hook=str) if self.raw is None else self.raw

    @property
    def is_empty(self) -> bool:
        return self._data in ({}, []) if self.raw is None else bool(_EMPTY_JSON.match(self.raw))

    def line(self, path: Sequence[str | int] = ()) -> int | None:
        """The line of the value at the path, or of its nearest ancestor that exists."""
        if self._span is not None:
            return self._span.line_of(path)
        value = self._data
        line = value.line if isinstance(value, YamlMap | YamlList) else None
        for step in path:
            if isinstance(value, YamlMap) and isinstance(step, str) and step in value:
                line, value = value.lines.get(step, line), value[step]
            elif isinstance(value, YamlList) and isinstance(step, int) and step < len(value.lines):
                line, value = value.lines[step], value[step]
            else:
                break
        return line

    def origin(self, text: str = "", path: Sequence[str | int] = ()) -> Origin:
        return Origin(text, self.file, partial(self.line, path))


def parse_documents(source: Source, dialect: Dialect) -> list[Document]:
    """YAML documents, or JSON values one after another. Empty documents are left out."""
    if not STARTS_LIKE_JSON.match(source.text):
        return _yaml_documents(source, dialect)
    try:
        return _json_documents(source, dialect)
    except InputError as json_error:
        if len(source.text) > _MAX_FLOW_YAML:
            raise
        try:
            return _yaml_documents(source, dialect)
        except InputError:
            raise json_error from None


def _yaml_documents(source: Source, dialect: Dialect) -> list[Document]:
    from roost.formats.yaml_builder import parse_yaml  # JSON is spared PyYAML's start-up.

    try:
        found = parse_yaml(source.text, source.file, dialect)
    except InputError:
        for start, cause in _SPOILT_STARTS:
            if re.match(start, source.text):
                raise InputError(Origin("", source.file, 1), cause) from None
        raise
    return [Document(source.file, data) for data in found]


def _json_documents(source: Source, dialect: Dialect) -> list[Document]:
    raw = source.text.encode()
    view = memoryview(raw)
    documents = []
    start, counted, line = skip_gap(raw, 0), 0, 1
    while start < len(raw):
        line += raw.count(b"\n", counted, start)
        counted = start
        try:
            end = skip_gap(raw, start + value_length(view[start:]))
        except RecursionError:
            raise InputError(Origin("", source.file, line), "Values are nested too deep.") from None
        except msgspec.DecodeError as error:
            found = re.fullmatch(r"(?:JSON is malformed: )?(.*) \(byte (\d+)\)", str(error))
            line += raw.count(b"\n", start, start + int(found[2]) if found else len(raw) - 1)
            problem = found[1] if found else "it stops in the middle of a value"
            if found and problem == "invalid character":
                at = start + int(found[2])
                problem += f" {raw[at : at + 4].decode(errors='replace')[:1]!a}"
            raise InputError(
                Origin("", source.file, line), f"This is not valid JSON: {problem}."
            ) from None
        value = raw[start:end]
        data = _as_written(value) if dialect is Dialect.ROOST else _UNDECODED
        documents.append(Document(source.file, data, value, line))
        start = end
    return documents


def _as_written(raw: bytes) -> object:
    """In roost's own files `1.10` is not `1.1`."""
    try:
        return msgspec.json.Decoder(float_hook=str).decode(raw)
    except UNREADABLE_JSON:
        return _UNDECODED  # `Document.data` words the complaint.


def without_nulls(value: object) -> object:
    """Go's readers take null for absent."""
    if isinstance(value, dict):
        return {key: without_nulls(part) for key, part in value.items() if part is not None}
    return [without_nulls(part) for part in value] if isinstance(value, list | tuple) else value
