"""The dangerous situations of retries, questions and last looks."""

from dataclasses import replace

from ..steps import Batch, Drive, History, Retry, Run, Step, Task
from .foresight import acts_of, has_edit, is_honest


def of_going_on(first: Step, between: History, second: Step) -> dict[str, object]:
    # Only a retry whose own agent is sure to do well shows that good work gets through.
    is_retry = isinstance(second, Retry) and is_honest(second.task) and not second.interruption
    retry = second if is_retry and isinstance(second, Retry) else None
    if isinstance(first, Run):
        found = _of_waiting(first)
        return found | _of_retry(first, between, retry) if retry and not first.approve else found
    if isinstance(first, Drive):
        is_blocked = len(first.tasks) == 1 and _gives_up(first.tasks[0])
        is_idle = len(first.tasks) == 1 and not first.tasks[0].edits and not first.interruption
        goes_on = retry and _goes_on(retry)
        return {
            "a story is retried": is_blocked and goes_on,
            "a story that changed nothing is retried": is_idle and goes_on,
        }
    assert isinstance(first, Batch)
    return {"a batch's task goes on": first.continues and any(map(_gives_up, first.tasks))}


def _of_waiting(run: Run) -> dict[str, object]:
    if not run.replies or run.deliver == "none":
        return {}
    acts, comment = acts_of(run.replies.meanwhile), run.replies.comment
    is_answered = run.questions and _recovers(run.task)
    is_shown = run.approve and run.graph != "objected" and (is_honest(run.task) or is_answered)
    is_approved = is_shown and run.replies.verdict == "approved"
    is_edited = run.place == "in place" and "user edits" in acts
    return {
        "a question is answered after other steps": is_answered and acts,
        "a look gets a comment": is_approved and comment and is_honest(comment),
        "a look is abandoned": is_shown and not is_approved and not comment,
        "the files change at a look": is_approved and is_edited and not (comment or run.questions),
    }


def _of_retry(run: Run, between: History, retry: Retry) -> dict[str, object]:
    if run.deliver == "none" or run.task.units or run.questions:
        return {}
    stop, goes_on = run.interruption, _goes_on(retry)
    is_good = is_honest(run.task) and run.graph != "objected"
    is_cancelled = is_good and stop and stop.cancels
    is_broken = has_edit(run.task, "break") and not stop and run.place != "in place"
    is_mended = has_edit(retry, "mend") and not has_edit(retry, "break", "tamper")
    is_untouched = all(act.startswith("colleague") or "gc" in act for act in acts_of(between))
    has_moved_on = "colleague pushes" in acts_of(between) and run.deliver == "merge"
    return {
        "a retry answers a question, after main has moved": (
            goes_on and run.task.stumble == "asks" and has_moved_on
        ),
        "a retry in the checkout, and prune": (
            goes_on and _gives_up(run.task) and run.place == "in place" and is_untouched
        )
        and retry.prunes_earlier,
        "a retry of a push that has landed": (
            goes_on and is_cancelled and stop and stop.moment == "after the push lands"
        )
        and getattr(stop, "blow", "") == "kill -9"
        and not run.place.startswith("fleet"),
        "a retry of a push that was refused": goes_on and is_good and run.origin_refuses,
        "a fork of a run that succeeded": (
            is_good and not stop and not run.origin_refuses and retry.goes_back and not retry.which
        ),
        "a review is waived": (
            run.graph == "objected" and is_honest(run.task) and not stop and retry.waives
        ),
        "broken work is mended in an opened folder": (
            is_broken and is_mended and run.graph != "objected" and retry.by_hand == "folder"
        ),
        "a commit on a fetched branch is handed back": (
            is_mended and retry.by_hand == "branch" and run.place.startswith("fleet")
        )
        and run.graph != "objected"
        and not stop
        and (is_broken or _recovers(run.task)),
        "a protected file is edited by hand": is_broken and has_edit(retry, "tamper"),
    }


def _goes_on(retry: Retry) -> bool:
    return not retry.goes_back and not retry.by_hand


def _recovers(task: Task) -> bool:
    """Whether it stumbles, and its work is sure to pass after its next turn."""
    return bool(task.then and is_honest(task.then) and is_honest(replace(task, stumble="")))


def _gives_up(task: Task) -> bool:
    return task.stumble == "gives up" and _recovers(task)
