"""Finds the handler of a request."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.http.messages import HttpRequest, Reply

_Context = TypeVar("_Context")
BEFORE_ALL = "*"
"""As a route's methods: its handler sees every request first, and may refuse or amend it."""
_PARAMETER = re.compile(r"\{(\w+)(:path)?\}")


@dataclass(frozen=True)
class Route(Generic[_Context]):
    """`methods` is like `GET` or `GET HEAD`. `{name}` is one part of a path, `{name:path}` many."""

    methods: str
    pattern: str
    handler: Callable[[_Context, HttpRequest], Awaitable[Reply | None]]


class Router(Generic[_Context]):
    """The first route that fits is taken."""

    def __init__(self, context: _Context, routes: Iterable[Route[_Context]]) -> None:
        self._context = context
        self._routes: dict[str, list[tuple[re.Pattern[str], Route[_Context]]]] = {}
        for route in routes:
            regex = _PARAMETER.sub(
                lambda m: f"(?P<{m[1]}>{'.+' if m[2] else '[^/]+'})", route.pattern
            )
            for method in route.methods.split():
                self._routes.setdefault(method, []).append((re.compile(regex), route))

    async def __call__(self, request: HttpRequest) -> Reply | None:
        # An engine would tidy such a path up, and so be asked something else than was routed.
        if {".", ".."}.intersection(request.path.split("/")):
            raise ApiError(400, "a path may not have `.` or `..` as a part")
        for _, route in self._routes.get(BEFORE_ALL, ()):
            await route.handler(self._context, request)
        for regex, route in self._routes.get(request.method, ()):
            if found := regex.fullmatch(request.path):
                request.params = found.groupdict()
                return await route.handler(self._context, request)
        raise ApiError(
            501,
            f"roost's gateway doesn't offer {request.method} {request.path}; "
            "ask an engine directly",
        )
