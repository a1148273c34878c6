"""Answering runs that wait at an agent's question or a last look."""

import signal
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from .agent import Site, prompt_for, question_of
from .attending import Command, Ending, Play
from .edits import edited
from .files import visible
from .oracle.checkout import Promise
from .oracle.course import ACCEPTED
from .oracle.record import Record
from .processes import Result, wait_until
from .recording import may_stop_late, promise_of
from .steps import Person, Replies, Task
from .world import CannotGoOn, World

# The exit code of a command whose run waits for a person.
WAITING = 6

# What each run of a drive or a batch was told at its look.
Verdicts = dict[str, str]


def answer(
    world: World,
    record: Record,
    site: Site,
    ending: Ending,
    replies: Replies | None,
    play: Play,
    has_questions: bool = False,
) -> Ending:
    """Answers one run until it has ended, and takes its record along."""
    result, replies = ending.result, replies or Replies()
    if record.course.is_asking:
        result = _answer_question(world, record, site, result, replies, play, has_questions)
        replies = replace(replies, meanwhile=())
    while result.code == WAITING and record.needs_approval:
        result = _answer_look(world, record, site, replies, play)
        replies = Replies(verdict=replies.verdict)
    return replace(ending, result=result)


def _answer_question(
    world: World,
    record: Record,
    site: Site,
    result: Result,
    replies: Replies,
    play: Play,
    has_questions: bool,
) -> Result:
    status = world.ask(["status", record.run_id], site.project, site.on_fleet)
    if (result.code == WAITING) != has_questions:
        raise CannotGoOn("wrong-wait", f"{record} asked, and exited {result.code}: {result.said}")
    if question_of(record.task) not in str(status["question" if has_questions else "why"]):
        world.fault("question-lost", f"status of {record} does not have its agent's question")
    if not has_questions:
        world.counts["a question that nobody can answer"] += 1
        return result
    world.counts["respond to a question"] += 1
    _let_time_pass(world, record, replies, play)
    assert record.task.then
    return _send_to_agent(world, record, site, record.task.then)


def _answer_look(world: World, record: Record, site: Site, replies: Replies, play: Play) -> Result:
    status = world.ask(["status", record.run_id], site.project, site.on_fleet)
    if record.course.node != ACCEPTED or not status["last_look"]:
        raise CannotGoOn("wrong-wait", f"{record} waits, but not with accepted work at a look")
    shown = visible(record.final)
    if record.veto or (record.approved == shown and not record.earlier):
        raise CannotGoOn("wrong-wait", f"{record} waits again at a look that was answered")
    _let_time_pass(world, record, replies, play)
    if replies.comment:
        world.counts["a look: a comment"] += 1
        world.agents.prepare(replies.comment, site)
        record.course.node = "work"
        return _send_to_agent(world, record, site, replies.comment)
    world.counts[f"a look: {replies.verdict}"] += 1
    if replies.verdict == "abandon":
        record.veto = "it was abandoned at its look"
    else:
        # Only what was shown is approved, so files that have changed since need another look.
        record.approved = shown
        world.counts["a look: the files change first"] += shown != visible(record.final)
    result = _respond(world, record, replies.verdict, Promise(lambda files: [files]))
    if not record.veto and shown != visible(record.final) and result.code != WAITING:
        detail = f"the files of {record} changed at its look, and it was not shown again"
        raise CannotGoOn("not-shown-again", f"{detail}: {result.said}")
    return result


def _let_time_pass(world: World, record: Record, replies: Replies, play: Play) -> None:
    for step in replies.meanwhile:
        play(step)
        if record.is_in_place and isinstance(step, Person) and step.act == "user edits":
            record.course.files = edited(step.project, record.final, step.edits)
            # The check may run again for this, so the model no longer knows the attempts' numbers.
            record.was_interrupted = True
            del record.course.attempts[1:]
    if pushes := world.origin.unjudged_pushes():
        world.fault("unapproved", f"{record} still waits, and origin has {pushes}")


def _send_to_agent(world: World, record: Record, site: Site, task: Task) -> Result:
    record.course.go(task)
    record.is_final_known &= not may_stop_late(record.course)
    result = _respond(world, record, prompt_for(task), promise_of([task], site, record.graph))
    if world.agents.runs_of(task) != [record.run_id]:
        raise CannotGoOn("answer-lost", f"no agent of {record} got {task.name}: {result.said}")
    return result


def _respond(world: World, record: Record, text: str, promise: Promise) -> Result:
    where = (record.project, record.on_fleet)
    with world.watching(promise):
        world.ask(["respond", record.run_id, text], *where)
        return _wait(world, ["wait", record.run_id], where, lambda: [record.run_id])


def _waiting(world: World, where: tuple[str, bool], runs: Iterable[str]) -> list[str]:
    return [run for run in sorted(runs) if world.ask(["status", run], *where)["needs_answer"]]


def _wait(
    world: World, args: Sequence[str], where: tuple[str, bool], runs: Callable[[], Iterable[str]]
) -> Result:
    """`wait` takes five seconds to report a run that waits, so `status` is asked beside it."""
    process, next_look = world.start(args, *where), time.monotonic() + 0.5

    def has_stopped() -> bool:
        nonlocal next_look
        if process.has_ended() or time.monotonic() < next_look:
            return process.has_ended()
        is_waiting = bool(_waiting(world, where, runs()))
        next_look = time.monotonic() + 0.5
        return is_waiting

    wait_until(f"`{' '.join(args)}` to end, or a run to wait", has_stopped)
    if process.has_ended():
        return world.finish(process)
    process.send(signal.SIGKILL)
    return replace(world.finish(process), code=WAITING)


def answer_looks(
    world: World,
    command: Command,
    ending: Ending,
    replies: Replies | None,
    wait: Sequence[str],
    runs: Callable[[], Iterable[str]],
) -> tuple[Ending, Verdicts]:
    """Answers the looks of a drive or a batch one by one, so that the others must go on waiting."""
    where, result = (command.project, command.on_fleet), ending.result
    verdicts: Verdicts = {}
    with world.watching(command.promise):
        while result.code == WAITING:
            waiting = _waiting(world, where, runs())
            if not waiting or waiting[0] in verdicts:
                raise CannotGoOn("wrong-wait", f"no new look is open: {result.said}")
            pushed = {push.ref for push in world.origin.unjudged_pushes()}
            for run in waiting:
                if f"refs/heads/hex/{run}" in pushed:
                    world.fault("unapproved", f"{run} still waits, and origin has its branch")
            verdict = replies.verdict if replies and not verdicts else "approved"
            verdicts[waiting[0]] = verdict
            world.counts[f"a look in a drive or a batch: {verdict}"] += 1
            world.ask(["respond", waiting[0], verdict], *where)
            result = _wait(world, wait, where, runs)
    return replace(ending, result=result), verdicts


def note_verdict(record: Record, needs_approval: bool, verdicts: Verdicts) -> None:
    record.needs_approval = needs_approval
    if verdicts.get(record.run_id) == "approved":
        record.approved = visible(record.final)
    elif record.run_id in verdicts:
        record.veto = "it was abandoned at its look"
