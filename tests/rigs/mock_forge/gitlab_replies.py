"""GitLab's JSON, with the fields that hexfleet reads and a few beside them.

The `dated` replies are those that triggers read, so they have true times and show forks and
deleted accounts. The others have one fixed time.
"""

from datetime import datetime, timedelta, timezone

from .ids import time_of
from .model import ROLES, TIME, USER_IDS, Change, Comment, Issue, Pull, Repository, Status, Thread
from .web import Json, Request

LEVELS = {"read": 20, "write": 30, "admin": 50}
STATES = {"pending": "running", "success": "success", "failure": "failed"}
MERGE_STATUSES = {
    None: "mergeable",
    "conflict": "conflict",
    "draft": "draft_status",
    "behind": "need_rebase",
    "checks": "ci_must_pass",
}
# A reviewer's state after each verdict, and the note by which GitLab records it.
VERDICTS = {
    "approve": ("approved", "approved this merge request"),
    "changes": ("requested_changes", "requested changes"),
    "comment": ("reviewed", "left review comments"),
}
# A server's times may be in a zone other than UTC, so these are.
ZONE = timezone(timedelta(hours=-8))
GHOST = {"id": 99, "username": "ghost", "name": "Ghost User", "state": "active"}
EDIT_NOTES = {
    "title": '<p>changed title from <code class="idiff">a</code> to <code>b</code></p>',
    "body": "changed the description",
}


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, ZONE).isoformat(timespec="milliseconds")


def user(name: str) -> Json:
    return {"id": USER_IDS[name], "username": name, "name": name, "state": "active"}


def account(request: Request, name: str) -> Json:
    return GHOST if name in request.forge.deleted_users else user(name)


def member(name: str) -> Json:
    return user(name) | {"access_level": LEVELS[ROLES[name]]}


def project(request: Request, it: Repository) -> Json:
    access = {"access_level": LEVELS[request.token.role], "notification_level": 3}
    return {
        "id": it.id,
        "path_with_namespace": it.path,
        "web_url": f"{request.forge.url}/{it.path}",
        "default_branch": "main",
        "archived": it.settings.archived,
        "merge_requests_access_level": "enabled",
        "merge_trains_enabled": it.settings.merge_queue,
        "squash_option": "default_off",
        "permissions": {"project_access": None, "group_access": access},
    }


def issue(it: Issue) -> Json:
    return {
        "iid": it.number,
        "title": it.title,
        "description": it.body,
        "state": "opened" if it.state == "open" else it.state,
        "labels": it.labels,
        "author": user(it.user),
        "created_at": TIME,
    }


def dated_fields(request: Request, home: Repository, it: Issue) -> Json:
    kind = "merge_requests" if isinstance(it, Pull) else "issues"
    return {
        "web_url": f"{request.forge.url}/{home.path}/-/{kind}/{it.number}",
        "author": account(request, it.user),
        "created_at": stamp(it.created_at),
        "updated_at": stamp(it.updated_at),
    }


def dated_issue(request: Request, home: Repository, it: Issue) -> Json:
    return issue(it) | dated_fields(request, home, it)


def label_event(request: Request, it: Change) -> Json:
    return {
        "id": it.id,
        "user": None if it.user in request.forge.deleted_users else user(it.user),
        "created_at": stamp(time_of(it.id)),
        "label": {"name": it.label},
        "action": "add" if it.kind == "labeled" else "remove",
    }


def listed_request(request: Request, home: Repository, it: Pull) -> Json:
    status = MERGE_STATUSES[home.obstacle(it)] if it.state == "open" else "not_open"
    return issue(it) | {
        "id": it.id,
        "title": f"Draft: {it.title}" if it.is_draft else it.title,
        "web_url": f"{request.forge.url}/{home.path}/-/merge_requests/{it.number}",
        "sha": it.head,
        "source_branch": it.branch,
        "target_branch": it.base,
        "source_project_id": home.id,
        "target_project_id": home.id,
        "draft": it.is_draft,
        "reviewers": [user(name) for name in it.reviewers],
        "has_conflicts": status == "conflict",
        "merge_status": "cannot_be_merged" if status == "conflict" else "can_be_merged",
        "detailed_merge_status": status,
        "merge_when_pipeline_succeeds": it.auto_merge,
    }


def merge_request(request: Request, home: Repository, it: Pull) -> Json:
    commit = it.merged_result or it.head
    states = {status.state for status in home.statuses_on(commit)}
    worst = next((state for state in ("pending", "failure", "success") if state in states), None)
    pipeline = worst and {
        "id": it.id,
        "sha": commit,
        "ref": f"refs/merge-requests/{it.number}/merge" if it.merged_result else it.branch,
        "status": STATES[worst],
        "web_url": f"{request.forge.url}/{home.path}/-/pipelines/{it.id}",
        "yaml_errors": None,
    }
    return listed_request(request, home, it) | {"head_pipeline": pipeline}


def dated_request(request: Request, home: Repository, it: Pull) -> Json:
    reply = merge_request(request, home, it) | dated_fields(request, home, it)
    if branch := it.fork_branch:
        fork = None if it.user in request.forge.deleted_users else it.id
        reply |= {"source_branch": branch, "source_project_id": fork}
    return reply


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


def note(it: Comment, is_system: bool = False) -> Json:
    return {
        "id": it.id,
        "type": None,
        "body": it.body,
        "author": user(it.user),
        "created_at": TIME,
        "system": is_system,
        "resolvable": False,
    }


def diff_note(thread: Thread, it: Comment) -> Json:
    # GitLab moves a position along while its lines are unchanged. Here it never moves.
    position = {
        "position_type": "text",
        "head_sha": thread.head,
        "old_path": thread.path,
        "new_path": thread.path,
        "old_line": None,
        "new_line": thread.line,
    }
    more = {"type": "DiffNote", "resolvable": True, "resolved": thread.is_resolved}
    return note(it) | more | {"position": position}


def discussions(it: Pull) -> list[Json]:
    alone = [note(comment) for comment in it.comments]
    for review in it.reviews:
        if review.verdict != "draft":
            alone += [note(review.summary)] if review.summary.body else []
            record = Comment(review.user, VERDICTS[review.verdict][1], id=review.id)
            alone.append(note(record, is_system=True))
        if review.dismissal:
            again = Comment("owner", f"requested review from @{review.user}", id=review.dismissal)
            alone.append(note(again, is_system=True))
    groups = [(True, [each]) for each in alone] + [
        (False, [diff_note(thread, comment) for comment in thread.comments])
        for thread in it.threads
        if not it.is_draft_comment(thread.comments[0])
    ]
    return [
        {"id": f"{notes[0]['id']:040x}", "individual_note": is_alone, "notes": notes}
        for is_alone, notes in sorted(groups, key=lambda group: group[1][0]["id"])
    ]


def dated_notes(request: Request, on: Issue) -> list[Json]:
    if isinstance(on, Pull):
        bare = [each for discussion in discussions(on) for each in discussion["notes"]]
    else:
        bare = [note(comment) for comment in on.comments] + [
            note(Comment(it.user, EDIT_NOTES[it.kind], id=it.id), is_system=True)
            for it in on.changes
            if it.kind in EDIT_NOTES
        ]
    updates = {comment.id: comment.updated_at for comment in on.comments}

    def dated(reply: Json) -> Json:
        created = time_of(reply["id"])
        return reply | {
            "author": account(request, reply["author"]["username"]),
            "created_at": stamp(created),
            "updated_at": stamp(updates.get(reply["id"], created)),
            "noteable_type": "MergeRequest" if isinstance(on, Pull) else "Issue",
            "noteable_iid": on.number,
        }

    return [dated(reply) for reply in bare]


def reviewers(home: Repository, it: Pull) -> list[Json]:
    states = dict.fromkeys(it.reviewers, "unreviewed")
    for review in it.reviews:
        is_draft = review.verdict == "draft"
        # GitLab has no dismissal. To ask for the review again has that effect.
        if review.dismissal:
            states[review.user] = "unreviewed"
        elif review.user not in states and (is_draft or not home.settings.adds_reviewers):
            continue
        # Comments move every state on but an approval, even while they are drafts.
        elif states.get(review.user) != "approved" or review.verdict == "changes":
            states[review.user] = "review_started" if is_draft else VERDICTS[review.verdict][0]
    return [{"user": user(name), "state": to, "created_at": TIME} for name, to in states.items()]


def status(commit: str, it: Status) -> Json:
    return {
        "id": it.id,
        "sha": commit,
        "name": it.name,
        "status": STATES[it.state],
        "allow_failure": False,
        "description": it.description or None,
        "target_url": f"https://ci.example.test/{it.name}" if it.log is None else None,
    }


def trace(log: str) -> str:
    """A log as a runner with timestamps sends it. A `+` continues the line before."""
    lines = [
        "00O section_start:1767225600:step_script\r\x1b[0K",
        "00O+Executing the script",
        *(f"01O {line}" for line in log.splitlines()),
        "00O section_end:1767225600:step_script\r\x1b[0K",
    ]
    return "".join(f"2026-01-01T00:00:00.000000Z {line}\n" for line in lines)
