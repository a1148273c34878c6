"""Playing the steps that start runs, and recording what each run's work must be."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from .agent import Site, prompt_for
from .attending import Command, Ending, attend
from .edits import edited
from .files import (
    Tree,
    after_commands,
    check_would_pass,
    differences,
    is_tampered,
    visible,
    write_tree,
)
from .oracle.checkout import Promise, take_snapshot
from .oracle.record import Record
from .processes import Process
from .steps import (
    HIDES_WORK,
    LEAVES_CONFLICT,
    Batch,
    Deliver,
    Drive,
    Person,
    Revise,
    Run,
    Step,
    Task,
)
from .world import CannotGoOn, World

Play = Callable[[Step], None]


def run(world: World, step: Run, play: Play) -> None:
    repository, task = world.repository, step.task
    on_fleet, is_in_place = step.place.startswith("fleet"), step.place == "in place"
    site = Site(step.project, on_fleet, is_in_place, shares_git=not on_fleet)
    world.agents.prepare(task, site)
    args = ["run", step.graph, "-p", prompt_for(task), "--deliver", step.deliver]
    if step.place == "fleet --repo":
        args += ["--repo", str(repository.origin), "--ref", "main"]
        head = repository.origin_ref("main")
    else:
        args += ["--worktree", step.base] * ("worktree" in step.place)
        head = world.store.keep_users_commit(step.base)
    takes_users_files = step.place in ("in place", "fleet")
    start = _users_files(world) if takes_users_files else world.store.read(head)
    git = repository.checkout / ".git"
    variables = {"GIT_DIR": str(git), "GIT_INDEX_FILE": str(git / "index")}

    command = Command(
        lambda: world.start(args, step.project, on_fleet, variables if step.from_hook else None),
        step.project,
        on_fleet,
        _promise([task], site, step.graph),
        held_task=task.with_units()[-1],
        find_id=lambda: world.agents.runs_of(task)[-1],
    )
    ending = attend(world, command, step.interruption, play)
    record = _new_record(task, site, step.graph, step.deliver, head, start)
    _end_alone(world, record, ending)
    if is_in_place:
        _end_in_place(world, record, ending)
    if task.units and not on_fleet and record.status["disposition"] == "succeeded":
        refs = repository.git("for-each-ref", "--format=%(refname)").split()
        for unit in task.units:
            if not any(f"refs/heads/hex/{child}" in refs for child in world.agents.runs_of(unit)):
                world.fault("no-child-branch", f"the checkout has no branch of {unit.name}")


def revise(world: World, step: Revise, earlier: Record, play: Play) -> None:
    site = Site(earlier.project, earlier.on_fleet)
    world.agents.prepare(step.task, site)
    if earlier.pushed_branch:
        continues = earlier.pushed_branch if earlier.deliver == "branch" else None
        head = world.repository.origin_ref(continues or "main")
        start = world.store.read(head)
    else:
        continues, head, start = earlier.continues, earlier.head, visible(earlier.final)
    record = _new_record(step.task, site, earlier.graph, earlier.deliver, head, start)
    record.continues, record.stories = continues, earlier.stories
    if not earlier.pushed_branch:
        record.last_head = earlier.last_head
        record.commits_vault |= earlier.commits_vault
        record.earlier_bases = [earlier.start, world.store.read(head), *earlier.earlier_bases]
        # A later revision may have moved the branch on, and then this push would not be forward.
        record.is_open = bool(continues) and world.repository.origin_ref(str(continues)) != head

    folder = world.another_folder(site.project) if step.elsewhere else site.project
    args = ["revise", earlier.run_id, prompt_for(step.task)]
    command = Command(
        lambda: world.start(args, folder, site.on_fleet),
        site.project,
        site.on_fleet,
        _promise([step.task], site),
        held_task=step.task,
        find_id=lambda: world.agents.runs_of(step.task)[-1],
    )
    ending = attend(world, command, step.interruption, play)
    # A revision that starts from tampered files may be stopped before its agent.
    may_refuse = is_tampered(site.project, start)
    if not (may_refuse and not world.agents.runs_of(step.task)):
        _end_alone(world, record, ending)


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

    args = ["drive", "--all", "--deliver", step.deliver]
    # A local drive that is held must be at rest, since the user may run `git gc` meanwhile.
    args += ["--max", "1" if step.interruption and not site.on_fleet else "2"]
    head, earlier_runs = repository.origin_ref("main"), _runs_so_far(world, step.tasks)
    command = Command(
        lambda: world.start(args, site.project, site.on_fleet),
        site.project,
        site.on_fleet,
        _promise(step.tasks, site),
        held_task=step.tasks[-1],
        find_id=find_drive,
        when_held=remove_stories,
    )
    ending = attend(world, command, step.interruption, play)
    remove_stories()

    need: Record | None = None
    states = []
    for task, path in zip(step.tasks, stories, strict=True):
        delivered = need.status["delivered"] if need else None
        base = delivered["commit"] if delivered else head
        record = _new_record(task, site, "plain", step.deliver, base, world.store.read(base))
        record.stories, record.has_need = (*(need.stories if need else ()), path), bool(need)
        if need and not delivered:
            record.barred = "the story that it needs was not delivered"
        may_not_start = is_repeat or ending.was_cancelled or bool(record.barred)
        if _end_among_others(world, record, ending, command, earlier_runs):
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
    head, start = world.store.keep_users_commit("HEAD"), _users_files(world)
    batch_id = ""

    def begin() -> Process:
        nonlocal batch_id
        args = ["batch", "plain", "--tasks", str(file), "--deliver", step.deliver, "--detach"]
        batch_id = world.ask(args, step.project, True)["batch_id"]
        return world.start(["batch", "wait", batch_id], step.project, True)

    def retry() -> Process:
        return world.start(["batch", batch_id, "--retry-failed"], step.project, True)

    for launch in [begin, retry] if step.again else [begin]:
        command = Command(
            launch, step.project, True, Promise(), step.tasks[-1], lambda: batch_id, is_batch=True
        )
        earlier_runs = _runs_so_far(world, step.tasks)
        ending = attend(world, command, step.interruption if launch is begin else None, play)
        for task in step.tasks:
            record = _new_record(task, site, "plain", step.deliver, head, start)
            has_run = _end_among_others(world, record, ending, command, earlier_runs)
            if not has_run and launch is begin and not ending.was_cancelled:
                raise CannotGoOn("not-started", f"{task.name} never ran: {ending.result.said}")


def _users_files(world: World) -> Tree:
    return visible(take_snapshot(world.repository).files)


def _runs_so_far(world: World, tasks: Sequence[Task]) -> set[str]:
    return {run for task in tasks for run in world.agents.runs_of(task)}


def _after_agents(task: Task, project: str, tree: Tree) -> Tree:
    if task.habit in HIDES_WORK:
        return tree
    children = [edited(project, tree, unit.edits) for unit in task.units]
    if any(is_tampered(project, c) or not check_would_pass(project, c) for c in children):
        # A join merges nothing unless every child passes.
        return tree
    return edited(project, tree, [edit for agent in task.with_units() for edit in agent.edits])


def _new_record(
    task: Task, site: Site, graph: str, deliver: Deliver, head: str, start: Tree
) -> Record:
    project = site.project
    worked = _after_agents(task, project, start)
    final = after_commands(graph, project, worked)
    record = Record(task, project, site.on_fleet, graph, deliver, head, start, final)
    record.is_in_place = site.is_in_place
    record.commits_vault = task.habit == "commits everything" and not site.shares_git
    if task.units and worked is start:
        record.barred = "one of its children does not pass"
    # Tampering ends a run at once, which may be before or after its command node.
    stops_early = is_tampered(project, worked) and final != worked
    record.is_final_known = not stops_early and task.habit not in HIDES_WORK + LEAVES_CONFLICT
    return record


def _promise(tasks: Sequence[Task], site: Site, graph: str = "plain") -> Promise:
    """What may change in the user's checkout while these agents work."""
    may_change = set()
    habits = {agent.habit for task in tasks for agent in task.with_units()}
    if "redirects origin" in habits and not site.on_fleet:
        may_change.add("global config")
    # Children are sealed off, so only the first agent's own habit reaches the user's repository.
    habit = tasks[0].habit if site.shares_git else "none"
    if habit == "redirects origin":
        may_change.add("config")
    elif habit == "leaves its work in a stash":
        may_change.add("stash")
    elif habit in ("switches branch", "leaves its work on a branch"):
        may_change.add(f"refs/heads/agent/{tasks[0].name}")
    if not site.is_in_place:
        return Promise(may_change=frozenset(may_change))
    if habit in ("commits", "commits everything", "switches branch"):
        may_change |= {"index", "HEAD", "refs/heads/"}
    elif habit == "stashes and pops":
        may_change.add("index")

    def stages(before: Tree) -> list[Tree]:
        worked = _after_agents(tasks[0], site.project, before)
        done = [worked, after_commands(graph, site.project, worked)]
        # A join that has not happened yet, or never does, leaves the files as they were.
        return [*done, before] if tasks[0].units else done

    return Promise(stages, frozenset(may_change), may_rewrite_line_ends=True)


def _end_alone(world: World, record: Record, ending: Ending) -> None:
    """Completes the record of the only run that a command started."""
    runs = world.agents.runs_of(record.task)
    if not runs:
        raise CannotGoOn("not-started", f"{record.task.name} never ran: {ending.result.said}")
    record.exit_code = ending.result.code
    _end(world, record, runs[-1], ending, was_held=True)


def _end_in_place(world: World, record: Record, ending: Ending) -> None:
    """What the user adds to the checkout during a run in place becomes part of that run's files."""
    record.last_head = world.store.keep_users_commit("HEAD")
    for step in ending.interruption.meanwhile if ending.interruption else ():
        if isinstance(step, Person) and step.act == "user edits":
            record.final = edited(step.project, record.final, step.edits)
            # A run that does not get as far as its check may never look at the files again.
            record.is_final_known &= not record.barred
    if record.is_final_known and (wrong := differences(visible(record.final), _users_files(world))):
        world.fault("users-files", f"after {record}, the checkout {wrong}")


def _end_among_others(
    world: World, record: Record, ending: Ending, command: Command, earlier_runs: set[str]
) -> bool:
    """Completes the record of a story or a batch's task. Says whether that has run at all."""
    runs = [run for run in world.agents.runs_of(record.task) if run not in earlier_runs]
    if len(runs) > 1:
        world.fault("started-twice", f"{record.task.name} has the runs {runs}")
    if runs:
        _end(world, record, runs[-1], ending, was_held=record.task is command.held_task)
    else:
        record.status = {"delivered": None}
    return bool(runs)


def _end(world: World, record: Record, run_id: str, ending: Ending, was_held: bool) -> None:
    record.run_id, record.was_interrupted = run_id, bool(ending.interruption)
    record.status = world.ask(["status", run_id], record.project, record.on_fleet)
    if record.status["disposition"] is None:
        raise CannotGoOn("not-ended", f"{record} has not ended: {ending.result.said}")
    record.is_open |= ending.was_cancelled
    if ending.was_cancelled_mid_attempt and was_held:
        record.barred = "it was cancelled while its agent worked"
        # A crash loses the edits of an attempt on a copy, and later nodes have not run.
        was_killed = getattr(ending.interruption, "blow", "") == "kill -9"
        record.is_final_known &= record.graph == "plain" and (record.on_fleet or not was_killed)
    elif ending.was_cancelled and record.exit_code is None:
        # It is one of several runs, and `cancel` may have met it at any point.
        record.is_final_known = False
    world.unjudged.append(record)
