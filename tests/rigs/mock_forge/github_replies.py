"""GitHub's JSON. A pull request has all its fields, as benchmarks depend on its size.

The `dated` replies are those that triggers read, so they have true times and show forks and
deleted accounts. The others have one fixed time.
"""

import time
import zlib

from .ids import time_of
from .model import ROLES, TIME, USER_IDS, Comment, Issue, Pull, Repository, Status, Thread
from .web import Json, Request

USER_LINKS = """avatar followers following gists starred subscriptions organizations repos events
received_events"""
REPOSITORY_LINKS = """archive assignees blobs branches collaborators comments commits compare
contents contributors deployments downloads events forks git_commits git_refs git_tags hooks
issue_comment issue_events issues keys labels languages merges milestones notifications pulls
releases stargazers statuses subscribers subscription tags teams trees git ssh clone svn"""
REPOSITORY_COUNTS = """forks forks_count stargazers_count watchers watchers_count size open_issues
open_issues_count"""
REPOSITORY_FLAGS = "fork disabled has_projects has_wiki has_pages has_downloads has_discussions"
PULL_LINKS = "diff patch issue commits review_comments review_comment comments statuses"
PULL_RELATIONS = "self html issue comments review_comments review_comment commits statuses"
PULL_COUNTS = "comments review_comments commits additions deletions changed_files"

NOT_ACCESSIBLE = "Resource not accessible by personal access token"
MERGEABLE_STATES = {"conflict": "dirty", "draft": "draft", "behind": "behind", "checks": "blocked"}


def stamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def links(base: str, names: str) -> Json:
    return {f"{name}_url": f"{base}/{name}" for name in names.split()}


def user(request: Request, login: str) -> Json:
    url = f"{request.forge.url}/api/v3/users/{login}"
    return {
        "login": login,
        "id": USER_IDS.get(login, 100),
        "node_id": f"U_{login}",
        "type": "Bot" if login.endswith("[bot]") else "User",
        "site_admin": False,
        "gravatar_id": "",
        "url": url,
        "html_url": f"{request.forge.url}/{login}",
        **links(url, USER_LINKS),
    }


def account(request: Request, login: str) -> Json:
    return user(request, "ghost" if login in request.forge.deleted_users else login)


def post(request: Request, login: str, body: str) -> Json:
    # GitHub calls a reader of a private repository a collaborator too.
    association = "COLLABORATOR" if login in ROLES else "NONE"
    return {"user": user(request, login), "body": body, "author_association": association}


def repository(request: Request, it: Repository) -> Json:
    owner, name = it.path.split("/")
    url = f"{request.forge.url}/api/v3/repos/{it.path}"
    return {
        "id": it.id,
        "node_id": f"R_{it.id}",
        "name": name,
        "full_name": it.path,
        "owner": user(request, owner),
        "private": True,
        "archived": it.settings.archived,
        "default_branch": "main",
        "has_issues": True,
        "url": url,
        "html_url": f"{request.forge.url}/{it.path}",
        **dict.fromkeys(["description", "homepage", "language", "license", "mirror_url"]),
        **dict.fromkeys(["created_at", "updated_at", "pushed_at"], TIME),
        **dict.fromkeys(REPOSITORY_COUNTS.split(), 0),
        **dict.fromkeys(REPOSITORY_FLAGS.split(), False),
        **links(url, REPOSITORY_LINKS),
    }


def issue(request: Request, it: Issue) -> Json:
    reply = post(request, it.user, it.body) | {
        "number": it.number,
        "title": it.title,
        "state": "open" if it.state == "open" else "closed",
        "labels": [{"name": label} for label in it.labels],
    }
    return reply | {"pull_request": {"url": None}} if isinstance(it, Pull) else reply


def dated_fields(request: Request, home: Repository, it: Issue) -> Json:
    kind = "pull" if isinstance(it, Pull) else "issues"
    return {
        "html_url": f"{request.forge.url}/{home.path}/{kind}/{it.number}",
        "user": account(request, it.user),
        "body": it.body or None,
        "created_at": stamp(it.created_at),
        "updated_at": stamp(it.updated_at),
    }


def dated_issue(request: Request, home: Repository, it: Issue) -> Json:
    return issue(request, it) | dated_fields(request, home, it)


def listed_pull(request: Request, home: Repository, it: Pull) -> Json:
    url = f"{request.forge.url}/api/v3/repos/{home.path}/pulls/{it.number}"
    whole, owner = repository(request, home), home.path.split("/")[0]

    def end(branch: str, sha: str) -> Json:
        label = f"{owner}:{branch}"
        return {"label": label, "ref": branch, "sha": sha, "user": whole["owner"], "repo": whole}

    auto_merge = {"enabled_by": user(request, it.user), "merge_method": "merge"}
    return post(request, it.user, it.body) | {
        "id": it.id,
        "node_id": f"PR_{home.id}_{it.number}",
        "number": it.number,
        "url": url,
        "html_url": f"{request.forge.url}/{home.path}/pull/{it.number}",
        "state": "open" if it.state == "open" else "closed",
        "title": it.title,
        "draft": it.is_draft,
        "locked": False,
        "labels": [{"name": label} for label in it.labels],
        "requested_reviewers": [user(request, login) for login in it.reviewers],
        "head": end(it.branch, it.head),
        "base": end(it.base, home.branches.get(it.base, it.head)),
        "auto_merge": auto_merge if it.auto_merge else None,
        "created_at": TIME,
        "updated_at": TIME,
        "closed_at": None if it.state == "open" else TIME,
        "merged_at": TIME if it.state == "merged" else None,
        "_links": {name: {"href": f"{url}/{name}"} for name in PULL_RELATIONS.split()},
        **dict.fromkeys(["merge_commit_sha", "assignee", "milestone"]),
        **links(url, PULL_LINKS),
    }


def pull(request: Request, home: Repository, it: Pull, is_known: bool = True) -> Json:
    state = mergeable_state(home, it) if is_known else "unknown"
    return listed_pull(request, home, it) | {
        "merged": it.state == "merged",
        "merged_by": None,
        "mergeable": None if state == "unknown" else state != "dirty",
        "mergeable_state": state,
        "maintainer_can_modify": False,
        **dict.fromkeys(PULL_COUNTS.split(), 1),
    }


def dated_pull(request: Request, home: Repository, it: Pull, reply: Json) -> Json:
    if branch := it.fork_branch:
        fork = None if it.user in request.forge.deleted_users else {"id": it.id, "fork": True}
        reply["head"] |= {"ref": branch, "label": f"{it.user}:{branch}", "repo": fork}
    return reply | dated_fields(request, home, it)


def mergeable_state(home: Repository, it: Pull) -> str:
    if it.state != "open":
        return "unknown"
    if obstacle := home.obstacle(it):
        return MERGEABLE_STATES[obstacle]
    is_green = all(status.state == "success" for status in home.statuses_on(it.head))
    return "clean" if is_green else "unstable"


def comment(request: Request, it: Comment) -> Json:
    return post(request, it.user, it.body) | {"id": it.id, "created_at": TIME}


def dated_comment(request: Request, home: Repository, on: Issue, it: Comment) -> Json:
    return comment(request, it) | {
        "html_url": f"{dated_fields(request, home, on)['html_url']}#issuecomment-{it.id}",
        "user": account(request, it.user),
        "created_at": stamp(time_of(it.id)),
        "updated_at": stamp(it.updated_at),
    }


def line_comment(request: Request, home: Repository, on: Pull, thread: Thread, it: Comment) -> Json:
    reply = comment(request, it) | {
        "node_id": f"PRRC_{home.id}_{on.number}_{it.id}",
        "pull_request_review_id": it.review,
        "path": thread.path,
        "original_line": thread.line,
        "subject_type": "line",
        # GitHub drops the line only once a commit has changed it. Here any commit does.
        "line": thread.line if thread.head == on.head else None,
    }
    return reply if it.id == thread.id else reply | {"in_reply_to_id": thread.id}


def job(request: Request, home: Repository, it: Status) -> Json:
    is_pending = it.state == "pending"
    return {
        "id": it.id,
        "name": it.name,
        "status": "in_progress" if is_pending else "completed",
        "conclusion": None if is_pending else it.state,
        "html_url": f"{request.forge.url}/{home.path}/actions/runs/1/job/{it.id}",
    }


def check_run(request: Request, home: Repository, it: Status) -> Json:
    output = {"title": None, "summary": it.description or None, "text": None}
    origin = {"app": {"slug": it.app}, "check_suite": {"id": suite_of(it)}}
    return job(request, home, it) | {"output": output} | origin


def suite_of(it: Status) -> int:
    """Actions has a suite for each run of a workflow, and any other App has one for the commit."""
    return it.id if it.app == "github-actions" else zlib.crc32(it.app.encode())


def workflow_run(it: Status) -> Json:
    """Each job is a run of its own, with the same id."""
    source = {"workflow_id": it.workflow, "event": it.event}
    return {"id": it.id, "check_suite_id": suite_of(it)} | source


def status(it: Status) -> Json:
    return {
        "id": it.id,
        "context": it.name,
        "state": it.state,
        "description": it.description,
        "target_url": f"https://ci.example.test/{it.name}",
    }
