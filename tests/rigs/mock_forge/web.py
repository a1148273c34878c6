"""Requests, answers, routes and pages, as both APIs have them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import unquote, urlencode

from .model import Forge, Repository, Token

Json = dict[str, Any]
T = TypeVar("T")


@dataclass
class Request:
    forge: Forge
    method: str
    path: str
    query: dict[str, str]
    body: Json
    bearer: str

    @property
    def token(self) -> Token:
        return self.forge.tokens[self.bearer]

    def moved_to(self, path: str) -> str:
        return f"{self.forge.url}{path}" + (f"?{urlencode(self.query)}" if self.query else "")


@dataclass
class Answer:
    # Bytes are sent as they are, and anything else as JSON.
    body: Any
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


class Refusal(Exception):
    def __init__(self, status: int, message: object, **more: object) -> None:
        self.answer = Answer({"message": message, **more}, status)


Handler = Callable[..., Answer]


class Routes:
    """The routes below one repository. A handler gets each group of its pattern, decoded."""

    def __init__(self) -> None:
        self._routes: list[tuple[str, re.Pattern[str], Handler]] = []

    def on(self, method: str, pattern: str) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self._routes.append((method, re.compile(pattern), handler))
            return handler

        return add

    def answer(self, request: Request, repository: Repository, route: str) -> Answer:
        for method, pattern, handler in self._routes:
            if method == request.method and (match := pattern.fullmatch(route)):
                return handler(request, repository, *map(unquote, match.groups()))
        raise Refusal(404, "Not Found")


def found(item: T | None, message: str = "Not Found") -> T:
    if item is None:
        raise Refusal(404, message)
    return item


def page(request: Request, items: list[Any], inside: str | None = None) -> Answer:
    """One page of `items`. With `inside`, it is that field of an object."""
    size = min(int(request.query.get("per_page", 20)), 100)
    number = int(request.query.get("page", 1))
    part = items[(number - 1) * size : number * size]
    answer = Answer({"total_count": len(items), inside: part} if inside else part)
    if number * size < len(items):
        query = urlencode(request.query | {"page": str(number + 1)})
        answer.headers["Link"] = f'<{request.forge.url}{request.path}?{query}>; rel="next"'
    return answer
