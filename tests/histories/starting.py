"""Playing `run` and `revise`, which each start one run."""

from contextlib import nullcontext

from .agent import Site, prompt_for
from .answering import answer
from .attending import Command, Ending, Play, attend
from .files import is_tampered, visible
from .oracle.record import Record
from .recording import end_alone, new_record, promise_of
from .steps import Revise, Run, Task
from .world import CannotGoOn, World


def run(world: World, step: Run, play: Play) -> None:
    repository, task = world.repository, step.task
    on_fleet, is_in_place = step.place.startswith("fleet"), step.place == "in place"
    site = Site(step.project, on_fleet, is_in_place, shares_git=not on_fleet)
    world.agents.prepare(task, site)
    args = ["run", step.graph, "-p", prompt_for(task), "--deliver", step.deliver]
    args += ["--questions"] * step.questions + ["--approve"] * step.approve
    if step.place == "fleet --repo":
        args += ["--repo", str(repository.origin), "--ref", "main"]
        head = repository.origin_ref("main")
    else:
        args += ["--worktree", step.base] * ("worktree" in step.place)
        head = world.store.keep_users_commit(step.base)
    takes_users_files = step.place in ("in place", "fleet")
    start = world.users_files() if takes_users_files else world.store.read(head)
    git = repository.checkout / ".git"
    variables = {"GIT_DIR": str(git), "GIT_INDEX_FILE": str(git / "index")}

    command = Command(
        lambda: world.start(args, step.project, on_fleet, variables if step.from_hook else None),
        step.project,
        on_fleet,
        promise_of([task], site, step.graph),
        held_task=task.with_units()[-1],
        find_id=lambda: world.agents.runs_of(task)[-1],
    )
    with repository.origin_refusing() if step.origin_refuses else nullcontext():
        ending = attend(world, command, step.interruption, play)
    record = new_record(task, site, step.graph, step.deliver, head, start)
    record.run_id, record.needs_approval = _run_of(world, task, ending), step.approve
    ending = answer(world, record, site, ending, step.replies, play, step.questions)
    end_alone(world, record, ending)
    if step.origin_refuses:
        world.counts["origin refuses a push"] += 1
        record.is_open = True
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
    record = new_record(step.task, site, earlier.graph, earlier.deliver, head, start)
    record.continues, record.stories = continues, earlier.stories
    record.needs_approval = earlier.needs_approval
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
        promise_of([step.task], site),
        held_task=step.task,
        find_id=lambda: world.agents.runs_of(step.task)[-1],
    )
    # A run that waits for a look does not get to an interruption's moment in one command.
    ending = attend(world, command, None if record.needs_approval else step.interruption, play)
    # A revision that starts from tampered files may be stopped before its agent.
    may_refuse = is_tampered(site.project, start)
    if not (may_refuse and not world.agents.runs_of(step.task)):
        record.run_id = _run_of(world, step.task, ending)
        end_alone(world, record, answer(world, record, site, ending, step.replies, play))


def _run_of(world: World, task: Task, ending: Ending) -> str:
    runs = world.agents.runs_of(task)
    if not runs:
        raise CannotGoOn("not-started", f"{task.name} never ran: {ending.result.said}")
    return runs[-1]
