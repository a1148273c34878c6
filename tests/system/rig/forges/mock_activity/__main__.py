"""Runs tests/rigs/mock-forge, with the same arguments, and this package's routes and actions."""

import sys
from pathlib import Path

from mock_forge import github, gitlab, model, server
from mock_forge.web import Answer

from . import on_github, on_gitlab, past
from .people import People


class Handler(server.Handler):
    do_PATCH = server.Handler.do_GET

    def git(self, path: str, service: str, query: str, sent: bytes) -> Answer:
        forge = self.server.forge
        with forge.lock:
            if repository := forge.repositories.get(path):
                write_head_refs(repository, "pull" if forge.kind == "github" else "merge-requests")
        return super().git(path, service, query, sent)


def write_head_refs(repository: model.Repository, prefix: str) -> None:
    for pull in repository.pulls.values():
        ref = repository.folder / f"refs/{prefix}/{pull.number}/head"
        if not ref.exists() or ref.read_text().strip() != pull.head:
            ref.parent.mkdir(parents=True, exist_ok=True)
            # git may be reading the refs for another request, and skips a name with this ending.
            ref.with_suffix(".lock").write_text(f"{pull.head}\n")
            ref.with_suffix(".lock").replace(ref)


vars(model).update(_ids=past.timed_ids())
vars(github).update(answer=on_github.answer, routes=on_github.routes)
vars(gitlab).update(routes=on_gitlab.routes)
vars(server).update(Control=People, Handler=Handler)
server.serve(sys.argv[1], Path(sys.argv[2]).resolve())
