"""Node selector terms and label selectors, as predicates with a few words that describe them.

With `strict`, whatever the API server would refuse is an error. Objects that it has already
accepted are read without, since older servers checked less.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import TypeAlias

from roost.formats.kubernetes.labels import check_key, check_labels, check_value, is_label_value
from roost.formats.kubernetes.objects import (
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
)
from roost.formats.kubernetes.places import Place
from roost.model import NEVER, Compare, Exists, Not, OneOf, Predicate, all_of, any_of, equals, keys

Worded: TypeAlias = tuple[Predicate, str]

_SET_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_NODE_OPERATORS = (*_SET_OPERATORS, "Gt", "Lt")


def read_node_selector(
    selector: NodeSelector, place: Place, *, strict: bool, fields: bool = True
) -> Worded:
    """Without `fields`, `matchFields` always pass, as they do in a volume's node affinity."""
    if strict and not selector.node_selector_terms:
        raise place.error("nodeSelectorTerms needs at least one term", "nodeSelectorTerms")
    terms = [
        read_node_term(term, place.at("nodeSelectorTerms", index), strict=strict, fields=fields)
        for index, term in enumerate(selector.node_selector_terms)
    ]
    return any_of(*[term for term, _ in terms]), " or ".join([text for _, text in terms])


def read_node_term(
    term: NodeSelectorTerm, place: Place, *, strict: bool, fields: bool = True
) -> Worded:
    if not term.match_expressions and not term.match_fields:
        return NEVER, "(empty term)"
    parts = []
    for index, requirement in enumerate(term.match_expressions):
        here = place.at("matchExpressions", index)
        test, text = _requirement(requirement, keys.NODE_LABEL, _NODE_OPERATORS, here, strict)
        # The scheduler can't parse a term with such a value, and lets it match nothing.
        parts.append((test if all(map(is_label_value, requirement.values)) else NEVER, text))
    for index, requirement in enumerate(term.match_fields if fields else ()):
        parts.append(_field_requirement(requirement, place.at("matchFields", index)))
    return _together(parts)


def read_label_selector(
    selector: LabelSelector, prefix: str, place: Place, *, strict: bool
) -> Worded:
    """`prefix` turns a label's key into an attribute's. An empty selector has no words."""
    if strict:
        check_labels(selector.match_labels, place, "matchLabels")
    parts: list[Worded] = [
        (equals(prefix + key, value), f"{key}={value}")
        for key, value in selector.match_labels.items()
    ]
    for index, requirement in enumerate(selector.match_expressions):
        here = place.at("matchExpressions", index)
        parts.append(_requirement(requirement, prefix, _SET_OPERATORS, here, strict))
    return _together(parts)


def _together(parts: Sequence[Worded]) -> Worded:
    if len(parts) == 1:
        return parts[0]
    return all_of(*[test for test, _ in parts]), ",".join([text for _, text in parts])


def _requirement(
    requirement: Requirement, prefix: str, operators: Sequence[str], place: Place, strict: bool
) -> Worded:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if operator not in operators:
        raise place.not_one_of("operator", operator, operators)
    if strict:
        check_key(key, place, "key")
        for index, value in enumerate(values):
            check_value(value, place, "values", index)
    if operator in ("In", "NotIn"):
        if not values:
            raise place.error(f"{operator} needs at least one value", "operator")
        return _membership(prefix + key, requirement)
    if operator in ("Exists", "DoesNotExist"):
        if values:
            raise place.error(f"{operator} takes no values", "values")
        exists = Exists(prefix + key)
        return (exists, key) if operator == "Exists" else (Not(exists), f"!{key}")
    if len(values) != 1:
        raise place.error(f"{operator} needs exactly one value", "operator")
    bound = values[0]
    text = f"{key}{'>' if operator == 'Gt' else '<'}{bound}"
    if not (bound.isascii() and bound.isdigit() and Decimal(bound) < 2**63):
        return NEVER, text
    return Compare(prefix + key, ">" if operator == "Gt" else "<", Decimal(bound), True), text


def _field_requirement(requirement: Requirement, place: Place) -> Worded:
    if requirement.key != "metadata.name":
        raise place.error("matchFields can test only metadata.name; labels go in matchExpressions")
    if requirement.operator not in ("In", "NotIn"):
        raise place.not_one_of("operator", requirement.operator, ("In", "NotIn"))
    if len(requirement.values) != 1:
        raise place.error("matchFields needs exactly one value; use a term for each", "values")
    return _membership(keys.NODE_NAME, requirement)


def _membership(attribute: str, requirement: Requirement) -> Worded:
    key, values = requirement.key, requirement.values
    test = OneOf(attribute, frozenset(values))
    if requirement.operator == "In":
        return test, f"{key}={values[0]}" if len(values) == 1 else f"{key} in ({','.join(values)})"
    text = f"{key}!={values[0]}" if len(values) == 1 else f"{key} notin ({','.join(values)})"
    return Not(test), text
