"""One mapping in `x-roost` or `roost.rules`: a verb, its subject and its options."""

import re
from collections.abc import Mapping, Sequence
from typing import NoReturn

from roost.formats.rules.allowance import MAX_CHARACTERS
from roost.formats.rules.node_keys import node_key, unknown_key
from roost.formats.suggest import did_you_mean
from roost.model import NODE, InputError, MovePolicy, Origin, TopologyKey, keys

MOST = 2**31 - 1

_ONE_PER_NODE = (keys.NODE_NAME, keys.NODE_HOSTNAME, keys.NODE_ID)
_INTEGER = re.compile(r"([+-]?[0-9]{1,18})(?:\.0*)?")


class RuleEntry:
    """Its keys are checked against each verb's `options`, and its values as they are asked for."""

    def __init__(
        self, fields: Mapping[object, object], origin: Origin, options: Mapping[str, Sequence[str]]
    ) -> None:
        self._options = options
        self.fields = {str(key): value for key, value in fields.items()}
        self.origin = origin.saying(_pairs(self.fields, 0))
        self.verb = self._verb()
        for key in self.fields:
            if key != self.verb and key not in self._options[self.verb]:
                self._refuse_option(key)

    @property
    def subject(self) -> object:
        return self.fields[self.verb]

    @property
    def weight(self) -> int | None:
        return self.integer("weight", 1, 100) if "weight" in self.fields else None

    def integer(self, key: str, least: int, most: int = MOST, default: int = 0) -> int:
        value = self.fields.get(key, default)
        # Compose's variables always give text, and jq may write 30 as 30.0.
        if isinstance(value, str | float) and (whole := _INTEGER.fullmatch(str(value).strip())):
            value = int(whole[1])
        if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
            bounds = f"from {least:,} to {most:,}"
            hint = ". Leave it out to make the rule hard" if key == "weight" else ""
            self.refuse(f"`{key}` must be a whole number {bounds}, not {_described(value)}{hint}")
        return value

    def text(self, key: str, example: str) -> str:
        value = self.fields[key]
        if isinstance(value, list):
            self.refuse(f"`{key}` takes one value; write an entry for each item of this list")
        if not isinstance(value, str | int) or isinstance(value, bool) or not str(value).strip():
            self.refuse(f"`{key}` needs {example}, not {_described(value)}")
        return str(value).strip()

    def topology(self, key: str, *, pooled: bool) -> TopologyKey:
        if key not in self.fields:
            return NODE
        written = self.text(key, "a key such as node.labels.zone")
        attribute = keys.NODE_NAME if written.lower() == "node" else node_key(written)
        if attribute is None:
            self.refuse(f"in `{key}: {written}`, {unknown_key(written)}")
        if attribute in (keys.NODE_IMAGES, keys.NODE_PLUGINS):
            self.refuse(f"`{written}` has several values on a node, so it can't divide nodes")
        return NODE if attribute in _ONE_PER_NODE else TopologyKey(attribute, pooled)

    def labels(self) -> dict[str, str]:
        """The labels in a subject written as `{labels: {team: web}}`."""
        subject = self.subject
        labels = subject.get("labels") if isinstance(subject, Mapping) else None
        if not isinstance(subject, Mapping) or len(subject) != 1 or not isinstance(labels, Mapping):
            self.refuse(f"`{self.verb}` needs a service, or labels as in {{labels: {{team: web}}}}")
        if not labels:
            self.refuse(f"`{self.verb}` needs at least one label")
        for name, value in labels.items():
            if isinstance(value, Mapping | list):
                self.refuse(f"the label `{name}` needs one value, not {_described(value)}")
        return {str(name): _written(value, 0) for name, value in labels.items()}

    def move(self) -> MovePolicy:
        names = [move.value for move in MovePolicy]
        word = self.text("move", "start-first, stop-first or never")
        if word not in names:
            self.refuse(
                f"`move` is start-first, stop-first or never, not `{word}`."
                + did_you_mean(word, names)
            )
        return MovePolicy(word)

    def refuse(self, problem: str) -> NoReturn:
        raise InputError(self.origin, problem)

    def _verb(self) -> str:
        verbs = [key for key in self.fields if key in self._options]
        if len(verbs) == 1:
            return verbs[0]
        if verbs:
            self.refuse(f"`{verbs[0]}` and `{verbs[1]}` are two rules; give each its own `-` item")
        choices = f"A rule starts with one of {', '.join(self._options)}."
        for key in self.fields:
            if not any(key in each for each in self._options.values()):
                hint = did_you_mean(key, self._options) or f" {choices}"
                self.refuse(f"`{key}` is not a kind of rule.{hint}")
        if self.fields:
            option = next(iter(self.fields))
            self.refuse(f"`{option}` has no rule; put it in the same item as its rule, with no `-`")
        raise InputError(self.origin, f"the rule is empty. {choices}")

    def _refuse_option(self, key: str) -> NoReturn:
        options = self._options[self.verb]
        takes = f" It takes {', '.join(options)}." if options else " It takes no options."
        self.refuse(f"`{self.verb}` has no option `{key}`.{did_you_mean(key, options) or takes}")


def _pairs(fields: Mapping[str, object], depth: int) -> str:
    text = ""
    for key, value in fields.items():
        text += f", {key}: {_written(value, depth)}"
        if len(text) > 2 * MAX_CHARACTERS:  # It will be refused, and aliases can make it huge.
            break
    return text.removeprefix(", ")


def _written(value: object, depth: int) -> str:
    """The value on one line, as YAML's flow style has it."""
    if isinstance(value, Mapping):
        return "{" + (_pairs(value, depth + 1) if depth < 2 else "…") + "}"
    if isinstance(value, list):
        return "[…]"
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else " ".join(str(value).splitlines())


def _described(value: object) -> str:
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    text = _written(value, 0).strip()
    return f"`{text}`" if text else "nothing"
