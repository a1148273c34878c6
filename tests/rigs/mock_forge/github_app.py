"""The routes of a GitHub App itself. They take a JWT that its key has signed."""

import base64
import hashlib
import json
import time

from .ids import new_id
from .model import App, Token
from .web import Answer, Refusal, Request

INSTALLATION = 77
PUBLIC_EXPONENT = 65537
# How PKCS #1 names SHA-256 before a digest.
SHA256_PREFIX = bytes.fromhex("3031300d060960864801650304020105000420")


def identity(request: Request) -> Answer:
    return Answer({"id": int(signer(request).id), "slug": "app"})


def installation(request: Request, path: str) -> Answer:
    app = signer(request)
    if path not in request.forge.repositories or not path.startswith("team/"):
        raise Refusal(404, "Not Found")
    return Answer({"id": INSTALLATION, "app_id": int(app.id), "permissions": app.permissions})


def make_token(request: Request) -> Answer:
    app = signer(request)
    app.tokens_made += 1
    text = f"ghs_dummy{new_id()}"
    request.forge.tokens[text] = Token("app[bot]", app.permissions.get("contents") == "write")
    expires = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + app.token_seconds))
    return Answer({"token": text, "expires_at": expires, "permissions": app.permissions}, 201)


def signer(request: Request) -> App:
    app, parts = request.forge.app, request.bearer.split(".")
    if app is None or len(parts) != 3:
        raise Refusal(401, "A JSON web token could not be decoded")
    header, claims, signature = (base64.urlsafe_b64decode(part + "==") for part in parts)

    length = (app.modulus.bit_length() + 7) // 8
    digest = SHA256_PREFIX + hashlib.sha256(".".join(parts[:2]).encode()).digest()
    expected = b"\0\1" + b"\xff" * (length - len(digest) - 3) + b"\0" + digest
    signed = pow(int.from_bytes(signature), PUBLIC_EXPONENT, app.modulus).to_bytes(length)
    if signed != expected or json.loads(header)["alg"] != "RS256":
        raise Refusal(401, "A JSON web token could not be decoded")

    said, now = json.loads(claims), time.time()
    if str(said["iss"]) != app.id or not said["iat"] <= now < said["exp"] <= now + 600:
        raise Refusal(401, "The token's claims are not valid")
    return app
