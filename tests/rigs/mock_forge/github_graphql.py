"""GitHub's GraphQL. It knows each query by one word in it."""

from . import github_replies as replies
from .ids import time_of
from .model import Change
from .web import Answer, Json, Request, found

# GraphQL gives each of these with the status 200.
FAULTS: dict[str, Json] = {
    "limit": {"type": "RATE_LIMIT", "message": "API rate limit already exceeded for user ID 2."},
    "older_limit": {"type": "RATE_LIMITED", "message": "API rate limit exceeded for user ID 2."},
    "crash": {"message": "Something went wrong while executing your query."},
    "forbidden": {"type": "FORBIDDEN", "message": replies.NOT_ACCESSIBLE},
    "old_server": {
        "extensions": {"code": "undefinedField"},
        "message": "Field 'isMergeQueueEnabled' doesn't exist on type 'PullRequest'",
    },
}


def answer(request: Request) -> Answer:
    request.forge.graphql += 1
    query, variables = request.body["query"], request.body["variables"]
    if "lastEditedAt" in query:
        return Answer(issue_history(request, **variables))
    return Answer(about_pull(request, query, variables))


def issue_history(request: Request, owner: str, name: str, number: int) -> Json:
    home = request.forge.repositories[f"{owner}/{name}"]
    if home.settings.graphql_fault:
        return {"errors": [FAULTS[home.settings.graphql_fault]]}
    changes = home.issues[number].changes

    def when(kind: str) -> list[str]:
        return [replies.stamp(time_of(it.id)) for it in changes if it.kind == kind]

    def labelling(it: Change) -> Json:
        account = replies.account(request, it.user)
        login = it.user.removesuffix("[bot]")
        actor = {"__typename": account["type"], "login": login, "databaseId": account["id"]}
        return {
            "id": f"LE_{it.id}",
            "createdAt": replies.stamp(time_of(it.id)),
            "label": {"name": it.label},
            "actor": None if it.user in request.forge.deleted_users else actor,
        }

    told = {
        "lastEditedAt": max(when("body"), default=None),
        "titles": {"nodes": [{"createdAt": at} for at in when("title")[-1:]]},
        "labellings": {"nodes": [labelling(it) for it in changes if it.kind == "labeled"][-100:]},
    }
    return {"data": {"repository": {"issue": told}}}


def about_pull(request: Request, query: str, variables: Json) -> Json:
    given = variables.get("input", {})
    _, id, number, *_ = (given.get("pullRequestId") or variables["id"]).split("_")
    repository = request.forge.repositories[id]
    pull, settings = found(repository.pulls.get(int(number))), repository.settings

    if settings.graphql_fault:
        return {"errors": [FAULTS[settings.graphql_fault]]}
    if "reviewThreads" in query:
        nodes = [
            {"isResolved": it.is_resolved, "comments": {"nodes": [{"fullDatabaseId": str(it.id)}]}}
            for it in pull.threads
        ]
        return {"data": {"node": {"pullRequest": {"reviewThreads": {"nodes": nodes}}}}}
    if "isMergeQueueEnabled" in query:
        node = {"isMergeQueueEnabled": settings.merge_queue, "isInMergeQueue": pull.is_queued}
        return {"data": {"node": node}}

    name = "enqueuePullRequest" if "enqueuePullRequest" in query else "enablePullRequestAutoMerge"
    if pull.state != "open" or pull.is_draft:
        why = f"Pull request is {'a draft' if pull.is_draft else 'closed'}"
    elif given["expectedHeadOid"] != pull.head:
        why = "The head of the pull request is not the expected one"
    elif name == "enqueuePullRequest":
        pull.enqueue()
        why = None
    elif not settings.auto_merge:
        why = "Auto merge is not allowed for this repository"
    elif repository.obstacle(pull) is None:
        why = f"Pull request Pull request is in {replies.mergeable_state(repository, pull)} status"
    else:
        pull.auto_merge, why = True, None
    if why:
        return {"data": {name: None}, "errors": [{"type": "UNPROCESSABLE", "message": why}]}
    return {"data": {name: {"clientMutationId": None}}}
