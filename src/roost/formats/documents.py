"""From a path to text, and from text to documents that can say where each value is."""

import codecs
import os
import re
import sys
from collections.abc import Sequence
from functools import partial
from typing import BinaryIO

import msgspec

from roost.formats.json_lines import JsonSpan, skip_gap, value_length
from roost.formats.suggest import closest
from roost.formats.yaml_tree import Dialect, YamlList, YamlMap, parse_yaml
from roost.model import InputError, Origin

STDIN = "<stdin>"
MAX_BYTES = 2**31  # Three times a dump of Kubernetes' largest supported cluster.
_CHUNK_BYTES = 2**24
_SUFFIXES = (".yaml", ".yml", ".json")
_STARTS_LIKE_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\["\]])')
_MAX_FLOW_YAML = 2**20  # Broken JSON above this size is not given a second try as YAML.
_UNDECODED = object()


class Source(msgspec.Struct, frozen=True):
    file: str
    text: str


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
            except (msgspec.DecodeError, RecursionError) as error:
                raise InputError(self.origin(), f"This JSON can't be read: {error}.") from None
        return self._data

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


def read_text(path: str | os.PathLike[str]) -> str:
    """A file's text, with `\\n` for line ends, whichever editor or shell wrote it."""
    file = os.fspath(path)
    try:
        with open(file, "rb") as stream:
            return _read_stream(stream, file)
    except FileNotFoundError:
        raise InputError(Origin("", file), f"There is no such file.{_near_file(file)}") from None
    except OSError as error:
        raise InputError(Origin("", file), f"It can't be read: {error.strerror}.") from None
    except InputError:
        raise
    except ValueError:
        raise InputError(Origin("", file), "That is not a file name.") from None


def read_sources(path: str | os.PathLike[str]) -> list[Source]:
    """A file, standard input for `-`, or the YAML and JSON files in and under a folder."""
    name = os.fspath(path)
    if name == "-":
        if sys.stdin is None:
            raise InputError(Origin("", STDIN), "Standard input is closed.")
        return [Source(STDIN, _read_stream(sys.stdin.buffer, STDIN))]
    if not os.path.isdir(name):
        return [Source(name, read_text(name))]
    files = []
    for folder, folders, names in os.walk(name, onerror=_refuse_folder):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        files += [
            os.path.join(folder, each)
            for each in sorted(names)
            if each.lower().endswith(_SUFFIXES) and not each.startswith(".")
        ]
    if not files:
        raise InputError(Origin("", name), "This folder has no .yaml, .yml or .json file.")
    return [Source(file, read_text(file)) for file in files]


def parse_documents(source: Source, dialect: Dialect) -> list[Document]:
    """YAML documents, or JSON values one after another. Empty documents are left out."""
    if not _STARTS_LIKE_JSON.match(source.text):
        return _yaml_documents(source, dialect)
    try:
        return _json_documents(source)
    except InputError as json_error:
        if len(source.text) > _MAX_FLOW_YAML:
            raise
        try:
            return _yaml_documents(source, dialect)
        except InputError:
            raise json_error from None


def _yaml_documents(source: Source, dialect: Dialect) -> list[Document]:
    return [Document(source.file, data) for data in parse_yaml(source.text, source.file, dialect)]


def _json_documents(source: Source) -> list[Document]:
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
            raise InputError(
                Origin("", source.file, line), f"This is not valid JSON: {problem}."
            ) from None
        documents.append(Document(source.file, raw=raw[start:end], first_line=line))
        start = end
    return documents


def _read_stream(stream: BinaryIO, file: str) -> str:
    content = bytearray()
    while chunk := stream.read(_CHUNK_BYTES):
        content += chunk
        if len(content) > MAX_BYTES:
            raise InputError(Origin("", file), f"It is larger than {MAX_BYTES:,} bytes.")
        if b"\0\0\0\0" in chunk:
            raise InputError(Origin("", file, 1), "This is not a text file.")
    if content.startswith(b"\x1f\x8b"):
        raise InputError(Origin("", file, 1), "This file is compressed. Unpack it first.")
    # PowerShell's `>` writes UTF-16.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        origin = Origin("", file, content.count(b"\n", 0, error.start) + 1)
        raise InputError(origin, "This is not UTF-8 text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _near_file(file: str) -> str:
    folder, name = os.path.split(file)
    try:
        match = closest(name, os.listdir(folder or "."), cutoff=0.75)
    except OSError:
        return ""
    return "" if match is None else f" Did you mean `{os.path.join(folder, match)}`?"


def _refuse_folder(error: OSError) -> None:
    raise InputError(Origin("", error.filename), f"It can't be read: {error.strerror}.")
