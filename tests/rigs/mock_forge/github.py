"""GitHub's REST routes."""

import re
from urllib.parse import unquote

from . import diffs, github_graphql
from . import github_app as app
from . import github_replies as replies
from .model import ROLES, Comment, Issue, Pull, Repository, Review, Thread
from .web import Answer, Refusal, Request, Routes, found, page

LIMIT_HEADER = "X-RateLimit"
MAX_BODY = 65536
REPOSITORY_PATH = re.compile(r"/api/v3/(?:repos/([^/]+/[^/]+)|repositories/(\d+))(/.*)?")
REVIEW_STATES = {
    "approve": "APPROVED",
    "changes": "CHANGES_REQUESTED",
    "comment": "COMMENTED",
    "draft": "PENDING",
}
FORBIDDEN_METHODS = {"merge": "Merge commits", "squash": "Squash merges", "rebase": "Rebase merges"}

routes = Routes()


def out_of_budget() -> Refusal:
    return Refusal(403, "API rate limit exceeded for user ID 2.")


def answer(request: Request) -> Answer:
    if request.path == "/api/v3/app":
        return app.identity(request)
    if request.path == f"/api/v3/app/installations/{app.INSTALLATION}/access_tokens":
        return app.make_token(request)
    match = REPOSITORY_PATH.fullmatch(request.path)
    if match and match[3] == "/installation":
        return app.installation(request, match[1])
    if request.bearer not in request.forge.tokens:
        raise Refusal(401, "Bad credentials")
    if request.path == "/api/graphql":
        return github_graphql.answer(request)
    if request.path == "/api/v3/user":
        if request.bearer.startswith("ghs_"):
            raise Refusal(403, "Resource not accessible by integration")
        return Answer(replies.account(request, request.token.user))
    if request.path.startswith("/api/v3/users/"):
        login = unquote(request.path.removeprefix("/api/v3/users/"))
        return Answer(replies.account(request, login))

    path, id, route = found(match).groups("")
    repository = found(request.forge.repositories.get(path or id))
    if path and path != repository.path:
        location = request.moved_to(f"/api/v3/repositories/{repository.id}{route}")
        status = 301 if request.method == "GET" else 307
        return Answer({"message": "Moved Permanently"}, status, {"Location": location})
    if request.method != "GET" and not request.token.has_write_scope:
        raise Refusal(403, replies.NOT_ACCESSIBLE)
    return routes.answer(request, repository, route)


def pull_at(repository: Repository, number: str) -> Pull:
    return found(repository.pulls.get(int(number)))


def issue_at(repository: Repository, number: str) -> Issue:
    return repository.issues.get(int(number)) or pull_at(repository, number)


def invalid(**error: str) -> Refusal:
    return Refusal(422, "Validation Failed", errors=[error])


def is_after_since(request: Request, seconds: float) -> bool:
    return "since" not in request.query or replies.stamp(seconds) > request.query["since"]


@routes.on("GET", "")
def get_repository(request: Request, repository: Repository) -> Answer:
    token = request.token
    has_account = token.user in ROLES
    answer = Answer(
        replies.repository(request, repository)
        | dict.fromkeys(["allow_merge_commit", "allow_squash_merge", "allow_rebase_merge"], True)
        | {
            "allow_auto_merge": repository.settings.auto_merge,
            "permissions": {
                "admin": token.role == "admin",
                "push": has_account and token.role != "read",
                "pull": has_account,
            },
        }
    )
    if has_account and not token.is_fine_grained:
        answer.headers["X-OAuth-Scopes"] = "repo" if token.has_write_scope else "public_repo"
    return answer


@routes.on("GET", "/branches/(.+)")
def get_branch(request: Request, repository: Repository, name: str) -> Answer:
    tip = found(repository.branches.get(name), "Branch not found")
    is_protected = repository.is_protected(name) and not repository.settings.ruleset
    return Answer({"name": name, "commit": {"sha": tip}, "protected": is_protected})


@routes.on("GET", "/rules/branches/(.+)")
def get_rules(request: Request, repository: Repository, name: str) -> Answer:
    has_rules = repository.is_protected(name) and repository.settings.ruleset
    return page(request, [{"type": "update", "ruleset_id": 1}] if has_rules else [])


@routes.on("POST", "/git/refs")
def create_ref(request: Request, repository: Repository) -> Answer:
    raise Refusal(422, 'Invalid request.\n\n"ref", "sha" weren\'t supplied.')


@routes.on("GET", r"/git/commits/(\w+)")
def get_commit(request: Request, repository: Repository, commit: str) -> Answer:
    shown = repository.try_git("log", "-1", "--format=%B", commit)
    return Answer({"sha": commit, "message": found(shown.stdout.rstrip() or None)})


@routes.on("GET", r"/compare/(\w+)\.\.\.(\w+)")
def compare(request: Request, repository: Repository, base: str, head: str) -> Answer:
    if repository.try_git("merge-base", base, head).returncode:
        raise Refusal(404, "Not Found")
    patches = diffs.patches(repository, base, head).items()
    return Answer({"files": [{"filename": path, "patch": patch} for path, patch in patches]})


@routes.on("GET", "/collaborators/([^/]+)/permission")
def get_permission(request: Request, repository: Repository, login: str) -> Answer:
    if request.token.role == "read":
        raise Refusal(403, "Must have push access to view collaborator permission.")
    if login in request.forge.deleted_users:
        raise Refusal(404, f"{login} is not a user")
    role = ROLES.get(login, "none")
    return Answer({"permission": role, "role_name": role, "user": replies.user(request, login)})


@routes.on("GET", "/issues")
def list_issues(request: Request, repository: Repository) -> Answer:
    if "labels" in request.query:
        issues = [it for it in repository.pages() if request.query["labels"] in it.labels]
        issues.sort(key=lambda it: it.number, reverse=request.query.get("direction") != "asc")
        return page(request, [replies.issue(request, it) for it in issues])
    issues = [it for it in repository.pages() if it.state == "open"]
    issues = [it for it in issues if is_after_since(request, it.updated_at)]
    issues.sort(key=lambda it: -it.number)
    return page(request, [replies.dated_issue(request, repository, it) for it in issues])


@routes.on("GET", r"/issues/(\d+)")
def get_issue(request: Request, repository: Repository, number: str) -> Answer:
    return Answer(replies.dated_issue(request, repository, issue_at(repository, number)))


@routes.on("GET", "/issues/comments")
def list_all_comments(request: Request, repository: Repository) -> Answer:
    comments = [
        replies.dated_comment(request, repository, on, it)
        for on in repository.pages()
        for it in on.comments
        if is_after_since(request, it.updated_at)
    ]
    return page(request, sorted(comments, key=lambda it: it["id"]))


@routes.on("GET", r"/issues/(\d+)/comments")
def list_comments(request: Request, repository: Repository, number: str) -> Answer:
    on = issue_at(repository, number)
    return page(request, [replies.dated_comment(request, repository, on, it) for it in on.comments])


@routes.on("POST", r"/issues/(\d+)/comments")
def add_comment(request: Request, repository: Repository, number: str) -> Answer:
    comment = Comment(request.token.user, request.body["body"])
    issue_at(repository, number).comments.append(comment)
    return Answer(replies.comment(request, comment), 201)


@routes.on("PATCH", r"/issues/comments/(\d+)")
def edit_comment(request: Request, repository: Repository, id: str) -> Answer:
    every = ((on, it) for on in repository.pages() for it in on.comments)
    on, it = found(next((pair for pair in every if pair[1].id == int(id)), None))
    it.edit(request.body["body"])
    return Answer(replies.dated_comment(request, repository, on, it))


@routes.on("POST", r"/issues/(\d+)/labels")
def add_labels(request: Request, repository: Repository, number: str) -> Answer:
    issue = issue_at(repository, number)
    issue.labels = sorted({*issue.labels, *request.body["labels"]})
    return Answer([{"name": label} for label in issue.labels])


@routes.on("GET", "/pulls")
def list_pulls(request: Request, repository: Repository) -> Answer:
    if "head" in request.query:
        owner = repository.path.split("/")[0]
        every = repository.pulls.values() if request.query.get("state") == "all" else None
        listed = [
            replies.listed_pull(request, repository, it)
            for it in every or repository.open_pulls()
            if request.query["head"] == f"{owner}:{it.branch}"
        ]
        return page(request, listed[::-1])
    pulls = repository.open_pulls()[:: 1 if request.query.get("direction") == "asc" else -1]
    listed = [
        replies.dated_pull(request, repository, it, replies.listed_pull(request, repository, it))
        for it in pulls
    ]
    return page(request, listed)


@routes.on("POST", "/pulls")
def open_pull(request: Request, repository: Repository) -> Answer:
    sent = request.body
    for name in ("head", "base"):
        if sent.get(name) not in repository.branches:
            raise invalid(resource="PullRequest", field=name, code="invalid")
    if any((p.branch, p.base) == (sent["head"], sent["base"]) for p in repository.open_pulls()):
        raise invalid(code="custom", message=f"A pull request already exists for {sent['head']}.")
    number = request.forge.next_number(repository, is_pull=True)
    pull = repository.pulls[number] = Pull(
        number,
        request.token.user,
        sent["title"],
        sent["body"],
        branch=sent["head"],
        base=sent["base"],
        head=repository.branches[sent["head"]],
        is_draft=sent.get("draft", False),
    )
    return Answer(replies.pull(request, repository, pull, is_known=False), 201)


@routes.on("GET", r"/pulls/(\d+)")
def get_pull(request: Request, repository: Repository, number: str) -> Answer:
    it = pull_at(repository, number)
    return Answer(
        replies.dated_pull(request, repository, it, replies.pull(request, repository, it))
    )


@routes.on("POST", r"/pulls/(\d+)/requested_reviewers")
def request_reviews(request: Request, repository: Repository, number: str) -> Answer:
    pull = pull_at(repository, number)
    if any(login not in ROLES for login in request.body["reviewers"]):
        raise Refusal(422, "Reviews may only be requested from collaborators.")
    pull.reviewers = sorted({*pull.reviewers, *request.body["reviewers"]})
    return Answer(replies.listed_pull(request, repository, pull), 201)


@routes.on("PUT", r"/pulls/(\d+)/merge")
def merge(request: Request, repository: Repository, number: str) -> Answer:
    pull, method = pull_at(repository, number), request.body["merge_method"]
    if pull.state != "open" or repository.obstacle(pull) in ("conflict", "draft"):
        raise Refusal(405, "Pull Request is not mergeable")
    if request.body["sha"] != pull.head:
        raise Refusal(409, "Head branch was modified. Review and try the merge again.")
    if method not in repository.settings.methods:
        raise Refusal(405, f"{FORBIDDEN_METHODS[method]} are not allowed on this repository.")
    if repository.settings.lost_races:
        repository.settings.lost_races -= 1
        raise Refusal(405, "Base branch was modified. Review and try the merge again.")
    # As on GitHub by default, an admin gets past the rules without asking to.
    is_held = repository.obstacle(pull) or repository.settings.merge_queue
    if is_held and request.token.role != "admin":
        raise Refusal(405, "Repository rule violations found")
    commit = repository.merge(pull, method)
    return Answer({"sha": commit, "merged": True, "message": "Pull Request successfully merged"})


@routes.on("GET", r"/pulls/(\d+)/reviews")
def list_reviews(request: Request, repository: Repository, number: str) -> Answer:
    reviews = [
        replies.post(request, review.user, review.summary.body)
        | {
            "id": review.id,
            "state": "DISMISSED" if review.dismissal else REVIEW_STATES[review.verdict],
        }
        for review in pull_at(repository, number).reviews
        if review.verdict != "draft" or review.user == request.token.user
    ]
    return page(request, reviews)


@routes.on("POST", r"/pulls/(\d+)/reviews")
def add_review(request: Request, repository: Repository, number: str) -> Answer:
    on, sent, login = pull_at(repository, number), request.body, request.token.user
    commit, comments = sent.get("commit_id", on.head), sent.get("comments", [])

    def refuse(why: str) -> Refusal:
        return Refusal(422, "Unprocessable Entity", errors=[why])

    if sent["event"] != "COMMENT":
        raise refuse("Only reviews that comment are scripted")
    if any(not 0 < len(it["body"]) <= MAX_BODY for it in [sent, *comments]):
        raise refuse(f"Body is too long (maximum is {MAX_BODY} characters)")
    if repository.try_git("merge-base", "--is-ancestor", commit, on.head).returncode:
        raise refuse("The commitOID is not part of the pull request")
    patches = diffs.patches(repository, on.base, commit)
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


@routes.on("GET", r"/pulls/(\d+)/comments")
def list_line_comments(request: Request, repository: Repository, number: str) -> Answer:
    pull = pull_at(repository, number)
    comments = [
        replies.line_comment(request, repository, pull, thread, comment)
        for thread in pull.threads
        for comment in thread.comments
        if not pull.is_draft_comment(comment) or comment.user == request.token.user
    ]
    return page(request, sorted(comments, key=lambda comment: comment["id"]))


@routes.on("POST", r"/pulls/(\d+)/comments/(\d+)/replies")
def reply(request: Request, repository: Repository, number: str, first: str) -> Answer:
    pull, user = pull_at(repository, number), request.token.user
    thread = found(next((thread for thread in pull.threads if thread.id == int(first)), None))
    # Each reply comes with a review of its own.
    pull.reviews.append(Review(user, "comment", Comment(user, "")))
    thread.comments.append(Comment(user, request.body["body"], pull.reviews[-1].id))
    return Answer(replies.line_comment(request, repository, pull, thread, thread.comments[-1]), 201)


@routes.on("GET", r"/commits/(\w+)/status")
def list_statuses(request: Request, repository: Repository, commit: str) -> Answer:
    statuses = [replies.status(it) for it in repository.statuses_on(commit) if it.log is None]
    return page(request, statuses, inside="statuses")


@routes.on("GET", r"/commits/(\w+)/check-runs")
def list_check_runs(request: Request, repository: Repository, commit: str) -> Answer:
    if request.token.is_fine_grained:
        raise Refusal(403, replies.NOT_ACCESSIBLE)
    jobs = [it for it in repository.statuses_on(commit) if it.log is not None]
    runs = [replies.check_run(request, repository, job) for job in jobs]
    return page(request, runs, inside="check_runs")


@routes.on("GET", "/actions/runs")
def list_runs(request: Request, repository: Repository) -> Answer:
    jobs = [it for it in repository.statuses_on(request.query["head_sha"]) if it.log is not None]
    runs = [replies.workflow_run(job) for job in jobs if job.app == "github-actions"]
    return page(request, runs, inside="workflow_runs")


@routes.on("GET", r"/actions/runs/(\d+)/jobs")
def list_jobs(request: Request, repository: Repository, run: str) -> Answer:
    every = [job for jobs in repository.statuses.values() for job in jobs.values()]
    jobs = [replies.job(request, repository, job) for job in every if job.id == int(run)]
    return page(request, jobs, inside="jobs")


@routes.on("GET", r"/actions/jobs/(\d+)/logs")
def get_log(request: Request, repository: Repository, job: str) -> Answer:
    found(repository.log_of(int(job)))
    return Answer(b"", 302, {"Location": f"{request.forge.storage_url}/{repository.id}/{job}"})
