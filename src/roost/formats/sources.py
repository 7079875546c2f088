"""From a path to text, whichever editor or shell wrote it."""

import json
import os
import re
import sys
from collections.abc import Iterator
from typing import BinaryIO

from msgspec import Struct

from roost.formats.suggest import did_you_mean
from roost.model import InputError, Origin

STDIN = "<stdin>"
MAX_JSON_BYTES = 2**31  # Three times a dump of Kubernetes' largest supported cluster.
MAX_TEXT_BYTES = 2**27  # Parsed YAML takes some twenty times its size.
MAX_FOLDER_ENTRIES = 100_000
MAX_FOLDER_DEPTH = 100
STARTS_LIKE_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\["\]])')

_HEAD_BYTES = 2**16
_CHUNK_BYTES = 2**18
_SUFFIXES = (".yaml", ".yml", ".json")


class Source(Struct, frozen=True):
    file: str
    text: str


class Folder(Struct, frozen=True):
    sources: list[Source]
    links: list[str]
    """Links to folders outside it. Like kubectl, roost doesn't follow them."""


def read_text(path: str | os.PathLike[str], errors: str = "strict") -> str:
    """A file's text, with `\\n` for line ends. `errors` is as for `bytes.decode`."""
    file = os.fspath(path)
    try:
        with open(file, "rb") as stream:
            return _text_of(stream, file, os.fstat(stream.fileno()).st_size, errors)
    except FileNotFoundError:
        raise InputError(Origin("", file), f"There is no such file.{near_file(file)}") from None
    except OSError as error:
        raise _unreadable(error, file) from None
    except InputError:
        raise
    except ValueError:
        raise InputError(Origin("", file), "That is not a file name.") from None


def read_sources(path: str | os.PathLike[str]) -> list[Source]:
    """A file, standard input for `-`, or the YAML and JSON files in and under a folder."""
    name = os.fspath(path)
    if name != "-":
        return read_folder(name).sources if os.path.isdir(name) else [Source(name, read_text(name))]
    if sys.stdin is None:
        raise InputError(Origin("", STDIN), "Standard input is closed.")
    try:
        return [Source(STDIN, _text_of(sys.stdin.buffer, STDIN))]
    except OSError as error:
        raise _unreadable(error, STDIN) from None


def read_folder(folder: str) -> Folder:
    files, links, size = [], [], 0
    inside = os.path.join(os.path.realpath(folder), "")
    for seen, path in enumerate(_paths_under(folder), 1):
        if path.lower().endswith(_SUFFIXES) and not os.path.isdir(path):
            files.append(path)
            size += os.path.getsize(path) if os.path.isfile(path) else 0
        elif os.path.islink(path) and os.path.isdir(path):
            is_read_anyway = os.path.join(os.path.realpath(path), "").startswith(inside)
            links += [] if is_read_anyway else [path]
        if seen > MAX_FOLDER_ENTRIES or size > MAX_JSON_BYTES:
            raise InputError(
                Origin("", folder),
                f"This folder has more than {MAX_FOLDER_ENTRIES:,} entries, or more than "
                f"{_mebibytes(MAX_JSON_BYTES)} of YAML and JSON. Name the part that is meant.",
            )
    if not files:
        raise InputError(Origin("", folder), "This folder has no .yaml, .yml or .json file.")
    return Folder([Source(file, read_text(file)) for file in files], links)


def near_file(file: str) -> str:
    """A sentence to append to a message about a missing file, or nothing."""
    folder, name = os.path.split(file)
    try:
        return did_you_mean(name, os.listdir(folder or "."), 0.75, os.path.join(folder, ""))
    except (OSError, ValueError):
        return ""


def _paths_under(folder: str, depth: int = 0) -> Iterator[str]:
    """A folder's own entries in order, and then those of each subfolder. None is hidden."""
    if depth > MAX_FOLDER_DEPTH:
        raise InputError(Origin("", folder), f"Folders are nested over {MAX_FOLDER_DEPTH} deep.")
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise _unreadable(error, folder) from None
    entries = [entry for entry in entries if not entry.name.startswith(".")]
    yield from (entry.path for entry in entries)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _paths_under(entry.path, depth + 1)


def _text_of(stream: BinaryIO, file: str, known_size: int = 0, errors: str = "strict") -> str:
    """Only JSON may be very long, so that any other endless stream is soon refused."""
    content = bytearray(stream.read(_HEAD_BYTES))
    is_json = content.lstrip(b"\0\t\n\r \xef\xbb\xbf\xfe\xff").startswith((b"{", b"["))
    most = MAX_JSON_BYTES if is_json else MAX_TEXT_BYTES
    # A terminal that has ended its input would be waited for again.
    has_more = len(content) == _HEAD_BYTES
    try:
        while max(len(content), known_size) <= most:
            if not has_more or not (chunk := stream.read(_CHUNK_BYTES)):
                # YAML tells encodings apart as JSON does. PowerShell writes UTF-16.
                text = content.decode(json.detect_encoding(content), errors)
                return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
            content += chunk
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "ignore").count("\n") + 1
        raise InputError(
            Origin("", file, line), "This is not UTF-8 text. Save the file as UTF-8."
        ) from None
    except MemoryError:
        size = _mebibytes(len(content))
        content.clear()
        raise InputError(
            Origin("", file), f"It is too large for the memory that there is: {size} or more."
        ) from None
    kind = "JSON" if most == MAX_JSON_BYTES else "all but JSON"
    raise InputError(Origin("", file), f"It is over {_mebibytes(most)}, the limit for {kind}.")


def _unreadable(error: OSError, file: str) -> InputError:
    return InputError(Origin("", file), f"It can't be read: {error.strerror}.")


def _mebibytes(size: int) -> str:
    return f"{size >> 20:,} MiB"
