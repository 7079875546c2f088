"""Writes objects back into the text that they came from, so that comments and layout survive."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from roost.api.kubernetes.pod_spec import Json, pod_in, pod_spec_path
from roost.api.manifests.reading import Found, objects_in
from roost.formats.documents import Document, parse_documents
from roost.formats.sources import Source
from roost.formats.yaml_tree import Dialect, YamlMap
from roost.formats.yaml_writer import yaml_of
from roost.model import InputError

_DOCUMENT_START = re.compile(r"^(?=---\s)", re.MULTILINE)


@dataclass(frozen=True)
class Passage:
    """The text from one `---` to the next, and the objects in it. JSON's text is not kept."""

    objects: Sequence[Found]
    text: str | None = None
    first_line: int = 1


def passages_in(source: Source, documents: Sequence[Document]) -> Iterator[Passage]:
    if any(each.raw is not None or not isinstance(each.data, YamlMap) for each in documents):
        yield Passage([found for document in documents for found in objects_in(document)])
        return
    waiting, line = list(reversed(documents)), 1
    for text in filter(None, _DOCUMENT_START.split(source.text.removesuffix("\n") + "\n")):
        end, objects = line + text.count("\n"), []
        while waiting and (waiting[-1].line() or 1) < end:
            objects += objects_in(waiting.pop())
        yield Passage(objects, text, line)
        line = end
    yield Passage([found for document in reversed(waiting) for found in objects_in(document)])


def rewritten(passages: Sequence[Passage], objects: Sequence[Json]) -> str:
    """`objects` are what the passages' own have become, in the same order."""
    texts: list[str] = []
    remaining = iter(objects)
    for passage in passages:
        wanted = [next(remaining) for _ in passage.objects]
        text = _edited(passage, wanted)
        # An alias, or a mapping in braces, can make an edit mean something else.
        if text is None or not _reads_as(text, wanted):
            text = yaml_of(wanted)
        if text:
            texts.append(f"---\n{text}" if texts and not _DOCUMENT_START.match(text) else text)
    return "".join(texts)


def _edited(passage: Passage, wanted: Sequence[Json]) -> str | None:
    # kubectl takes a file that starts with a brace for JSON.
    if passage.text is None or passage.text.lstrip().startswith("{"):
        return None
    lines = passage.text.split("\n")[:-1]
    edits: list[tuple[int, int, int, list[str]]] = []
    for found, manifest in zip(passage.objects, wanted, strict=True):
        if manifest == found.manifest:
            continue
        before: Any = found.document.data
        for step in (*found.path, *pod_spec_path(manifest)):
            before = before[step]
        starts = {key: line - passage.first_line for key, line in before.lines.items()}
        if not starts or not all(0 <= start < len(lines) for start in starts.values()):
            return None
        last = max(starts.values())
        margin = " " * _indent(lines[last])
        for key, value in pod_in(manifest)["spec"].items():
            if value != before.get(key):
                end = _end_of_entry(lines, starts.get(key, last))
                new = [line and margin + line for line in yaml_of([{key: value}]).split("\n")[:-1]]
                edits.append((starts.get(key, end), end, len(edits), new))
    for start, end, _, new in sorted(edits, reverse=True):
        lines[start:end] = new
    return "\n".join(lines) + "\n"


def _end_of_entry(lines: Sequence[str], start: int) -> int:
    """The line after a key's value. Comments that follow it belong to what comes next."""
    margin, end = _indent(lines[start]), start + 1
    for index in range(start + 1, len(lines)):
        line = lines[index]
        if line.strip() and (_indent(line) > margin or re.match(rf" {{{margin}}}-( |$)", line)):
            end = index + 1
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return end


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _reads_as(text: str, wanted: Sequence[Json]) -> bool:
    try:
        documents = parse_documents(Source("", text), Dialect.KUBERNETES)
        read = [found.manifest for document in documents for found in objects_in(document)]
    except InputError:
        return False
    # As text, since True equals 1 in Python.
    return json.dumps(read, sort_keys=True) == json.dumps(wanted, sort_keys=True)
