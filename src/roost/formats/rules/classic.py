"""Classic Swarm's constraints, affinities and whitelists, whose syntax Triton shares."""

import re

from msgspec import Struct

from roost.formats.rules.allowance import RuleAllowance
from roost.formats.rules.node_keys import label_key, node_key
from roost.formats.rules.swarm import KEY, VALUE, cut_at_operator
from roost.model import (
    NEVER,
    Apart,
    Exists,
    InputError,
    Near,
    Not,
    On,
    OneOf,
    Origin,
    Predicate,
    Regex,
    Rule,
    all_of,
    any_of,
    equals,
    keys,
)
from roost.model.patterns import compile_regex

KINDS_BY_LABEL = {
    "com.docker.swarm.constraints": "constraint",
    "com.docker.swarm.affinities": "affinity",
    "com.docker.swarm.whitelists": "whitelist",
    "com.docker.swarm.reschedule-policies": "reschedule",
}
LABELS_BY_KIND = {kind: label for label, kind in KINDS_BY_LABEL.items()}

_VALUE = re.compile(r"[=!/]?~?" + VALUE.pattern)
_PATTERN_MARK = re.compile(r"[.*()?+\[\]\\^$|]")
_NODE_NAMES = (keys.NODE_NAME, keys.NODE_HOSTNAME, keys.NODE_ID)


class _Value(Struct, frozen=True):
    """What a comparison looks for. `pattern` is set unless the text can match only itself."""

    text: str
    pattern: str | None = None
    error: str | None = None

    def at(self, key: str) -> Predicate:
        if self.error is not None:
            return NEVER
        return equals(key, self.text) if self.pattern is None else Regex(key, self.pattern)

    @property
    def matches_missing(self) -> bool:
        """Classic reads a missing label as the empty string."""
        return self.pattern is not None and compile_regex(self.pattern)("")


def parse_classic(
    kind: str, text: str, origin: Origin, allowance: RuleAllowance | None = None
) -> tuple[Rule, list[str]]:
    """The rule for a `constraint`, `affinity` or `whitelist`, and any doubts about it."""
    key, wanted, weight, written = _split(text, origin)
    if kind == "whitelist":
        names = frozenset(written.split("|"))
        listed = any_of(OneOf(keys.NODE_NAME, names), OneOf(keys.NODE_HOSTNAME, names))
        doubts = [] if wanted else ["a whitelist allows the nodes that it lists, even with `!=`"]
        return On(listed, weight, origin), doubts

    value = _value_of(written, origin, allowance or RuleAllowance())
    hopeless = _why_nothing_matches(kind, key, value)
    doubts = [hopeless] if hopeless else []
    if written == "*" and key not in ("node", "container", "instance", "image"):
        doubts.append(
            f"in Classic's grammar `*` also matches where the label `{key}` is missing."
            " To ask whether it exists, write `/.+/`"
        )
    if kind == "constraint" or key == "image":
        test = _node_test(key, value) if kind == "constraint" else value.at(keys.NODE_IMAGES)
        return On(
            test if wanted else Not(test), weight, origin, hopeless if wanted else None
        ), doubts
    selector = _container_test(key, value)
    if wanted:
        return Near(selector, weight=weight, origin=origin, may_start=weight is not None), doubts
    return Apart(selector, weight=weight, origin=origin), doubts


def _split(text: str, origin: Origin) -> tuple[str, bool, int | None, str]:
    """The key, whether the operator is `==`, the weight and the value."""
    key, operator, value = cut_at_operator(text)
    if not operator:
        key, equals_sign, value = text.partition("=")
        hint = f". Did you mean `{key}=={value}`?" if equals_sign and value else ""
        raise InputError(origin, f"`{text}` needs one of `==`, `!=`, `==~` and `!=~`{hint}")
    if key != key.strip():
        meant = key.strip() + operator + re.sub(r"^\s*(~?)\s*", r"\1", value)
        raise InputError(
            origin, f"Classic's grammar has no spaces around the key. Did you mean `{meant}`?"
        )
    if not KEY.fullmatch(key):
        raise InputError(
            origin,
            f"in `{text}`, the key must be two or more letters, digits, `-`, `_` or `.`;"
            " x-roost and the label roost.rules can name any label",
        )
    if not _VALUE.fullmatch(value) or value.removeprefix("~") == "/":
        problem = f"`{value}` is not a value in Classic's grammar" if value else "there is no value"
        raise InputError(origin, f"in `{text}`, {problem}")
    return key, operator == "==", 1 if value.startswith("~") else None, value.removeprefix("~")


def _value_of(text: str, origin: Origin, allowance: RuleAllowance) -> _Value:
    if text[0] == text[-1] == "/":
        pattern = text[1:-1]
    elif _PATTERN_MARK.search(text):
        pattern = f"^{text.replace('*', '.*')}$"  # Classic escapes nothing.
    else:
        return _Value(text)
    error = allowance.fault_in_regex(pattern, origin)
    return _Value(text, pattern) if error is None else _Value(text, error=error)


def _why_nothing_matches(kind: str, key: str, value: _Value) -> str | None:
    if value.error is not None:
        return f"`{value.text}` is not a valid regex ({value.error}), so it matches nothing"
    if value.text[0] in " \t=!":
        return (
            f"the value starts with `{value.text[0]}`, which Classic's grammar keeps, so it"
            f" matches nothing. Did you mean `{value.text.lstrip(' =!~')}`?"
        )
    if kind == "constraint" and (swarm_key := node_key(key)):
        if label_key(key):
            hint = f"Did you mean `{key.split('.', 2)[2]}`?"
        elif swarm_key in _NODE_NAMES:
            hint = "Did you mean `node`?"
        else:
            hint = "Write this rule under `constraints` or x-roost"
        return f"Classic's grammar takes `{key}` for a label's name, so it matches nothing. {hint}"
    return None


def _node_test(key: str, value: _Value) -> Predicate:
    if key == "node":
        return any_of(*map(value.at, _NODE_NAMES))
    if key == "ostype":
        return value.at(keys.NODE_OS)
    on_engine, on_node = keys.ENGINE_LABEL + key, keys.NODE_LABEL + key
    fallback = value.at(on_node)
    if value.matches_missing:
        fallback = any_of(fallback, Not(Exists(on_node)))
    return any_of(value.at(on_engine), all_of(Not(Exists(on_engine)), fallback))


def _container_test(key: str, value: _Value) -> Predicate:
    if key == "container":
        return value.at(keys.CONTAINERS)
    label = keys.LABEL + key
    if key == "instance":  # Triton's other word for `container`, and a label to Classic.
        return any_of(value.at(keys.CONTAINERS), value.at(label))
    if value.matches_missing:
        # A stopping task has no attributes at all, and no rule should see it.
        return any_of(value.at(label), all_of(Exists(keys.WORKLOAD), Not(Exists(label))))
    return value.at(label)
