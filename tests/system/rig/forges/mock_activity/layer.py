"""Routes that are tried before others."""

from mock_forge.model import Repository
from mock_forge.web import Answer, Request, Routes


class Pass(Exception):
    """The routes below are to answer."""


class Layer(Routes):
    def __init__(self, below: Routes) -> None:
        super().__init__()
        self.below = below

    def answer(self, request: Request, repository: Repository, route: str) -> Answer:
        try:
            if any(m == request.method and it.fullmatch(route) for m, it, _ in self._routes):
                return super().answer(request, repository, route)
        except Pass:
            pass
        return self.below.answer(request, repository, route)
