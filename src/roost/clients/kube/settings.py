"""What a kubeconfig, or a pod's surroundings, say about a cluster and a user.

A complaint has the line, but never a value: it may be secret.
"""

import base64
import os
from dataclasses import dataclass, field
from typing import TypeVar

from roost.formats.yaml_tree import YamlMap
from roost.model import InputError


@dataclass(frozen=True)
class Pem:
    """A certificate or key, in a file or held here. `label` is what messages call it."""

    label: str
    path: str = ""
    data: bytes = field(default=b"", repr=False)

    def read(self) -> bytes:
        return read_file(self.path) if self.path else self.data


@dataclass(frozen=True)
class ServerSettings:
    server: str
    authority: Pem | None = None
    """With none, the system's authorities are trusted."""
    verify: bool = True
    server_name: str = ""
    proxy: str = field(default="", repr=False)
    plugin_settings: object = field(default=None, repr=False)


@dataclass(frozen=True)
class Plugin:
    """A program that prints an ExecCredential."""

    api_version: str
    command: str
    arguments: tuple[str, ...] = field(repr=False)
    environ: dict[str, str] = field(repr=False)
    interactive_mode: str
    wants_cluster: bool
    install_hint: str


@dataclass(frozen=True)
class User:
    token: str = field(default="", repr=False)
    token_file: str = ""
    certificate: Pem | None = None
    key: Pem | None = None
    plugin: Plugin | None = None
    impersonation: tuple[tuple[str, str], ...] = ()
    """As headers."""


def read_file(path: str) -> bytes:
    """Raises an `OSError` that names the file."""
    try:
        with open(path, "rb") as stream:
            return stream.read()
    except OSError as error:
        raise OSError(f"{path} can't be read: {error.strerror}") from None


def fits_a_header(text: str) -> bool:
    """To be asked first, since h11 quotes a value that it refuses."""
    return bool(text) and text.isprintable() and text == text.strip()


_Value = TypeVar("_Value")


class Section:
    def __init__(self, fields: YamlMap) -> None:
        self.fields = fields

    def error(self, key: str | None, problem: str) -> InputError:
        return InputError(self.fields.origin(key), problem)

    def text(self, key: str) -> str:
        text = self._typed(key, str, "text") or ""
        if "\0" in text:
            raise self.error(key, f"`{key}` holds a control character.")
        return text

    def flag(self, key: str) -> bool:
        return bool(self._typed(key, bool, "true or false"))

    def section(self, key: str) -> "Section":
        found = self._typed(key, YamlMap, "a mapping")
        if found is None:
            found = YamlMap(self.fields.file, self.fields.lines.get(key, self.fields.line))
        return Section(found)

    def texts(self, key: str) -> list[str]:
        texts = self._each(key, str, "text; put numbers in quotes")
        if any("\0" in text for text in texts):
            raise self.error(key, f"`{key}` holds a control character.")
        return texts

    def sections(self, key: str) -> list["Section"]:
        return [Section(each) for each in self._each(key, YamlMap, "a mapping")]

    def path(self, key: str) -> str:
        """A relative one starts from the kubeconfig's folder."""
        folder = os.path.dirname(os.path.abspath(self.fields.file))
        return os.path.join(folder, self.text(key)) if self.text(key) else ""

    def existing_path(self, key: str) -> str:
        path = self.path(key)
        if path and not os.access(path, os.R_OK):
            raise self.error(key, f"The file that `{key}` names is missing or can't be read.")
        return path

    def pem(self, key: str) -> Pem | None:
        """From `KEY-data`, or else from the file that `KEY` names."""
        inline = f"{key}-data"
        if not self.text(inline):
            path = self.existing_path(key)
            return Pem(path, path) if path else None
        try:
            data = base64.b64decode("".join(self.text(inline).split()), validate=True)
        except ValueError:
            raise self.error(inline, f"`{inline}` is not base64.") from None
        return Pem(f"`{inline}` at {self.fields.origin(inline).place}", data=data)

    def _typed(self, key: str, kind: type[_Value], wanted: str) -> _Value | None:
        value = self.fields.get(key)
        if value is None or isinstance(value, kind):
            return value
        raise self.error(key, f"`{key}` must be {wanted}.")

    def _each(self, key: str, kind: type[_Value], wanted: str) -> list[_Value]:
        values: list[_Value] = self._typed(key, list, "a list") or []
        if not all(isinstance(each, kind) for each in values):
            raise self.error(key, f"Each entry of `{key}` must be {wanted}.")
        return values
