"""Reads the values that bear on placement, and accounts for the variables in them.

Only a value that is read through `Values` can be refused for an unset variable.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from roost.formats.compose.tree import Item
from roost.formats.suggest import did_you_mean
from roost.formats.units import parse_bytes, parse_cpus
from roost.model import InputError, Origin, RuleReason
from roost.model.wording import some_of

_WHOLE = re.compile(r"\+?([0-9]{1,30})(?:\.0*)?")


class Values:
    """`wanted` are unset variables to name in any refusal, so that all can be set at once."""

    def __init__(self, warnings: list[RuleReason], wanted: Sequence[str] = ()) -> None:
        self._wanted = wanted
        self.warnings = warnings
        self.from_files: dict[str, None] = {}
        self._reported: set[str] = set()

    def warn(self, origin: Origin, why: str, code: str | None = None) -> None:
        self.warnings.append(RuleReason(origin, why, code=code))

    @contextmanager
    def using(self, item: Item) -> Iterator[None]:
        """Within this, an error is put down to the item's unset variables, if it has any."""
        leaves = list(item.leaves())
        lacking = [leaf for leaf in leaves if leaf.unset]
        for leaf in lacking:
            for unset in leaf.unset:
                if unset.demand is not None:
                    said = f" ({unset.demand})" if unset.demand else ""
                    raise leaf.error(
                        f"`{leaf.key}` needs the variable {unset.name}, which has no value{said}. "
                        f"Set it in the environment or in .env{self._also_unset(leaf)}"
                    )
        try:
            yield
        except InputError:
            if not lacking:
                raise
            leaf = lacking[0]
            raise leaf.error(
                f"{_not_set(_unset_names(leaf))}, which leaves `{leaf.template}` under "
                f"`{leaf.key}` invalid. Give a value in the environment or in .env, or a default "
                f"as in `${{{leaf.unset[0].name}:-…}}`{self._also_unset(leaf)}"
            ) from None
        for leaf in leaves:
            self.from_files.update(dict.fromkeys(leaf.from_files))
        for leaf in lacking:
            self._reported.update(_unset_names(leaf))
            why = f"{_not_set(_unset_names(leaf))}; Compose reads that as empty, and so does roost"
            self.warn(leaf.origin.saying(leaf.written), why)

    def _also_unset(self, item: Item) -> str:
        others = [name for name in self._wanted if name not in _unset_names(item)]
        return f". Also not set: {some_of(others, 8)}" if others else ""

    def text(self, item: Item) -> str:
        with self.using(item):
            return item.text

    def choice(self, item: Item, choices: Sequence[str]) -> str | None:
        """One of the choices, or None if the value is absent or empty."""
        with self.using(item):
            if item.text and item.text not in choices:
                raise item.error(
                    f"`{item.key}` is one of {', '.join(choices)}, not `{item.written}`."
                    f"{did_you_mean(item.text, choices)}"
                )
            return item.text or None

    def count(self, item: Item, most: int) -> int:
        with self.using(item):
            whole = _WHOLE.fullmatch(item.text)
            if whole is None or int(whole[1]) > most:
                raise item.error(
                    f"`{item.key}` takes a whole number from 0 to {most:,}, not `{item.written}`"
                )
            return int(whole[1])

    def memory(self, item: Item) -> int:
        amount = self._amount(item, parse_bytes, "an amount of memory, such as 512m")
        if 0 < amount < 2**20 and item.text[-1].isdigit():
            self.warn(quoting(item), "with no unit it counts bytes; add `m` or `g`")
        return amount

    def cpus(self, item: Item) -> int:
        return self._amount(item, parse_cpus, "a number of CPUs, such as 0.5")

    def _amount(self, item: Item, parse: Callable[[object, Origin], int], wanted: str) -> int:
        if not item.given:
            return 0
        with self.using(item):
            try:
                return parse(item.plain(), item.origin)
            except InputError:
                if item.template is None:
                    raise
                raise item.error(f"`{item.key}: {item.template}` does not give {wanted}") from None

    def warn_of_other_variables(self, root: Item) -> None:
        """One warning for all the unset variables that no value read so far had."""
        first: dict[str, Origin] = {}
        for leaf in root.leaves():
            for name in _unset_names(leaf):
                if name not in self._reported:
                    first.setdefault(name, leaf.origin.saying(f"${{{name}}}"))
        if first:
            subject = "it" if len(first) == 1 else "them"
            why = f"{_not_set(list(first))}, but no rule or booking uses {subject}"
            self.warn(next(iter(first.values())), why)


def quoting(item: Item, key: str | None = None) -> Origin:
    """The item's place, with the words `key: value`."""
    return item.origin.saying(f"{key or item.key}: {item.written}")


def _unset_names(item: Item) -> list[str]:
    return list(dict.fromkeys(unset.name for unset in item.unset))


def _not_set(names: Sequence[str]) -> str:
    if len(names) == 1:
        return f"the variable {names[0]} is not set"
    return f"the variables {some_of(names)} are not set"
