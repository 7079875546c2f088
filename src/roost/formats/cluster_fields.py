"""The values of a cluster file, each of which can check its own type and say where it is."""

import re
from collections.abc import Collection, Iterator, Mapping

from roost.formats.documents import Document, Path
from roost.formats.suggest import did_you_mean
from roost.formats.yaml_tree import scalar_text
from roost.model import UNLIMITED, InputError, Origin

# What other tools call these, where the spelling is too far off to be guessed.
_OTHER_NAMES = {
    "hostname": "name",
    "host": "name",
    "replicas": "count",
    "cores": "cpus",
    "ram": "memory",
    "mem": "memory",
    "architecture": "arch",
    "availability": "state",
    "status": "state",
    "gpu": "resources",
    "gpus": "resources",
    "pods": "resources",
    "active": "ready",
    "cordoned": "pause",
    "master": "manager",
    "control-plane": "manager",
}


class Field:
    def __init__(self, document: Document, path: Path, value: object) -> None:
        self.document = document
        self.path = path
        self.value = value

    @property
    def title(self) -> str:
        if not self.path:
            return "A cluster file"
        last = self.path[-1]
        return f"`{last}`" if isinstance(last, str) else f"Each item of `{self.path[-2]}`"

    def origin(self, text: str = "") -> Origin:
        return self.document.origin(text, self.path)

    def error(self, problem: str) -> InputError:
        return InputError(self.origin(), problem)

    def __getitem__(self, key: str) -> "Field":
        return Field(self.document, (*self.path, key), self.mapping().get(key))

    def mapping(self, example: str = "key: value") -> Mapping[str, object]:
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.error(f"{self.title} must be a mapping, such as `{example}`.")
        return self.value

    def entries(self, example: str) -> Iterator[tuple[str, "Field"]]:
        return ((key, self[key]) for key in self.mapping(example))

    def items(self, example: str) -> list["Field"]:
        if self.value is None:
            return []
        if not isinstance(self.value, list):
            raise self.error(f"{self.title} must be a list, such as `{example}`.")
        return [Field(self.document, (*self.path, i), item) for i, item in enumerate(self.value)]

    def text(self, default: str = "") -> str:
        if isinstance(self.value, dict | list):
            raise self.error(f"{self.title} must be a single value.")
        return scalar_text(self.value).strip() or default

    def whole_number(self, default: int, least: int = 0, most: int = UNLIMITED) -> int:
        text = self.text(str(default))
        whole = re.fullmatch(r"([0-9]{1,18})(\.0*)?", text)
        if not whole or int(whole[1]) < least:
            raise self.error(f"{self.title} must be a whole number from {least} up, not `{text}`.")
        if int(whole[1]) > most:
            raise self.error(f"{self.title} can be at most {most:,}, not {text}.")
        return int(whole[1])

    def choice(self, choices: tuple[str, ...]) -> str:
        """One of the choices; the first is the default."""
        word = self.text(choices[0]).lower()
        if word not in choices:
            raise self.error(f"{self.title} can't be `{self.text()}`.{_hint(word, choices)}")
        return word

    def allow_only(self, known: tuple[str, ...], example: str = "key: value") -> None:
        for key in self.mapping(example):
            # `x-` keys give YAML anchors a place to live, as they do in Compose.
            if key not in known and not key.startswith("x-"):
                raise self[key].error(f"`{key}` is not a key here.{_hint(key, known)}")


def _hint(word: str, choices: Collection[str]) -> str:
    if (meant := _OTHER_NAMES.get(word.lower())) in choices:
        return f" Did you mean `{meant}`?"
    return did_you_mean(word, choices) or f" Use one of: {', '.join(choices)}."
