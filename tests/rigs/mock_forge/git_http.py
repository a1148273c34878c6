"""Git over HTTP: checks the token, and leaves the rest to `git http-backend`."""

import base64
import os
import re
import subprocess
from email.message import Message

from .model import Forge
from .web import Answer

PATH = re.compile(r"/(.+?)(?:\.git)?/(info/refs|git-upload-pack|git-receive-pack)")


def answer(
    forge: Forge, method: str, path: str, service: str, query: str, headers: Message, sent: bytes
) -> Answer:
    with forge.lock:
        if repository := forge.repositories.get(path):
            repository.write_head_refs()
    login = base64.b64decode(headers.get("Authorization", "").removeprefix("Basic "))
    token = forge.tokens.get(login.decode().partition(":")[2])
    if token is None:
        return Answer(b"", 401, {"WWW-Authenticate": 'Basic realm="forge"'})
    if repository is None:
        return Answer(b"Repository not found.", 404)
    is_push = "git-receive-pack" in service + query
    if is_push and (repository.settings.archived or not token.may_push):
        said = b"Write access to repository not granted."
        return Answer(said, 403, {"Content-Type": "text/plain"})

    variables = {
        "GIT_PROJECT_ROOT": str(forge.folder),
        "GIT_HTTP_EXPORT_ALL": "1",
        "PATH_INFO": f"/{repository.folder.name}/{service}",
        "QUERY_STRING": query,
        "REQUEST_METHOD": method,
        "REMOTE_USER": token.user,
        "CONTENT_TYPE": headers.get("Content-Type", ""),
        "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
        "GIT_PROTOCOL": headers.get("Git-Protocol", ""),
    }
    output = subprocess.run(
        ["git", "http-backend"], input=sent, env=os.environ | variables, stdout=subprocess.PIPE
    ).stdout
    if service == "git-receive-pack":
        with forge.lock:
            repository.refresh()
            repository.merge_what_is_due()
    head, _, body = output.partition(b"\r\n\r\n")
    fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
    return Answer(body, int(fields.pop("Status", "200").split()[0]), fields)
