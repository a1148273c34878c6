"""Playing `retry`: from where a run stopped, from an earlier step, or with the user's own edits."""

from dataclasses import replace
from functools import cache
from typing import Any

from . import by_hand, keeping
from .agent import Site, prompt_for
from .answering import answer
from .attending import Command, Ending, Play, attend
from .files import is_tampered
from .oracle.checkout import Promise, take_snapshot
from .oracle.course import ACCEPTED, child_passes, with_second_turns
from .oracle.record import Record
from .oracle.retry import Departure, departure
from .recording import end_alone, promise_of, retry_record, take_over_push
from .steps import Prune, Retry, Task
from .world import CannotGoOn, World

REFUSED = 2
_REASON = "Plain is what we want"
# What `status` says of a run that has ended, and no retry may change.
_LASTING = ("disposition", "why", "attempts", "delivered")


def suits(world: World, step: Retry, earlier: Record) -> bool:
    if not earlier.is_final_known or earlier.has_need or keeping.touches_vault(earlier):
        return False
    if done := _finishers_of_story(world, earlier):
        # Only a retry that has finished the story, and is still kept, is sure to bar another.
        return any(r.earlier is earlier and r.has_succeeded and not r.is_pruned for r in done)
    start = departure(step, earlier, take_snapshot(world.repository))
    if start and start.course.node == ACCEPTED:
        # Another run may have made the same push since, or have moved its branch on.
        branches = {earlier.own_branch, *earlier.begun_branches}
        later = world.records[world.records.index(earlier) + 1 :]
        return not any(record.pushed_branch in branches for record in later)
    return bool(start)


def _finishers_of_story(world: World, earlier: Record) -> list[Record]:
    """The other runs that have delivered the same story."""
    others = [record for record in world.records if record is not earlier and record.pushed_branch]
    return [record for record in others if earlier.stories and record.stories == earlier.stories]


def retry(world: World, step: Retry, earlier: Record, play: Play) -> None:
    if _finishers_of_story(world, earlier):
        world.counts["retry of a story that is done"] += 1
        _expect_refusal(world, earlier, ["retry", earlier.run_id], "its story is done")
        return
    if step.by_hand and earlier.shares_git:
        # `fetch` makes no branch of work that lies in the user's repository already.
        step = replace(step, by_hand="folder")
    start = departure(step, earlier, take_snapshot(world.repository))
    assert start
    site = Site(earlier.project, earlier.on_fleet, start.is_in_place, start.is_in_place)
    args = _arguments(world, step, earlier, start)
    _count(world, step, earlier, start)
    if step.by_hand and any(edit.kind == "tamper" for edit in step.edits):
        world.counts["retry --files with a protected file"] += 1
        _expect_refusal(world, earlier, args, "the user has edited a protected file")
        return
    world.agents.prepare(step.task, site)
    record = _record(world, step, earlier, start)
    before = _status(world, earlier)
    passed = [u for u in earlier.task.units if child_passes(u, earlier.project, earlier.start)]
    children = {unit.name: world.agents.runs_of(unit) for unit in passed}

    @cache
    def find_id() -> str:
        after = _status(world, earlier)
        if changed := [key for key in _LASTING if after[key] != before[key]]:
            world.fault("earlier-run-changed", f"a retry changed {changed} of {earlier}")
        new = [run for run in after["retried_as"] if run not in before["retried_as"]]
        return str(new[0]) if len(new) == 1 else ""

    command = Command(
        lambda: world.start(args, site.project, site.on_fleet),
        site.project,
        site.on_fleet,
        _promise(record, site),
        held_task=step.task,
        find_id=find_id,
    )
    ending = attend(world, command, None if record.needs_approval else step.interruption, play)
    record.run_id = find_id()
    if not record.run_id:
        raise CannotGoOn("not-started", f"{earlier} names no one retry: {ending.result.said}")
    _judge_agents(world, record, earlier, ending)
    for name, runs in children.items():
        if world.agents.runs_of(name) != runs:
            world.fault("wrong-step", f"{record} started {name} again, which had passed")
    end_alone(world, record, answer(world, record, site, ending, step.replies, play))
    _judge_status(world, record, earlier, start.waiver)
    if step.prunes_earlier and not earlier.is_pruned:
        world.counts["prune the run that was retried"] += 1
        keeping.prune(world, Prune(number=step.number, back=0, everything=False), earlier)


def _arguments(world: World, step: Retry, earlier: Record, start: Departure) -> list[str]:
    args = ["retry", earlier.run_id]
    if start.waiver:
        return [*args, "--waive", start.waiver, _REASON]
    if step.by_hand:
        args += ["--files", by_hand.edit(world, step, earlier)]
    if start.step_name:
        args += ["--from", start.step_name]
    # A spawn's children go on with their own tasks.
    return args if earlier.task.units else [*args, prompt_for(step.task)]


def _record(world: World, step: Retry, earlier: Record, start: Departure) -> Record:
    course, only_delivers = start.course, start.course.node == ACCEPTED
    task = step.task
    if earlier.task.units:
        task = Task(task.name, units=with_second_turns(earlier.task).units)
    course.go(task)
    record = retry_record(earlier, task, course)
    record.is_in_place = record.shares_git = start.is_in_place
    if only_delivers:
        take_over_push(record, earlier)
    elif earlier.pushed_branch:
        # That branch has the earlier run's work, so a fork gets one of its own.
        record.continues = None
    if record.continues and not record.finishes:
        # A later revision may have moved the branch on, and then this push would not be forward.
        record.is_open = world.repository.origin_ref(record.continues) != record.head
    return record


def _promise(record: Record, site: Site) -> Promise:
    if not site.is_in_place:
        return Promise()
    if record.course.visited("work") or record.course.visited("second"):
        return promise_of([record.task], site, record.graph)
    return Promise(lambda files: [files])


def _status(world: World, record: Record) -> Any:
    return world.ask(["status", record.run_id], record.project, record.on_fleet)


def _expect_refusal(world: World, earlier: Record, args: list[str], why: str) -> None:
    before = _status(world, earlier)["retried_as"]
    with world.watching(Promise()):
        result = world.hexfleet(args, earlier.project, earlier.on_fleet)
    if result.code != REFUSED or _status(world, earlier)["retried_as"] != before:
        detail = f"a retry of {earlier} exited {result.code}, though {why}: {result.said}"
        raise CannotGoOn("not-refused", detail)


def _judge_agents(world: World, record: Record, earlier: Record, ending: Ending) -> None:
    """A retry starts the agents that its course has, and repeats none whose work was done."""
    course, runs_of = record.course, world.agents.runs_of
    for name, node in ((record.task.name, "work"), ("objector", "review")):
        has_run = record.run_id in runs_of(name)
        is_cut_off = node == "review" and ending.was_cancelled_mid_attempt
        if has_run != (course.visited(node) and not is_cut_off):
            did = "started" if has_run else "did not start"
            world.fault(
                "wrong-step", f"{record}, the retry of {earlier}, {did} the agent of `{node}`"
            )


def _judge_status(world: World, record: Record, earlier: Record, waiver: str) -> None:
    if record.status["retry_of"] != earlier.run_id:
        world.fault("untrue-status", f"status of {record} does not name {earlier}")
    if waiver and not any(one["reason"] == _REASON for one in record.status["waivers"]):
        world.fault("untrue-status", f"status of {record} lacks its waiver")


def _count(world: World, step: Retry, earlier: Record, start: Departure) -> None:
    if step.by_hand:
        way = f"--files {step.by_hand}"
    elif start.step_name:
        way = "--from an attempt" if start.step_name.startswith("att_") else "--from a node"
    elif start.waiver:
        way = f"--waive {start.waiver}"
    elif earlier.course.is_asking:
        way = "with an answer"
    else:
        way = f"at {start.course.node}"
    kinds = {
        way: True,
        "(all)": True,
        "that forks": earlier.has_succeeded,
        "in place": start.is_in_place,
        "of a cancelled run": earlier.status["disposition"] == "cancelled",
        "of a retry": earlier.earlier,
        "of a story": earlier.stories,
        "of a spawn": earlier.task.units,
        "of tampered work": is_tampered(earlier.project, earlier.final),
        "after a push that landed": earlier.pushed_branch and not earlier.has_succeeded,
    }
    world.counts.update(f"retry {kind}" for kind, applies in kinds.items() if applies)
