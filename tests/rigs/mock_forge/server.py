"""The HTTP server: outages, rate limits and ETags. It leaves the routes to git and each API."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

from . import git_http, github, gitlab
from .control import Control
from .model import Forge
from .web import Answer, Refusal, Request

LIMIT = 5000


class Server(ThreadingHTTPServer):
    # A coordinator that starts may open a connection for each pull request at once.
    request_queue_size = 1024

    def __init__(self, forge: Forge) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.forge = forge
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        forge = self.server.forge
        path, _, query = self.path.partition("?")
        sent = self.read_body()
        if path.startswith("/-/"):
            with forge.lock:
                result = getattr(Control(forge), path.removeprefix("/-/"))(**json.loads(sent))
            answer = Answer(result)
        elif self.take_failure():
            answer = Answer(b"<h1>Service Unavailable</h1>", 503)
        elif self.server.url == forge.storage_url:
            answer = self.stored_log(path)
        elif path.startswith("/api/"):
            with forge.lock:
                answer = self.api(path, query, sent)
        elif match := git_http.PATH.fullmatch(path):
            answer = git_http.answer(
                forge, self.command, match[1], match[2], query, self.headers, sent
            )
        else:
            answer = Answer(b"Not Found", 404)

        body = encoded(answer)
        self.send_response(answer.status)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_PATCH = do_POST = do_PUT = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass

    def read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def take_failure(self) -> bool:
        forge = self.server.forge
        with forge.lock:
            is_failing = forge.failures_left > 0
            forge.failures_left -= is_failing
            return is_failing

    def stored_log(self, path: str) -> Answer:
        if "Authorization" in self.headers:
            return Answer(b"The forge's token was sent to its storage", 400)
        _, repository, job = path.split("/")
        with self.server.forge.lock:
            log = self.server.forge.repositories[repository].log_of(int(job))
        return Answer((log or "").encode())

    def api(self, path: str, query: str, sent: bytes) -> Answer:
        forge = self.server.forge
        api = github if forge.kind == "github" else gitlab
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        fields = json.loads(sent or "{}")
        request = Request(forge, self.command, path, dict(parse_qsl(query)), fields, bearer)

        is_limited = time.time() < forge.limit_ends
        try:
            if is_limited and forge.remaining == 0:
                raise api.out_of_budget()
            answer: Answer = api.answer(request)
        except Refusal as refusal:
            answer = refusal.answer
        if self.command == "GET" and answer.status == 200:
            answer.body = encoded(answer)
            answer.headers["ETag"] = f'W/"{hashlib.sha1(answer.body).hexdigest()}"'
            if self.headers.get("If-None-Match") == answer.headers["ETag"]:
                answer = Answer(b"", 304, {"ETag": answer.headers["ETag"]})

        forge.requests += 1
        if answer.status != 304:
            forge.counted += 1
            forge.remaining = max(forge.remaining - 1, 0)
        answer.headers |= {
            f"{api.LIMIT_HEADER}-Limit": str(LIMIT),
            f"{api.LIMIT_HEADER}-Remaining": str(forge.remaining if is_limited else LIMIT),
            f"{api.LIMIT_HEADER}-Reset": str(
                forge.limit_ends if is_limited else int(time.time()) + 3600
            ),
        }
        return answer


def encoded(answer: Answer) -> bytes:
    if isinstance(answer.body, bytes):
        return answer.body
    answer.headers["Content-Type"] = "application/json"
    return json.dumps(answer.body, separators=(",", ":")).encode()


def serve(kind: str, folder: Path) -> None:
    forge = Forge(kind, folder)
    main, storage = Server(forge), Server(forge)
    forge.url, forge.storage_url = main.url, storage.url
    threading.Thread(target=storage.serve_forever, daemon=True).start()
    print(forge.url, flush=True)
    main.serve_forever()
