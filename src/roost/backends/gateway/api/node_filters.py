"""The `filters` of lists, events and prunes of containers, with the label that shows the node."""

from typing import TypeAlias

import msgspec

from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.http.messages import HttpRequest
from roost.clients.http.errors import UNREADABLE

NODE_LABEL = "roost.node"

Filters: TypeAlias = dict[str, list[str]]


def filters_of(request: HttpRequest) -> Filters:
    """Clients send each filter's values either as a list or as the keys of an object."""
    try:
        given = msgspec.json.decode(
            request.query.get("filters") or "{}",
            type=dict[str, list[str] | dict[str, bool] | None] | None,
        )
    except UNREADABLE as error:
        raise ApiError(400, f"invalid filter: {error}") from None
    return {name: list(values) for name, values in (given or {}).items() if values}


def for_engine(filters: Filters, engine: str) -> Filters | None:
    """What to ask an engine, which knows nothing of the node's label. None if nothing can pass."""

    def left_of(name: str) -> list[str] | None:
        terms = filters.get(name, [])
        about_node = {term for term in terms if term.partition("=")[0] == NODE_LABEL}
        if about_node - {NODE_LABEL, f"{NODE_LABEL}={engine}"}:
            return None
        return [term for term in terms if term not in about_node]

    wanted, spared = left_of("label"), left_of("label!")
    if wanted is None or (spared == [] and "label!" in filters):
        return None
    left = {**filters, "label": wanted, "label!": spared}
    return {name: values for name, values in left.items() if values}


def query_with(request: HttpRequest, filters: Filters) -> dict[str, str]:
    query = {name: value for name, value in request.query.items() if name != "filters"}
    if filters:
        query["filters"] = msgspec.json.encode(filters).decode()
    return query
