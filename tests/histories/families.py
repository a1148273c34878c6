"""Playing `drive` and `batch`, which each start several runs."""

import json
from collections.abc import Sequence
from dataclasses import replace

from .agent import Site, prompt_for
from .answering import WAITING, Verdicts, answer_looks, note_verdict
from .attending import Command, Ending, Play, attend
from .files import Tree, write_tree
from .oracle.checkout import Promise
from .oracle.course import ACCEPTED
from .oracle.record import Record
from .processes import Process
from .recording import end, new_record, promise_of, retry_record, take_over_push
from .steps import Batch, Drive, Interruption, Task
from .world import CannotGoOn, World


def drive(world: World, step: Drive, play: Play) -> None:
    site = Site(step.project, step.on_fleet)
    stories: Tree = {}
    for task in step.tasks:
        world.agents.prepare(task, site)
        # Each project counts for itself, so the projects of a monorepo have stories of one name.
        world.stories_written[step.project] += 1
        number = world.stories_written[step.project]
        needs = f"needs: [story-{number - 1}]\n" * (step.chained and bool(stories))
        text = f"---\ntitle: Story {number}\n{needs}---\n{prompt_for(task)}\n"
        stories[f"{step.project}.hex/backlog/story-{number}.md"] = text.encode()
    _drive_once(world, step, site, stories, play, is_repeat=False)
    if step.again:
        world.people.restore_config()
        _drive_once(world, replace(step, interruption=None), site, stories, play, is_repeat=True)


def _drive_once(
    world: World, step: Drive, site: Site, stories: Tree, play: Play, is_repeat: bool
) -> None:
    repository = world.repository
    # The story files are in the checkout only while `drive` reads them, so that no later step
    # commits or drives them. One that the user has pulled since stays as it is.
    written = {p: text for p, text in stories.items() if not (repository.checkout / p).exists()}
    write_tree(repository.checkout, written)

    def remove_stories() -> None:
        while written:
            (repository.checkout / written.popitem()[0]).unlink()

    def find_drive() -> str:
        story = next(run for task in step.tasks for run in world.agents.runs_of(task))
        return str(world.ask(["status", story], site.project, site.on_fleet)["parent"])

    args = ["drive", "--all", "--deliver", step.deliver, *["--approve"] * step.approve]
    # A local drive that is held must be at rest, since the user may run `git gc` meanwhile.
    args += ["--max", "1" if step.interruption and not site.on_fleet else "2"]
    head, earlier_runs = repository.origin_ref("main"), _runs_so_far(world, step.tasks)
    command = Command(
        lambda: world.start(args, site.project, site.on_fleet),
        site.project,
        site.on_fleet,
        promise_of(step.tasks, site),
        held_task=step.tasks[-1],
        find_id=find_drive,
        when_held=remove_stories,
    )
    ending = attend(world, command, step.interruption, play)
    remove_stories()
    verdicts: Verdicts = {}
    if step.approve and ending.result.code == WAITING:
        wait = ["wait", find_drive()]
        ending, verdicts = answer_looks(
            world, command, ending, step.replies, wait, lambda: _runs_so_far(world, step.tasks)
        )

    need: Record | None = None
    states = []
    for task, path in zip(step.tasks, stories, strict=True):
        delivered = need.status["delivered"] if need else None
        base = delivered["commit"] if delivered else head
        record = new_record(task, site, "plain", step.deliver, base, world.store.read(base))
        record.stories, record.has_need = (*(need.stories if need else ()), path), bool(need)
        if need and not delivered:
            record.veto = "the story that it needs was not delivered"
        may_not_start = is_repeat or ending.was_cancelled or bool(record.barred)
        if _end_among_others(world, record, ending, command, earlier_runs):
            note_verdict(record, step.approve, verdicts)
            states.append(bool(record.status["delivered"]))
        elif not may_not_start:
            raise CannotGoOn("not-started", f"{task.name} was never driven: {ending.result.said}")
        need = record if step.chained else None
    if ending.result.code == 0 and not all(states):
        world.fault("false-success", "the drive exited 0, though a story was not delivered")


def batch(world: World, step: Batch, play: Play) -> None:
    site = Site(step.project, on_fleet=True)
    for task in step.tasks:
        world.agents.prepare(task, site)
    file = world.repository.folder / "tasks.json"
    file.write_text(json.dumps([{"prompt": prompt_for(task)} for task in step.tasks]))
    head, start = world.store.keep_users_commit("HEAD"), world.users_files()
    batch_id = ""

    def begin() -> Process:
        nonlocal batch_id
        args = ["batch", "plain", "--tasks", str(file), "--deliver", step.deliver, "--detach"]
        args += ["--approve"] * step.approve
        batch_id = world.ask(args, step.project, True)["batch_id"]
        return world.start(["batch", "wait", batch_id], step.project, True)

    def runs() -> list[str]:
        rows = world.ask(["batch", "status", batch_id], step.project, True)["tasks"]
        return [row["run_id"] for row in rows]

    def see_through(command: Command, interruption: Interruption | None) -> tuple[Ending, Verdicts]:
        ending = attend(world, command, interruption, play)
        if not step.approve:
            return ending, {}
        return answer_looks(world, command, ending, step.replies, ["batch", "wait", batch_id], runs)

    command = Command(
        begin, step.project, True, Promise(), step.tasks[-1], lambda: batch_id, is_batch=True
    )
    ending, verdicts = see_through(command, step.interruption)
    firsts = [new_record(task, site, "plain", step.deliver, head, start) for task in step.tasks]
    for record, run in zip(firsts, runs(), strict=True):
        if not world.agents.runs_of(record.task) and not ending.was_cancelled:
            raise CannotGoOn("not-started", f"{record.task.name} never ran: {ending.result.said}")
        record.run_id = run
        if _end_among_others(world, record, ending, command, set()):
            note_verdict(record, step.approve, verdicts)
    if not step.again:
        return

    # A retry may finish the push of an earlier run, so the pushes so far are settled first.
    world.judge_origin()
    flags = ["--retry-failed", *["--continue"] * step.continues]
    world.counts[f"batch {' '.join(flags)}"] += 1
    again = replace(
        command, start=lambda: world.start(["batch", batch_id, *flags], step.project, True)
    )
    earlier_runs = _runs_so_far(world, step.tasks)
    ending, verdicts = see_through(again, None)
    for earlier, run in zip(firsts, runs(), strict=True):
        has_failed = earlier.status.get("disposition") != "succeeded"
        started = [new for new in world.agents.runs_of(earlier.task) if new not in earlier_runs]
        if started not in ([], [run]):
            world.fault("started-twice", f"{earlier.task.name} has the runs {started}")
        if run == earlier.run_id:
            if has_failed and not earlier.pushed_branch and not earlier.status.get("push_in_doubt"):
                world.fault("not-retried", f"{earlier} was left alone: {ending.result.said}")
            continue
        if not has_failed:
            world.fault("started-twice", f"{earlier} had succeeded, and was retried as {run}")
        record = _retried_task(world, earlier, site, step.continues, has_agent=bool(started))
        end(world, record, run, ending, was_held=False)
        note_verdict(record, step.approve, verdicts)


def _retried_task(
    world: World, earlier: Record, site: Site, continues: bool, has_agent: bool
) -> Record:
    task = earlier.task
    if not continues:
        # An agent that has given up once makes only its later edits.
        task = task.then or task
        return new_record(task, site, "plain", earlier.deliver, earlier.head, earlier.start)
    world.counts["a batch's task goes on"] += 1
    if task.then:
        course = earlier.course.continued()
        course.go(task.then)
        return retry_record(earlier, task, course)
    # Edits may be repeated, so wherever `cancel` has met the run, it ends as a new one would.
    record = new_record(task, site, "plain", earlier.deliver, earlier.head, earlier.start)
    record.approved = earlier.approved
    # It has only some of a new run's attempts, so no later step goes back to one.
    record.course.attempts.clear()
    if record.course.node == ACCEPTED:
        take_over_push(record, earlier)
    is_past_agent = earlier.is_final_known and earlier.course.node != "work" and task.edits
    if has_agent and is_past_agent and earlier.status.get("disposition"):
        world.fault("wrong-step", f"the retry of {earlier} started its agent again")
    return record


def _runs_so_far(world: World, tasks: Sequence[Task]) -> set[str]:
    return {run for task in tasks for run in world.agents.runs_of(task)}


def _end_among_others(
    world: World, record: Record, ending: Ending, command: Command, earlier_runs: set[str]
) -> bool:
    """Completes the record of a story or a batch's task. Says whether that has run at all."""
    runs = [run for run in world.agents.runs_of(record.task) if run not in earlier_runs]
    if len(runs) > 1:
        world.fault("started-twice", f"{record.task.name} has the runs {runs}")
    if runs:
        end(world, record, runs[-1], ending, was_held=record.task is command.held_task)
    else:
        record.status = {"delivered": None}
    return bool(runs)
