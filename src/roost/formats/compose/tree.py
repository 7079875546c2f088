"""A Compose file's values after interpolation, each with the place where it was written."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from roost.formats.compose.allowance import SizeAllowance, size_of
from roost.formats.compose.interpolation import Unset, Variables, expand
from roost.formats.yaml_tree import YamlList, YamlMap, scalar_text
from roost.model import InputError, Origin

KeyPath: TypeAlias = tuple[str, ...]


class Item(Struct, frozen=True):
    """A scalar, a `list[Item]` or a `dict[str, Item]`.

    The origin's text is the key that the value is under, for use in messages.
    """

    value: object
    origin: Origin
    template: str | None = None
    """The text as written, when it had variables. Messages quote this, never their values."""
    unset: tuple[Unset, ...] = ()
    from_files: tuple[str, ...] = ()

    @property
    def given(self) -> bool:
        return self.value is not None

    @property
    def key(self) -> str:
        return self.origin.text

    @property
    def text(self) -> str:
        if isinstance(self.value, dict | list):
            raise self.error(f"`{self.key}` takes a single value here, not {self.shape}")
        return "" if self.value is None else scalar_text(self.value)

    @property
    def written(self) -> str:
        return self.template or self.text

    @property
    def shape(self) -> str:
        if isinstance(self.value, dict):
            return "a mapping"
        return "a list" if isinstance(self.value, list) else "a single value"

    @property
    def mapping(self) -> Mapping[str, "Item"]:
        if isinstance(self.value, dict):
            return self.value
        if self.value is None:
            return {}
        raise self.error(f"`{self.key}` takes `key: value` lines, not {self.shape}")

    @property
    def sequence(self) -> Sequence["Item"]:
        if isinstance(self.value, list):
            return self.value
        if self.value is None:
            return ()
        raise self.error(f"`{self.key}` takes a list, not {self.shape}; start each entry with `- `")

    @property
    def one_or_more(self) -> Sequence["Item"]:
        return (self,) if isinstance(self.value, str) else self.sequence

    def at(self, *keys: str) -> "Item":
        """The value under the keys, or an item that is not `given`."""
        item = self
        for key in keys:
            item = item.mapping.get(key) or Item(None, item.origin.saying(key))
        return item

    def holding(self, value: object) -> "Item":
        return replace(self, value=value)

    def with_key(self, key: str, item: "Item") -> "Item":
        return self.holding({**self.mapping, key: item})

    def without(self, key: str) -> "Item":
        return self.holding({name: item for name, item in self.mapping.items() if name != key})

    def leaves(self) -> Iterator["Item"]:
        if isinstance(self.value, dict | list):
            for item in self.value.values() if isinstance(self.value, dict) else self.value:
                yield from item.leaves()
        else:
            yield self

    def plain(self, *, escaped: bool = False) -> object:
        """Dicts, lists and scalars. `escaped` doubles each `$`, for a tool that expands again."""
        if isinstance(self.value, dict):
            return {key: item.plain(escaped=escaped) for key, item in self.value.items()}
        if isinstance(self.value, list):
            return [item.plain(escaped=escaped) for item in self.value]
        if escaped and isinstance(self.value, str):
            return self.value.replace("$", "$$")
        return self.value

    def error(self, problem: str) -> InputError:
        return InputError(self.origin, problem)


class Layer(Struct, frozen=True):
    """One YAML document, and what its `!reset` and `!override` tags clear from those below it."""

    root: Item
    cleared: tuple[tuple[KeyPath, Origin], ...]


def build_layer(
    document: YamlMap, variables: Variables, allowance: SizeAllowance, under: KeyPath = ()
) -> Layer:
    allowance.spend(size_of(document, {}), document.origin())
    cleared: list[tuple[KeyPath, Origin]] = []

    # `path` is None where a tag has nothing below it to clear: in a list, or under another tag.
    def build(value: object, origin: Origin, path: KeyPath | None) -> Item:
        if isinstance(value, YamlMap):
            entries = {}
            for key, entry in value.items():
                tag, place = value.tags.get(key), value.origin(key, key)
                if tag and path is not None:
                    cleared.append(((*path, key), place))
                if tag != "!reset":
                    entries[key] = build(
                        entry, place, None if tag or path is None else (*path, key)
                    )
            return Item(entries, origin)
        if isinstance(value, YamlList):
            kept = (index for index in range(len(value)) if value.tags.get(index) != "!reset")
            return Item([build(value[i], value.origin(i, origin.text), None) for i in kept], origin)
        if isinstance(value, str) and "$" in value:
            expansion = expand(value, variables, origin)
            allowance.spend(size_of(expansion.text, {}) - 1, origin)
            return Item(expansion.text, origin, value, expansion.unset, expansion.from_files)
        return Item(value, origin)

    root = build(document, document.origin(None, under[-1] if under else "the file"), under)
    for key in reversed(under):
        root = Item({key: root}, root.origin)
    return Layer(root, tuple(cleared))


def assignments(item: Item) -> dict[str, Item]:
    """A mapping, or a list of `KEY=VALUE`, as a mapping. A later key wins."""
    if not isinstance(item.value, list):
        return dict(item.mapping)
    found = {}
    for entry in item.value:
        if isinstance(entry.value, dict):
            raise entry.error(
                f"an entry of `{item.key}` is read as a mapping; write `KEY=VALUE`, "
                "in quotes if it has `: ` in it"
            )
        key, equals, value = entry.text.partition("=")
        found[key] = entry.holding(value if equals else None)
    return found
