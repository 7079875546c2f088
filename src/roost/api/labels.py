"""Tests of labels, the same for nodes, pods and namespaces."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from roost.api import checks

Operator: TypeAlias = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]

# No label can be called this, so it stands for a node's name.
NAME = "<name>"
_LARGEST_BOUND = 2**63 - 2


@dataclass(frozen=True)
class Condition:
    """One test of one label, made by `Label`."""

    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        takes_values = self.operator not in ("Exists", "DoesNotExist")
        if self.operator not in get_args(Operator) or bool(self.values) != takes_values:
            raise ValueError('Make a test with Label, as in Label("disk").is_("ssd").')
        if self.key != NAME:
            checks.label_key(self.key)
            for value in self.values:
                checks.label_value(value)

    def __str__(self) -> str:
        key, values = "name" if self.key == NAME else self.key, self.values
        if self.operator in ("Exists", "DoesNotExist"):
            return key if self.operator == "Exists" else f"!{key}"
        if len(values) > 1:
            return f"{key} {self.operator.lower()} ({','.join(values)})"
        sign = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[self.operator]
        return f"{key}{sign}{values[0]}"


@dataclass(frozen=True)
class Match(Condition):
    """A test that can pick pods and namespaces as well as nodes."""


@dataclass(frozen=True)
class Comparison(Condition):
    """A test of a whole number, which only nodes' labels allow."""


@dataclass(frozen=True)
class Label:
    """Makes tests of one label, as in `Label("disk").is_in(["ssd", "nvme"])`."""

    key: str

    def __post_init__(self) -> None:
        checks.label_key(self.key)

    def is_(self, value: str) -> Match:
        return self.is_in([value])

    def is_not(self, value: str) -> Match:
        """Also holds where the label is missing."""
        return self.not_in([value])

    def is_in(self, values: "list[str] | tuple[str, ...] | set[str] | frozenset[str]") -> Match:
        return Match(self.key, "In", _values(values))

    def not_in(self, values: "list[str] | tuple[str, ...] | set[str] | frozenset[str]") -> Match:
        """Also holds where the label is missing."""
        return Match(self.key, "NotIn", _values(values))

    def exists(self) -> Match:
        return Match(self.key, "Exists")

    def is_missing(self) -> Match:
        return Match(self.key, "DoesNotExist")

    def greater_than(self, bound: int) -> Comparison:
        return Comparison(self.key, "Gt", (str(checks.whole(bound, "bound", 0, _LARGEST_BOUND)),))

    def less_than(self, bound: int) -> Comparison:
        # A label's value can't be negative, so nothing is less than 0.
        return Comparison(self.key, "Lt", (str(checks.whole(bound, "bound", 1, _LARGEST_BOUND)),))


def opposites(condition: Condition) -> tuple[Condition, ...]:
    """Tests of which exactly one holds where this one fails.

    A label that is not a number fails a comparison and its opposites too. No test picks those.
    """
    key, operator, values = condition.key, condition.operator, condition.values
    if operator == "Gt":
        return Match(key, "DoesNotExist"), Comparison(key, "Lt", (str(int(values[0]) + 1),))
    if operator == "Lt":
        return Match(key, "DoesNotExist"), Comparison(key, "Gt", (str(int(values[0]) - 1),))
    pairs: dict[Operator, Operator] = {"In": "NotIn", "Exists": "DoesNotExist"}
    pairs |= {opposite: plain for plain, opposite in pairs.items()}
    return (Match(key, pairs[operator], values),)


def passes(labels: Mapping[str, str], test: Condition) -> bool:
    """For the tests that can pick pods."""
    is_found = labels.get(test.key) in test.values if test.values else test.key in labels
    return is_found == (test.operator in ("In", "Exists"))


def conditions_in(
    tests: Iterable[object], what: str, kind: type[Condition]
) -> tuple[Condition, ...]:
    """A mapping stands for one equality for each of its entries."""
    found: list[Condition] = []
    for test in tests:
        if isinstance(test, Mapping):
            found += (Label(key).is_(value) for key, value in test.items())
        elif isinstance(test, kind):
            found.append(test)
        else:
            hint = "Only nodes' labels can be compared." if isinstance(test, Comparison) else ""
            wanted = 'a mapping, or a test such as Label("disk").exists()'
            raise checks.wrong_type(test, f"Each argument of {what}", wanted, hint)
    if not found:
        raise ValueError(f"{what} needs at least one label or test.")
    return tuple(dict.fromkeys(found))


def _values(values: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(checks.label_value, checks.several(values, "values"))))
