"""GitLab's routes for triggers. Its times are in a zone other than UTC, as a server's may be."""

from datetime import datetime, timedelta, timezone

from mock_forge import gitlab
from mock_forge import gitlab_replies as replies
from mock_forge.model import Comment, Issue, Pull, Repository, Thread
from mock_forge.web import Answer, Json, Refusal, Request, found, page

from . import diffs, past
from .layer import Layer, Pass

ZONE = timezone(timedelta(hours=-8))
GHOST = {"id": 99, "username": "ghost", "name": "Ghost User", "state": "active"}
EDIT_NOTES = {
    "title": '<p>changed title from <code class="idiff">a</code> to <code>b</code></p>',
    "body": "changed the description",
}

routes = Layer(gitlab.routes)


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, ZONE).isoformat(timespec="milliseconds")


def user(name: str) -> Json:
    return GHOST if name in past.DELETED else replies.user(name)


def subject(request: Request, home: Repository, it: Issue) -> Json:
    kind = "merge_requests" if isinstance(it, Pull) else "issues"
    return {
        "web_url": f"{request.forge.url}/{home.path}/-/{kind}/{it.number}",
        "author": user(it.user),
        "created_at": stamp(past.created(home, it)),
        "updated_at": stamp(past.updated(home, it)),
    }


def merge_request(request: Request, home: Repository, it: Pull) -> Json:
    reply = replies.merge_request(request, home, it) | subject(request, home, it)
    if branch := past.FORKS.get(it.id):
        fork = None if it.user in past.DELETED else it.id
        reply |= {"source_branch": branch, "source_project_id": fork}
    return reply


def notes(home: Repository, on: Issue) -> list[Json]:
    if isinstance(on, Pull):
        bare = [note for discussion in replies.discussions(on) for note in discussion["notes"]]
    else:
        edits = [it for it in past.changes(home, on) if it.kind in EDIT_NOTES]
        bare = [replies.note(comment) for comment in on.comments] + [
            replies.note(Comment(it.user, EDIT_NOTES[it.kind], id=it.id), is_system=True)
            for it in edits
        ]

    def whole(note: Json) -> Json:
        id: int = note["id"]
        return note | {
            "author": user(note["author"]["username"]),
            "created_at": stamp(past.TIMES[id]),
            "updated_at": stamp(past.TIMES[past.EDITS.get(id, id)]),
            "noteable_type": "MergeRequest" if isinstance(on, Pull) else "Issue",
            "noteable_iid": on.number,
        }

    return [whole(note) for note in bare]


def versions(home: Repository, it: Pull) -> list[Json]:
    """GitLab has one for each push. Here each commit of the branch has one. The newest is first."""
    start = home.branches[it.base]
    heads = home.git("rev-list", f"{start}..{it.head}").split()
    return [
        {
            "id": len(heads) - place,
            "head_commit_sha": head,
            "base_commit_sha": home.git("merge-base", start, head),
            "start_commit_sha": start,
        }
        for place, head in enumerate(heads)
    ]


@routes.on("GET", "/issues")
def list_issues(request: Request, home: Repository) -> Answer:
    if "labels" in request.query:
        raise Pass
    after = past.parse(request.query["updated_after"])
    issues = [it for it in home.issues.values() if it.state == "open"]
    issues = [it for it in issues[::-1] if past.updated(home, it) >= after]
    return page(request, [replies.issue(it) | subject(request, home, it) for it in issues])


@routes.on("GET", r"/issues/(\d+)")
def get_issue(request: Request, home: Repository, number: str) -> Answer:
    it = gitlab.page_at(home, "issues", number)
    return Answer(replies.issue(it) | subject(request, home, it))


@routes.on("GET", r"/issues/(\d+)/resource_label_events")
def list_label_events(request: Request, home: Repository, number: str) -> Answer:
    events = [
        {
            "id": it.id,
            "user": None if it.user in past.DELETED else user(it.user),
            "created_at": stamp(past.TIMES[it.id]),
            "label": {"name": it.label},
            "action": "add" if it.kind == "labeled" else "remove",
        }
        for it in past.changes(home, gitlab.page_at(home, "issues", number))
        if it.label
    ]
    return page(request, events)


@routes.on("GET", r"/(issues|merge_requests)/(\d+)/notes")
def list_notes(request: Request, home: Repository, kind: str, number: str) -> Answer:
    every = notes(home, gitlab.page_at(home, kind, number))
    every.sort(key=lambda note: note["id"], reverse=request.query.get("sort") != "asc")
    return page(request, every)


@routes.on("PUT", r"/(issues|merge_requests)/(\d+)/notes/(\d+)")
def edit_note(request: Request, home: Repository, kind: str, number: str, id: str) -> Answer:
    on = gitlab.page_at(home, kind, number)
    it = found(next((it for it in on.comments if it.id == int(id)), None), "404 Not found")
    past.edit(it, gitlab.after_quick_actions(on, request.body["body"]))
    return Answer(replies.note(it))


@routes.on("GET", "/events")
def list_events(request: Request, home: Repository) -> Answer:
    """Has only the events of the action `commented`."""
    every = [note for on in past.pages(home) for note in notes(home, on) if not note["system"]]
    every = [note for note in every if note["created_at"][:10] > request.query["after"]]
    every.sort(key=lambda note: note["id"], reverse=request.query.get("sort") != "asc")
    events = [
        {"action_name": "commented on", "created_at": note["created_at"], "note": note}
        for note in every
    ]
    return page(request, events)


@routes.on("GET", "/merge_requests")
def list_requests(request: Request, home: Repository) -> Answer:
    if "source_branch" in request.query:
        raise Pass
    after = past.parse(request.query["created_after"])
    pulls = [it for it in home.open_pulls()[::-1] if past.created(home, it) >= after]
    return page(request, [merge_request(request, home, it) for it in pulls])


@routes.on("GET", r"/merge_requests/(\d+)")
def get_request(request: Request, home: Repository, number: str) -> Answer:
    return Answer(merge_request(request, home, gitlab.request_at(home, number)))


@routes.on("GET", r"/repository/commits/(\w+)")
def get_commit(request: Request, home: Repository, commit: str) -> Answer:
    if "stats" not in request.query:
        raise Pass
    shown = home.try_git("log", "-1", "--format=%B", commit)
    return Answer({"id": commit, "message": found(shown.stdout or None, "404 Commit Not Found")})


@routes.on("GET", r"/merge_requests/(\d+)/versions")
def list_versions(request: Request, home: Repository, number: str) -> Answer:
    return page(request, versions(home, gitlab.request_at(home, number)))


@routes.on("GET", r"/merge_requests/(\d+)/versions/(\d+)")
def get_version(request: Request, home: Repository, number: str, id: str) -> Answer:
    version = versions(home, gitlab.request_at(home, number))[-int(id)]
    patches = diffs.patches(home, version["base_commit_sha"], version["head_commit_sha"])
    files = [{"old_path": path, "new_path": path, "diff": it} for path, it in patches.items()]
    return Answer(version | {"diffs": files})


@routes.on("POST", r"/merge_requests/(\d+)/discussions")
def start_thread(request: Request, home: Repository, number: str) -> Answer:
    on, at = gitlab.request_at(home, number), request.body["position"]
    patch = diffs.patches(home, at["base_sha"], at["head_sha"]).get(at["new_path"], "")
    if (at.get("old_line"), at["new_line"]) not in diffs.shown(patch):
        raise Refusal(400, '400 Bad request - Note {:line_code=>["must be a valid line code"]}')
    first = Comment(request.token.user, gitlab.after_quick_actions(on, request.body["body"]))
    thread = Thread(at["new_path"], at["new_line"], at["head_sha"], [first])
    on.threads.append(thread)
    return Answer({"id": f"{thread.id:040x}", "notes": [replies.diff_note(thread, first)]}, 201)
