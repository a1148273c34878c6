"""Playing one history in a folder of its own, with the oracle's judgement after each step."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import families, keeping, retrying, starting
from .fleet import Fleet
from .oracle import Fault
from .oracle.record import Record
from .processes import Hang, end_processes_of
from .repository import Repository, Traits
from .steps import Apply, Batch, Drive, FollowUp, History, Person, Prune, Retry, Revise, Run, Step
from .world import CannotGoOn, World


@dataclass(frozen=True)
class Stage:
    """What all histories share."""

    binary: Path
    fleet: Fleet
    folder: Path
    ignored_kinds: frozenset[str]
    verbose: bool
    keeps_folders: bool


@dataclass(frozen=True)
class Outcome:
    faults: list[Fault]
    # The number of the step that they followed, or None for the checks at the end.
    step: int | None
    counts: Counter[str]
    landed: Counter[str]


def play_history(stage: Stage, traits: Traits, history: History) -> Outcome:
    folder = Path(tempfile.mkdtemp(prefix="h", dir=stage.folder))
    try:
        world = World(stage.binary, stage.fleet, Repository(folder, traits), stage.verbose)
        for step in (*history, None):
            try:
                if step:
                    _play_and_judge(world, step)
                else:
                    keeping.check_what_is_kept(world)
                    keeping.check_pruning_all(world)
                can_go_on = True
            except CannotGoOn as error:
                world.faults.append(error.fault)
                can_go_on = False
            except Hang as error:
                world.fault("hang", str(error))
                can_go_on = False
            faults = [fault for fault in world.faults if fault.kind not in stage.ignored_kinds]
            if faults or not can_go_on:
                break
        return Outcome(faults, step.number if step else None, world.counts, world.origin.landed)
    finally:
        end_processes_of(folder)
        if not stage.keeps_folders:
            shutil.rmtree(folder, ignore_errors=True)


def _play_and_judge(world: World, step: Step) -> None:
    if isinstance(step, Person):
        _play(world, step)
        return
    branches = _run_branches(world)
    try:
        _play(world, step)
    finally:
        for kind, task in world.agents.take_complaints():
            world.fault(kind, f"the agent of {task} saw that")
    world.judge_origin()
    for branch in sorted(branches - _run_branches(world)):
        world.fault("users-refs", f"{branch}, of an earlier run, was deleted")
    world.people.restore_config()
    world.people.tidy_up()


def _run_branches(world: World) -> set[str]:
    if not world.records:
        return set()
    listed = world.repository.git("for-each-ref", "--format=%(refname)", "refs/heads/hex/")
    return set(listed.split())


def _play(world: World, step: Step) -> None:
    def play(inner: Step) -> None:
        _play(world, inner)

    match step:
        case Person():
            world.counts[step.act] += 1
            world.people.act(step)
        case Run():
            world.counts[f"run {step.place}"] += 1
            world.counts["spawn"] += bool(step.task.units)
            starting.run(world, step, play)
            # A run in the middle of another must not leave its agent's config to that one.
            world.people.restore_config()
        case Drive():
            world.counts["drive"] += 1
            families.drive(world, step, play)
        case Batch():
            world.counts["batch"] += 1
            families.batch(world, step, play)
        case Revise() if record := _earlier(world, step, _can_be_revised):
            world.counts["revise"] += 1
            starting.revise(world, step, record, play)
        case Retry() if record := _earlier(world, step, partial(retrying.suits, world, step)):
            retrying.retry(world, step, record, play)
        case Apply() if record := _earlier(world, step, _can_be_applied):
            world.counts["apply"] += 1
            keeping.apply(world, step, record)
        case Prune() if record := _earlier(world, step, lambda _: True):
            world.counts["prune"] += 1
            keeping.prune(world, step, record)


def _earlier(world: World, step: FollowUp, suits: Callable[[Record], bool]) -> Record | None:
    records = [record for record in world.records if not record.is_pruned and suits(record)]
    return records[-1 - step.back % len(records)] if records else None


def _can_be_revised(record: Record) -> bool:
    # The docs do not say which waivers a follow-up keeps.
    is_modelled = record.graph != "objected" and not record.task.units
    return record.is_final_known and not record.has_need and is_modelled


def _can_be_applied(record: Record) -> bool:
    return record.is_final_known and not record.has_need and not keeping.touches_vault(record)
