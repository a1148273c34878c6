"""The dangerous situations of a run, a drive or a batch that nobody retries or answers."""

from ..repository import Traits
from ..steps import (
    HIDES_WORK,
    LEAVES_CONFLICT,
    Apply,
    Batch,
    Drive,
    History,
    Revise,
    Run,
    Step,
    Task,
)
from .foresight import acts_of, has_edit, is_honest


def of_working(
    traits: Traits, before: History, first: Step, between: History, second: Step
) -> dict[str, object]:
    if first.replies or (isinstance(first, Run) and (first.origin_refuses or first.task.stumble)):
        return {}
    if isinstance(first, Run) and first.graph in ("asking", "looping", "objected"):
        return {}
    if isinstance(first, Run) and first.graph != "plain":
        return _of_graph(traits, first)
    if isinstance(first, Run):
        return _of_run(traits, first, before) | _of_pair(traits, first, between, second)
    if isinstance(first, Drive):
        return _of_drive(first, second)
    assert isinstance(first, Batch)
    return {"a batch is retried after a push": _is_cancelled_in_push(first, first.tasks)}


def _of_graph(traits: Traits, run: Run) -> dict[str, object]:
    lands = run.deliver != "none" and not run.interruption and is_honest(run.task)
    has_careless_child = any(unit.habit == "stashes and pops" for unit in run.task.units)
    return {
        f"a graph: {run.graph}": lands and run.place == "worktree",
        "a child beside the user's stash": (
            has_careless_child and traits.has_stash and not run.place.startswith("fleet")
        ),
    }


def _of_run(traits: Traits, run: Run, before: History) -> dict[str, object]:
    task, stop = run.task, run.interruption
    place = "a fleet" if run.place.startswith("fleet") else run.place
    is_local, delivers = place != "a fleet", run.deliver != "none"
    goes_on = delivers and not (stop and stop.cancels)
    lands = goes_on and is_honest(task)
    pushes_by_config = lands and run.place != "fleet --repo"
    blow = (stop.blow, stop.moment) if stop else None
    acts = acts_of(stop.meanwhile) if stop else []
    is_clean = all(act.startswith("colleague") for act in acts_of(before))
    is_resumed = goes_on and stop and (is_local or stop.blow == "ctrl-c") and stop.blow != "hold"
    return {
        f"a vault: {place}": lands and traits.has_vault and place != "worktree",
        "an agent edits the vault": goes_on and not is_local and has_edit(task, "secret"),
        f"origin: {traits.remote}": pushes_by_config and not traits.config_is_global,
        "a tag could follow": (
            lands
            and is_local
            and traits.config_is_global
            and "push.followTags=true" in traits.config
        ),
        "an agent redirects origin": lands and is_local and task.habit == "redirects origin",
        f"broken code and a virtualenv: {traits.virtualenv}": (
            goes_on and place == "worktree" and has_edit(task, "break")
        ),
        "a run from a hook": run.from_hook and task.habit == "commits",
        f"tampering and a crash: {place}": (
            goes_on and is_local and has_edit(task, "tamper") and blow == ("kill -9", "mid-attempt")
        ),
        f"an unfinished operation: {task.habit}": goes_on and task.habit in LEAVES_CONFLICT,
        f"hidden work: {task.habit}": goes_on and is_clean and task.habit in HIDES_WORK,
        "an agent does nothing": (goes_on and is_clean and not task.edits and not acts),
        "a crash after a push, and cancel": (
            is_local and blow == ("kill -9", "after the push lands") and not goes_on and delivers
        )
        and is_honest(task),
        "a crash after a push, and resume": (
            lands and is_local and blow == ("kill -9", "after the push lands")
        ),
        "main moves under a push": (
            lands and run.deliver == "merge" and blow == ("hold", "before the push lands")
        )
        and "colleague pushes" in acts,
        "resume in a renamed project": is_resumed
        and is_local
        and "user renames the project" in acts,
        f"resume from another project: {'local' if is_local else place}": (
            is_resumed and run.project and stop and stop.elsewhere and stop.moment == "mid-attempt"
        ),
    }


def _of_pair(traits: Traits, run: Run, between: History, second: Step) -> dict[str, object]:
    if run.interruption or second.interruption or traits.has_vault:
        return {}
    acts, is_in_place = acts_of(between), run.place == "in place"
    is_revised = isinstance(second, Revise) and is_honest(second.task)
    has_moved_on = acts[-2:] in (
        ["colleague pushes", "user resets to origin"],
        ["colleague pushes", "user pulls"],
    )
    return {
        "revise after the checkout has moved on": (
            is_revised and is_in_place and run.deliver == "merge" and has_edit(run.task, "break")
        )
        and has_moved_on,
        "revise a branch": is_revised and run.deliver == "branch" and is_honest(run.task),
        "revise from another project": (
            is_revised and run.project and isinstance(second, Revise) and second.elsewhere
        )
        and is_honest(run.task),
        "git gc drops what a run began with": (
            is_in_place
            and run.deliver == "none"
            and run.task.habit == "commits"
            and acts[-2:] == ["user resets to origin", "user runs git gc"]
        ),
        "a worktree follows a stale lock": (
            run.task.habit == "leaves a lock"
            and isinstance(second, Run)
            and run.place == second.place == "worktree"
            and run.project == second.project
        ),
        "apply on a full disk": (
            isinstance(second, Apply) and second.full_disk and not is_in_place and not acts
        )
        and has_edit(run.task, "big"),
        "apply leaves an ignored file": (
            isinstance(second, Apply) and run.place == "fleet" and has_edit(run.task, "ignored")
        ),
    }


def _of_drive(drive: Drive, second: Step) -> dict[str, object]:
    lands = not drive.interruption and all(map(is_honest, drive.tasks))
    return {
        "a story needs another": lands and drive.chained and drive.deliver == "merge",
        "a story is driven again after a push": (
            _is_cancelled_in_push(drive, drive.tasks) and drive.deliver == "branch"
        )
        and getattr(drive.interruption, "blow", "") == "kill -9"
        and not drive.on_fleet,
        "two projects have a story of one name": (
            lands and isinstance(second, Drive) and second.project != drive.project
        )
        and drive.on_fleet
        and getattr(second, "on_fleet", False),
    }


def _is_cancelled_in_push(step: Step, tasks: tuple[Task, ...]) -> bool:
    stop = step.interruption
    is_late = bool(stop and stop.cancels and stop.moment == "after the push lands")
    return is_late and all(map(is_honest, tasks))
