"""The label that holds a list of rules as text, and the one by which a rule picks a service."""

from collections.abc import Sequence
from functools import lru_cache

from roost.formats.rules.allowance import MAX_CHARACTERS
from roost.formats.yaml_builder import parse_yaml
from roost.formats.yaml_tree import Dialect
from roost.model import InputError, Origin, Predicate, equals, keys

RULES_LABEL = "roost.rules"

_LONGEST_CACHED = 2000


def entries_in(text: str, origin: Origin) -> Sequence[object]:
    if len(text) > MAX_CHARACTERS:
        problem = f"the label {RULES_LABEL} may have at most {MAX_CHARACTERS:,} characters"
        raise InputError(origin.saying(RULES_LABEL), problem)
    # A live loop reads the same labels on every pass.
    parse = _parse_cached if len(text) <= _LONGEST_CACHED else parse_yaml
    try:
        documents = parse(text, RULES_LABEL, Dialect.COMPOSE)
    except InputError as error:
        raise InputError(
            origin.saying(one_line(f"{RULES_LABEL}={text}")),
            f"the label {RULES_LABEL} must hold a list of rules as YAML or JSON: {error.problem}",
        ) from None
    return [entry for each in documents for entry in (each if isinstance(each, list) else [each])]


def as_written(name: str, text: str) -> str:
    return f"{name}={text}" if text else name


def one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.strip().splitlines())


_parse_cached = lru_cache(maxsize=4096)(parse_yaml)


def workload_key(stack: str, service: str) -> str:
    """A service's value of `keys.WORKLOAD`. A service in no stack has the stack ""."""
    return f"{stack}/{service}" if stack else service


def service_selector(stack: str, service: str) -> Predicate:
    return equals(keys.WORKLOAD, workload_key(stack, service))
