"""GitLab's routes."""

import re
from datetime import datetime
from urllib.parse import unquote

from . import diffs
from . import gitlab_replies as replies
from .model import ROLES, USER_IDS, Comment, Issue, Pull, Repository, Thread
from .web import Answer, Refusal, Request, Routes, found, page

LIMIT_HEADER = "RateLimit"
PROJECT_PATH = re.compile(r"/api/v4/projects/([^/]+)(/.*)?")
USER_NAMES = {id: name for name, id in USER_IDS.items() if name in ROLES}

routes = Routes()


def out_of_budget() -> Refusal:
    return Refusal(429, "Retry later")


def answer(request: Request) -> Answer:
    if request.bearer not in request.forge.tokens:
        raise Refusal(401, "401 Unauthorized")
    if request.method != "GET" and not request.token.has_write_scope:
        return Answer({"error": "insufficient_scope", "scope": "api"}, 403)
    match request.path.removeprefix("/api/v4"):
        case "/user":
            return Answer(replies.user(request.token.user))
        case "/users":
            names = [name for name in ROLES if name == request.query["username"]]
            return page(request, [replies.user(name) for name in names])
        case "/groups/team%2Fpeers/members":
            return page(request, [replies.member(name) for name in ("colleague", "owner")])
        case "/personal_access_tokens/self":
            scopes = ["api"] if request.token.has_write_scope else ["read_api", "read_repository"]
            return Answer({"active": True, "scopes": scopes})

    name, route = found(PROJECT_PATH.fullmatch(request.path)).groups("")
    project = found(request.forge.repositories.get(unquote(name)), "404 Project Not Found")
    if unquote(name) not in (project.path, str(project.id)):
        if request.method != "GET":
            raise Refusal(405, "Non GET methods are not allowed for moved projects")
        location = request.moved_to(f"/api/v4/projects/{project.id}{route}")
        return Answer(b"This resource has been moved permanently", 301, {"Location": location})
    return routes.answer(request, project, route)


def request_at(project: Repository, number: str) -> Pull:
    return found(project.pulls.get(int(number)), "404 Not found")


def page_at(project: Repository, kind: str, number: str) -> Issue:
    if kind == "issues":
        return found(project.issues.get(int(number)), "404 Not found")
    return request_at(project, number)


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def after_quick_actions(on: Issue, text: str) -> str:
    """Knows only `/close`, and carries that out even inside a code fence."""
    rest, count = re.subn(r"(?mi)^/close *$\n?", "", text.replace("\r", ""))
    if count:
        on.state = "closed"
    return rest


@routes.on("GET", "")
def get_project(request: Request, project: Repository) -> Answer:
    return Answer(replies.project(request, project))


@routes.on("GET", r"/members/all/(\d+)")
def get_member(request: Request, project: Repository, id: str) -> Answer:
    name = found(USER_NAMES.get(int(id)), "404 Not found")
    return Answer(replies.member(name))


@routes.on("GET", "/repository/branches/([^/]+)")
def get_branch(request: Request, project: Repository, name: str) -> Answer:
    tip = found(project.branches.get(name), "404 Branch Not Found")
    return Answer({"name": name, "commit": {"id": tip}, "protected": project.is_protected(name)})


@routes.on("GET", r"/repository/commits/(\w+)")
def get_commit(request: Request, project: Repository, commit: str) -> Answer:
    if "stats" in request.query:
        shown = project.try_git("log", "-1", "--format=%B", commit)
        message = found(shown.stdout or None, "404 Commit Not Found")
        return Answer({"id": commit, "message": message})
    parents = found(project.parents.get(commit), "404 Commit Not Found")
    return Answer({"id": commit, "parent_ids": parents})


@routes.on("GET", r"/repository/commits/(\w+)/statuses")
def list_statuses(request: Request, project: Repository, commit: str) -> Answer:
    return page(request, [replies.status(commit, it) for it in project.statuses_on(commit)])


@routes.on("GET", r"/repository/commits/(\w+)/merge_requests")
def list_requests_with(request: Request, project: Repository, commit: str) -> Answer:
    pulls = [pull for pull in project.pulls.values() if pull.head == commit]
    return page(request, [replies.listed_request(request, project, pull) for pull in pulls])


@routes.on("GET", r"/jobs/(\d+)/trace")
def get_trace(request: Request, project: Repository, job: str) -> Answer:
    return Answer(replies.trace(found(project.log_of(int(job)), "404 Not found")).encode())


@routes.on("GET", "/issues")
def list_issues(request: Request, project: Repository) -> Answer:
    if "labels" in request.query:
        every = project.issues.values()
        listed = [replies.issue(it) for it in every if request.query["labels"] in it.labels]
        return page(request, listed if request.query.get("sort") == "asc" else listed[::-1])
    after = parse_time(request.query["updated_after"])
    issues = [it for it in project.issues.values() if it.state == "open"]
    issues = [it for it in issues[::-1] if it.updated_at >= after]
    return page(request, [replies.dated_issue(request, project, it) for it in issues])


@routes.on("GET", r"/issues/(\d+)")
def get_issue(request: Request, project: Repository, number: str) -> Answer:
    it = page_at(project, "issues", number)
    return Answer(replies.dated_issue(request, project, it))


@routes.on("GET", r"/issues/(\d+)/resource_label_events")
def list_label_events(request: Request, project: Repository, number: str) -> Answer:
    changes = page_at(project, "issues", number).changes
    return page(request, [replies.label_event(request, it) for it in changes if it.label])


@routes.on("GET", r"/(issues|merge_requests)/(\d+)/notes")
def list_notes(request: Request, project: Repository, kind: str, number: str) -> Answer:
    every = replies.dated_notes(request, page_at(project, kind, number))
    every.sort(key=lambda note: note["id"], reverse=request.query.get("sort") != "asc")
    return page(request, every)


@routes.on("POST", r"/(issues|merge_requests)/(\d+)/notes")
def add_note(request: Request, project: Repository, kind: str, number: str) -> Answer:
    on = page_at(project, kind, number)
    on.comments.append(Comment(request.token.user, after_quick_actions(on, request.body["body"])))
    return Answer(replies.note(on.comments[-1]), 201)


@routes.on("PUT", r"/(issues|merge_requests)/(\d+)/notes/(\d+)")
def edit_note(request: Request, project: Repository, kind: str, number: str, id: str) -> Answer:
    on = page_at(project, kind, number)
    it = found(next((it for it in on.comments if it.id == int(id)), None), "404 Not found")
    it.edit(after_quick_actions(on, request.body["body"]))
    return Answer(replies.note(it))


@routes.on("GET", "/events")
def list_events(request: Request, project: Repository) -> Answer:
    """Has only the events of the action `commented`."""
    every = [note for on in project.pages() for note in replies.dated_notes(request, on)]
    every = [note for note in every if not note["system"]]
    every = [note for note in every if note["created_at"][:10] > request.query["after"]]
    every.sort(key=lambda note: note["id"], reverse=request.query.get("sort") != "asc")
    events = [
        {"action_name": "commented on", "created_at": note["created_at"], "note": note}
        for note in every
    ]
    return page(request, events)


@routes.on("GET", "/merge_requests")
def list_requests(request: Request, project: Repository) -> Answer:
    if "source_branch" in request.query:
        pulls = [it for it in project.pulls.values() if it.branch == request.query["source_branch"]]
        return page(request, [replies.listed_request(request, project, it) for it in pulls[::-1]])
    after = parse_time(request.query["created_after"])
    pulls = [it for it in project.open_pulls()[::-1] if it.created_at >= after]
    return page(request, [replies.dated_request(request, project, it) for it in pulls])


@routes.on("POST", "/merge_requests")
def open_request(request: Request, project: Repository) -> Answer:
    sent = request.body
    branch, base = sent["source_branch"], sent["target_branch"]
    if request.token.role == "read":
        raise Refusal(403, "403 Forbidden")
    if branch not in project.branches or base not in project.branches:
        raise Refusal(422, [f'Branch "{branch}" or "{base}" does not exist'])
    if any((pull.branch, pull.base) == (branch, base) for pull in project.open_pulls()):
        raise Refusal(409, ["Another open merge request already exists for this source branch"])
    number = request.forge.next_number(project, is_pull=True)
    pull = project.pulls[number] = Pull(
        number,
        request.token.user,
        sent["title"].removeprefix("Draft: "),
        "",
        branch=branch,
        base=base,
        head=project.branches[branch],
        is_draft=sent["title"].startswith("Draft: "),
    )
    pull.body = after_quick_actions(pull, sent["description"])
    fresh = {"detailed_merge_status": "preparing", "merge_status": "checking"}
    return Answer(replies.merge_request(request, project, pull) | fresh, 201)


@routes.on("GET", r"/merge_requests/(\d+)")
def get_request(request: Request, project: Repository, number: str) -> Answer:
    return Answer(replies.dated_request(request, project, request_at(project, number)))


@routes.on("PUT", r"/merge_requests/(\d+)")
def update_request(request: Request, project: Repository, number: str) -> Answer:
    pull = request_at(project, number)
    if "add_labels" in request.body:
        pull.labels = sorted({*pull.labels, *request.body["add_labels"].split(",")})
    if "reviewer_ids" in request.body:
        pull.reviewers = sorted(USER_NAMES[id] for id in request.body["reviewer_ids"])
    return Answer(replies.merge_request(request, project, pull))


def about_to_merge(request: Request, project: Repository, number: str) -> Pull:
    pull = request_at(project, number)
    if request.token.role == "read":
        raise Refusal(401, "401 Unauthorized")
    may_wait = request.body.get("auto_merge") and project.settings.auto_merge
    if pull.state != "open" or project.obstacle(pull) not in (None, may_wait and "checks"):
        raise Refusal(405, "405 Method Not Allowed")
    if request.body["sha"] != pull.head:
        raise Refusal(409, f"SHA does not match HEAD of source branch: {pull.head}")
    return pull


@routes.on("PUT", r"/merge_requests/(\d+)/merge")
def merge(request: Request, project: Repository, number: str) -> Answer:
    pull = about_to_merge(request, project, number)
    if project.obstacle(pull):
        pull.auto_merge = True
    else:
        project.merge(pull)
    return Answer(replies.merge_request(request, project, pull))


@routes.on("POST", r"/merge_trains/merge_requests/(\d+)")
def board_train(request: Request, project: Repository, number: str) -> Answer:
    pull = about_to_merge(request, project, number)
    pull.auto_merge = True
    pull.enqueue()
    car = {"id": pull.id, "merge_request": {"iid": pull.number}, "status": "idle"}
    return Answer([car], 202 if project.obstacle(pull) else 201)


@routes.on("GET", r"/merge_requests/(\d+)/reviewers")
def list_reviewers(request: Request, project: Repository, number: str) -> Answer:
    return page(request, replies.reviewers(project, request_at(project, number)))


@routes.on("GET", r"/merge_requests/(\d+)/versions")
def list_versions(request: Request, project: Repository, number: str) -> Answer:
    return page(request, replies.versions(project, request_at(project, number)))


@routes.on("GET", r"/merge_requests/(\d+)/versions/(\d+)")
def get_version(request: Request, project: Repository, number: str, id: str) -> Answer:
    version = replies.versions(project, request_at(project, number))[-int(id)]
    patches = diffs.patches(project, version["base_commit_sha"], version["head_commit_sha"])
    files = [{"old_path": path, "new_path": path, "diff": it} for path, it in patches.items()]
    return Answer(version | {"diffs": files})


@routes.on("GET", r"/merge_requests/(\d+)/discussions")
def list_discussions(request: Request, project: Repository, number: str) -> Answer:
    return page(request, replies.discussions(request_at(project, number)))


@routes.on("POST", r"/merge_requests/(\d+)/discussions")
def start_thread(request: Request, project: Repository, number: str) -> Answer:
    on, at = request_at(project, number), request.body["position"]
    patch = diffs.patches(project, at["base_sha"], at["head_sha"]).get(at["new_path"], "")
    if (at.get("old_line"), at["new_line"]) not in diffs.shown(patch):
        raise Refusal(400, '400 Bad request - Note {:line_code=>["must be a valid line code"]}')
    first = Comment(request.token.user, after_quick_actions(on, request.body["body"]))
    thread = Thread(at["new_path"], at["new_line"], at["head_sha"], [first])
    on.threads.append(thread)
    return Answer({"id": f"{thread.id:040x}", "notes": [replies.diff_note(thread, first)]}, 201)


@routes.on("POST", r"/merge_requests/(\d+)/discussions/(\w+)/notes")
def reply(request: Request, project: Repository, number: str, discussion: str) -> Answer:
    pull = request_at(project, number)
    thread = found(next((it for it in pull.threads if it.id == int(discussion, 16)), None))
    body = after_quick_actions(pull, request.body["body"])
    thread.comments.append(Comment(request.token.user, body))
    return Answer(replies.diff_note(thread, thread.comments[-1]), 201)
