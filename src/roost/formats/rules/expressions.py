"""roost's own conditions on nodes: comparisons, `&&`, `||` and brackets."""

import re
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from roost.formats.rules.allowance import RuleAllowance
from roost.formats.rules.node_keys import impossible_value, is_network, node_key, unknown_key
from roost.model import (
    Compare,
    Exists,
    Glob,
    InNetwork,
    InputError,
    Not,
    Origin,
    Predicate,
    Regex,
    SameText,
    all_of,
    any_of,
    keys,
)

MAX_DEPTH = 32
KEY = re.compile(r"[\w./-]+")

_SPACE = re.compile(r"\s*")
_OPERATOR = re.compile(r"(?:[=!]=|[<>]=?)[=~]*|[=!~<>]+")
_QUOTED = re.compile(r"\"([^\"]*)\"|'([^']*)'")
_SLASHED = re.compile(r"/((?:\\.|[^\\/])*)/(?=\s*(?:$|&&|\|\||\)))", re.DOTALL)
_BARE = re.compile(r"(?:(?!&&|\|\|)[^)])*")
_RESERVED = re.compile(r"""[=<>!~&|("']""")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)")
_ORDERINGS: dict[str, Literal["<", "<=", ">", ">="]] = {"<": "<", "<=": "<=", ">": ">", ">=": ">="}
_MEANT = {"=": "==", "===": "==", "!==": "!=", "=!": "!=", "=>": ">=", "=<": "<=", "~==": "==~"}


class Expression(Struct, frozen=True):
    """A parsed condition on nodes.

    `doubts` say which parts of it match nothing, and `why` is set when that fails every node.
    """

    predicate: Predicate
    soft: bool = False
    doubts: tuple[str, ...] = ()
    why: str | None = None


def parse_expression(text: str, origin: Origin, allowance: RuleAllowance) -> Expression:
    return _Parser(text.strip(), origin, allowance).parse()


class _Parser:
    def __init__(self, text: str, origin: Origin, allowance: RuleAllowance) -> None:
        self.text = text
        self.origin = origin
        self.allowance = allowance
        self.position = 0
        self.comparisons = 0
        self.soft = False
        self.doubts: list[str] = []

    def parse(self) -> Expression:
        if not self.text:
            raise InputError(self.origin, "the rule is empty; write one like `node.role == worker`")
        predicate = self.alternatives(0)
        if self.take(")"):
            raise self.error("a `)` has no `(`")
        if self.rest:
            raise self.error(f"expected `&&` or `||` before `{self.rest}`")
        if self.soft and self.comparisons > 1:
            raise self.error(
                "`==~` and `!=~` work only on a lone comparison. To make all of it soft, write"
                " it with `==` and `!=` under x-roost, as `attract: RULE` with a `weight`"
            )
        hopeless = self.doubts and isinstance(predicate, SameText)
        return Expression(
            predicate, self.soft, tuple(self.doubts), self.doubts[0] if hopeless else None
        )

    def alternatives(self, depth: int) -> Predicate:
        parts = [self.conjunction(depth)]
        while self.take("||"):
            parts.append(self.conjunction(depth))
        return any_of(*parts)

    def conjunction(self, depth: int) -> Predicate:
        parts = [self.term(depth)]
        while self.take("&&"):
            parts.append(self.term(depth))
        return all_of(*parts)

    def term(self, depth: int) -> Predicate:
        if not self.take("("):
            return self.comparison()
        if depth == MAX_DEPTH:
            raise self.error(f"brackets nest more than {MAX_DEPTH} deep")
        inner = self.alternatives(depth + 1)
        if not self.take(")"):
            raise self.error("a `(` is never closed")
        return inner

    def comparison(self) -> Predicate:
        self.comparisons += 1
        written = self.key()
        operator = self.operator(written)
        key = node_key(written)
        if key is None:
            raise self.error(unknown_key(written))
        if operator in _ORDERINGS:
            bound = self.bare_value(operator)
            if not _NUMBER.fullmatch(bound):
                raise self.error(f"`{operator}` compares numbers, and `{bound}` is not one")
            return Compare(key, _ORDERINGS[operator], Decimal(bound))
        self.soft |= operator.endswith("~")
        test = self.test(key, operator)
        return Not(test) if operator.startswith("!") else test

    def key(self) -> str:
        if key := self.scan(KEY):
            if self.text.startswith(":", self.position) and key[0] in ("constraint", "affinity"):
                raise self.error("this is Classic Swarm's form, which belongs under `environment`")
            return key[0]
        if self.rest.startswith("!"):
            raise self.error("there is no `!`; write `!=`, or `avoid: RULE` under x-roost")
        where = f"before `{self.rest}`" if self.rest else "at the end"
        raise self.error(f"expected a key such as node.labels.disk {where}")

    def operator(self, key: str) -> str:
        match = self.scan(_OPERATOR)
        if match is None:
            if node_key(key) and not KEY.match(self.rest):
                raise self.error(
                    f"`{key}` is compared with nothing; `{key} == *` asks if it exists"
                )
            raise self.error(
                f"expected `==`, `!=`, `<`, `<=`, `>` or `>=` after `{key}`;"
                " each comparison has its own key, as in `KEY == a || KEY == b`"
            )
        operator = match[0]
        if operator in ("==", "!=", "==~", "!=~") or operator in _ORDERINGS:
            return operator
        if operator in ("=~", "!~", "~="):
            hard = "!=" if operator == "!~" else "=="
            raise self.error(
                f"`{operator}` is not an operator. Did you mean `{hard}~`, which makes the rule"
                f" soft, or `{hard} /regex/`?"
            )
        if operator in _MEANT:
            raise self.error(f"`{operator}` is not an operator. Did you mean `{_MEANT[operator]}`?")
        raise self.error(
            f"`{operator}` is not one of `==`, `!=`, `==~`, `!=~`, `<`, `<=`, `>` and `>=`"
        )

    def test(self, key: str, operator: str) -> Predicate:
        if quoted := self.scan(_QUOTED):
            return self.plain(key, quoted[1] or quoted[2] or "")
        if slashed := self.scan(_SLASHED):
            return self.regex(key, slashed[1])
        value = self.bare_value(operator)
        if value.startswith("/"):
            if len(value) > 1 and value.endswith("/"):
                return self.regex(key, value[1:-1])
            if value.endswith("/i") or any(mark in value for mark in "^$\\["):
                raise self.error(
                    "a regex ends at its `/` and takes no flags; `/(?i)…/` ignores case"
                )
        if value.strip("*") == "":
            return Exists(key)
        return Glob(key, value) if "*" in value else self.plain(key, value)

    def plain(self, key: str, value: str) -> Predicate:
        if key == keys.NODE_IP:
            if not is_network(value):
                raise self.error(f"`{value}` is not an address, or a network such as 10.0.0.0/24")
            return InNetwork(key, value)
        if doubt := impossible_value(key, value):
            self.doubts.append(doubt)
        return SameText(key, value)

    def regex(self, key: str, pattern: str) -> Predicate:
        if fault := self.allowance.fault_in_regex(pattern, self.origin):
            raise self.error(f"`/{pattern}/` is not a valid regex: {fault}")
        return Regex(key, pattern)

    def bare_value(self, operator: str) -> str:
        match = self.scan(_BARE)
        value = match[0].strip() if match else ""
        if not value:
            raise self.error(f"there is no value after `{operator}`")
        if value.startswith("~") and operator in ("==", "!="):
            raise self.error(f"`~` is apart from its operator. Did you mean `{operator}~`?")
        if reserved := _RESERVED.search(value):
            if joiner := re.search(r"\s(?:and|or)\s|[&|,]", value, re.IGNORECASE):
                word = joiner[0].strip()
                meant = "||" if word.lower() in ("or", "|") else "&&"
                raise self.error(f"`{word}` doesn't join comparisons. Did you mean `{meant}`?")
            raise self.error(
                f"the value `{value}` holds `{reserved[0]}`; join comparisons with `&&` or `||`,"
                " or put the whole value in quotes"
            )
        return value

    @property
    def rest(self) -> str:
        return self.text[self.position :].strip()

    def skip_space(self) -> None:
        if space := _SPACE.match(self.text, self.position):
            self.position = space.end()

    def take(self, mark: str) -> bool:
        self.skip_space()
        found = self.text.startswith(mark, self.position)
        if found:
            self.position += len(mark)
        return found

    def scan(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self.skip_space()
        match = pattern.match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def error(self, problem: str) -> InputError:
        shown = " ".join(self.text.split())
        shown = shown if len(shown) <= 100 else shown[:99] + "…"
        return InputError(self.origin, f"in `{shown}`, {problem}")
