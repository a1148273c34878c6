"""GitHub's routes for triggers."""

import time
from urllib.parse import unquote

from mock_forge import github, github_app
from mock_forge import github_replies as replies
from mock_forge.github import answer as answer_below
from mock_forge.model import Comment, Issue, Pull, Repository, Review, Thread
from mock_forge.web import Answer, Json, Refusal, Request, found, page

from . import diffs, past
from .layer import Layer, Pass

MAX_BODY = 65536

routes = Layer(github.routes)


def answer(request: Request) -> Answer:
    route = request.path.removeprefix("/api/v3")
    if route == "/app":
        return Answer({"id": int(github_app.signer(request).id), "slug": "app"})
    if request.bearer not in request.forge.tokens:
        return answer_below(request)
    if route == "/user":
        if request.bearer.startswith("ghs_"):
            raise Refusal(403, "Resource not accessible by integration")
        return Answer(user(request, request.token.user))
    if route.startswith("/users/"):
        return Answer(user(request, unquote(route.removeprefix("/users/"))))
    if route == "/api/graphql" and "lastEditedAt" in request.body["query"]:
        request.forge.graphql += 1
        return Answer(history(request, **request.body["variables"]))
    return answer_below(request)


def stamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def is_after_since(request: Request, seconds: float) -> bool:
    return "since" not in request.query or stamp(seconds) > request.query["since"]


def user(request: Request, login: str) -> Json:
    return replies.user(request, "ghost" if login in past.DELETED else login)


def subject(request: Request, home: Repository, it: Issue) -> Json:
    kind = "pull" if isinstance(it, Pull) else "issues"
    return {
        "html_url": f"{request.forge.url}/{home.path}/{kind}/{it.number}",
        "user": user(request, it.user),
        "body": it.body or None,
        "created_at": stamp(past.created(home, it)),
        "updated_at": stamp(past.updated(home, it)),
    }


def issue(request: Request, home: Repository, it: Issue) -> Json:
    return replies.issue(request, it) | subject(request, home, it)


def pull(request: Request, home: Repository, it: Pull, reply: Json) -> Json:
    if branch := past.FORKS.get(it.id):
        fork = None if it.user in past.DELETED else {"id": it.id, "fork": True}
        reply["head"] |= {"ref": branch, "label": f"{it.user}:{branch}", "repo": fork}
    return reply | subject(request, home, it)


def comment(request: Request, home: Repository, on: Issue, it: Comment) -> Json:
    return replies.comment(request, it) | {
        "html_url": f"{subject(request, home, on)['html_url']}#issuecomment-{it.id}",
        "user": user(request, it.user),
        "created_at": stamp(past.TIMES[it.id]),
        "updated_at": stamp(past.edited(it)),
    }


def history(request: Request, owner: str, name: str, number: int) -> Json:
    home = request.forge.repositories[f"{owner}/{name}"]
    if home.settings.graphql_fault:
        return {"errors": [github.FAULTS[home.settings.graphql_fault]]}
    changes = past.changes(home, home.issues[number])

    def when(kind: str) -> list[str]:
        return [stamp(past.TIMES[it.id]) for it in changes if it.kind == kind]

    def labelling(it: past.Change) -> Json:
        account = user(request, it.user)
        login = it.user.removesuffix("[bot]")
        actor = {"__typename": account["type"], "login": login, "databaseId": account["id"]}
        return {
            "id": f"LE_{it.id}",
            "createdAt": stamp(past.TIMES[it.id]),
            "label": {"name": it.label},
            "actor": None if it.user in past.DELETED else actor,
        }

    told = {
        "lastEditedAt": max(when("body"), default=None),
        "titles": {"nodes": [{"createdAt": at} for at in when("title")[-1:]]},
        "labellings": {"nodes": [labelling(it) for it in changes if it.kind == "labeled"][-100:]},
    }
    return {"data": {"repository": {"issue": told}}}


@routes.on("GET", "/collaborators/([^/]+)/permission")
def get_permission(request: Request, home: Repository, login: str) -> Answer:
    if request.token.role == "read":
        raise Refusal(403, "Must have push access to view collaborator permission.")
    if login in past.DELETED:
        raise Refusal(404, f"{login} is not a user")
    raise Pass


@routes.on("GET", "/issues")
def list_issues(request: Request, home: Repository) -> Answer:
    if "labels" in request.query:
        raise Pass
    issues = [it for it in past.pages(home) if it.state == "open"]
    issues = [it for it in issues if is_after_since(request, past.updated(home, it))]
    issues.sort(key=lambda it: -it.number)
    return page(request, [issue(request, home, it) for it in issues])


@routes.on("GET", r"/issues/(\d+)")
def get_issue(request: Request, home: Repository, number: str) -> Answer:
    return Answer(issue(request, home, github.issue_at(home, number)))


@routes.on("GET", "/issues/comments")
def list_all_comments(request: Request, home: Repository) -> Answer:
    comments = [
        comment(request, home, on, it)
        for on in past.pages(home)
        for it in on.comments
        if is_after_since(request, past.edited(it))
    ]
    return page(request, sorted(comments, key=lambda it: it["id"]))


@routes.on("GET", r"/issues/(\d+)/comments")
def list_comments(request: Request, home: Repository, number: str) -> Answer:
    on = github.issue_at(home, number)
    return page(request, [comment(request, home, on, it) for it in on.comments])


@routes.on("PATCH", r"/issues/comments/(\d+)")
def edit_comment(request: Request, home: Repository, id: str) -> Answer:
    every = ((on, it) for on in past.pages(home) for it in on.comments)
    on, it = found(next((pair for pair in every if pair[1].id == int(id)), None))
    past.edit(it, request.body["body"])
    return Answer(comment(request, home, on, it))


@routes.on("GET", "/pulls")
def list_pulls(request: Request, home: Repository) -> Answer:
    if "head" in request.query:
        raise Pass
    pulls = home.open_pulls()[:: 1 if request.query.get("direction") == "asc" else -1]
    listed = [pull(request, home, it, replies.listed_pull(request, home, it)) for it in pulls]
    return page(request, listed)


@routes.on("GET", r"/pulls/(\d+)")
def get_pull(request: Request, home: Repository, number: str) -> Answer:
    it = github.pull_at(home, number)
    return Answer(pull(request, home, it, replies.pull(request, home, it)))


@routes.on("GET", r"/git/commits/(\w+)")
def get_commit(request: Request, home: Repository, commit: str) -> Answer:
    shown = home.try_git("log", "-1", "--format=%B", commit)
    return Answer({"sha": commit, "message": found(shown.stdout.rstrip() or None)})


@routes.on("GET", r"/compare/(\w+)\.\.\.(\w+)")
def compare(request: Request, home: Repository, base: str, head: str) -> Answer:
    if home.try_git("merge-base", base, head).returncode:
        raise Refusal(404, "Not Found")
    patches = diffs.patches(home, base, head).items()
    return Answer({"files": [{"filename": path, "patch": patch} for path, patch in patches]})


@routes.on("POST", r"/pulls/(\d+)/reviews")
def add_review(request: Request, home: Repository, number: str) -> Answer:
    on, sent, login = github.pull_at(home, number), request.body, request.token.user
    commit, comments = sent.get("commit_id", on.head), sent.get("comments", [])

    def refuse(why: str) -> Refusal:
        return Refusal(422, "Unprocessable Entity", errors=[why])

    if sent["event"] != "COMMENT":
        raise refuse("Only reviews that comment are scripted")
    if any(not 0 < len(it["body"]) <= MAX_BODY for it in [sent, *comments]):
        raise refuse(f"Body is too long (maximum is {MAX_BODY} characters)")
    if home.try_git("merge-base", "--is-ancestor", commit, on.head).returncode:
        raise refuse("The commitOID is not part of the pull request")
    patches = diffs.patches(home, on.base, commit)
    for it in comments:
        lines = {new for _, new in diffs.shown(patches.get(it["path"], ""))}
        if it["side"] != "RIGHT" or it["line"] not in lines:
            raise refuse("Pull request review thread line must be part of the diff")

    review = Review(login, "comment", Comment(login, sent["body"]))
    on.reviews.append(review)
    for it in comments:
        first = Comment(login, it["body"], review.id)
        on.threads.append(Thread(it["path"], it["line"], commit, [first]))
    return Answer({"id": review.id, "state": "COMMENTED"})
