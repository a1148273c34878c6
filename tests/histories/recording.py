"""Recording what a run's work must be, what it may do to the checkout, and how it ended."""

from collections.abc import Sequence

from .agent import Site
from .attending import Ending
from .edits import edited
from .files import Tree, after_commands, differences, is_tampered, nodes_of, visible
from .oracle.checkout import Promise, take_snapshot
from .oracle.course import Course, after_agents
from .oracle.record import Record
from .steps import HIDES_WORK, LEAVES_CONFLICT, Deliver, Person, Task
from .world import CannotGoOn, World


def new_record(
    task: Task, site: Site, graph: str, deliver: Deliver, head: str, start: Tree
) -> Record:
    course = Course(graph, site.project, start)
    course.go(task)
    record = Record(task, site.project, site.on_fleet, graph, deliver, head, start, course)
    record.is_in_place, record.shares_git = site.is_in_place, site.shares_git
    record.commits_vault = task.habit == "commits everything" and not site.shares_git
    record.is_final_known = (
        not may_stop_late(course) and task.habit not in HIDES_WORK + LEAVES_CONFLICT
    )
    return record


def may_stop_late(course: Course) -> bool:
    """Tampering ends a run at once, which may be before or after its command node."""
    later = after_commands(course.graph, course.project, course.files)
    return is_tampered(course.project, course.files) and later != course.files


def retry_record(earlier: Record, task: Task, course: Course) -> Record:
    """A retry carries the whole work of `earlier`, so it has the same base and delivery."""
    record = Record(
        task,
        earlier.project,
        earlier.on_fleet,
        earlier.graph,
        earlier.deliver,
        earlier.head,
        earlier.start,
        course,
        last_head=earlier.last_head,
        continues=earlier.continues,
        earlier_bases=earlier.earlier_bases,
        stories=earlier.stories,
        commits_vault=earlier.commits_vault,
        needs_approval=earlier.needs_approval,
        approved=earlier.approved,
        earlier=earlier,
    )
    record.is_final_known = not may_stop_late(course)
    return record


def take_over_push(record: Record, earlier: Record) -> None:
    """For a retry that has only the delivery left."""
    record.begun_branches = (earlier.own_branch, *earlier.begun_branches)
    record.finishes = earlier if earlier.pushed_branch else None


def promise_of(tasks: Sequence[Task], site: Site, graph: str = "plain") -> Promise:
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
        worked = after_agents(tasks[0], site.project, before)
        done = [worked, after_commands(graph, site.project, worked)]
        # A join that has not happened yet, or never does, leaves the files as they were.
        return [*done, before] if tasks[0].units else done

    return Promise(stages, frozenset(may_change), may_rewrite_line_ends=True)


def end_alone(world: World, record: Record, ending: Ending) -> None:
    """Completes the record of the only run that a command started."""
    record.exit_code = ending.result.code
    end(world, record, record.run_id, ending, was_held=True)
    if record.is_in_place:
        _end_in_place(world, record, ending)


def _end_in_place(world: World, record: Record, ending: Ending) -> None:
    """What the user adds to the checkout during a run in place becomes part of that run's files."""
    record.last_head = world.store.keep_users_commit("HEAD")
    record.left = take_snapshot(world.repository)
    for step in ending.interruption.meanwhile if ending.interruption else ():
        if isinstance(step, Person) and step.act == "user edits":
            record.course.files = edited(step.project, record.final, step.edits)
            # The model has the later attempts begin without this edit, so none is gone back to.
            del record.course.attempts[1:]
            # A run that does not get as far as its check may never look at the files again.
            is_stopped = record.barred or is_tampered(record.project, record.final)
            record.is_final_known &= not is_stopped
    found = visible(record.left.files)
    if record.is_final_known and (wrong := differences(visible(record.final), found)):
        world.fault("users-files", f"after {record}, the checkout {wrong}")


def end(world: World, record: Record, run_id: str, ending: Ending, was_held: bool) -> None:
    record.run_id = run_id
    record.was_interrupted |= bool(ending.interruption)
    record.status = world.ask(["status", run_id], record.project, record.on_fleet)
    if record.status["disposition"] is None:
        raise CannotGoOn("not-ended", f"{record} has not ended: {ending.result.said}")
    record.is_open |= ending.was_cancelled
    has_objection = record.course.node == "review" and not ending.was_cancelled
    if has_objection and record.is_final_known and not record.status["findings"]:
        world.fault("untrue-status", f"status of {record} lacks its reviewer's finding")
    if ending.was_cancelled_mid_attempt and was_held:
        record.veto = "it was cancelled while its agent worked"
        record.course.cut_short()
        # A crash loses the edits of an attempt on a copy, and later nodes have not run.
        was_killed = getattr(ending.interruption, "blow", "") == "kill -9"
        has_second = "second" in nodes_of(record.graph)
        record.is_final_known &= not has_second and (record.on_fleet or not was_killed)
    elif ending.was_cancelled and record.exit_code is None:
        # It is one of several runs, and `cancel` may have met it at any point.
        record.is_final_known = False
    world.unjudged.append(record)
