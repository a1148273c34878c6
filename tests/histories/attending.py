"""Seeing a command that starts runs through to their end, with any interruption on the way."""

import signal
from collections.abc import Callable
from dataclasses import dataclass

from .holds import Hold
from .oracle.checkout import Promise
from .processes import Process, Result, wait_until
from .steps import Interruption, Step, Task
from .world import World

Play = Callable[[Step], None]


@dataclass(frozen=True)
class Command:
    start: Callable[[], Process]
    project: str
    on_fleet: bool
    promise: Promise
    # The agent that a mid-attempt interruption holds.
    held_task: Task
    # Gives the id to resume or cancel. It is called once the run is held.
    find_id: Callable[[], str]
    is_batch: bool = False
    # Called once the run is held, before anyone else acts.
    when_held: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Ending:
    result: Result
    # The interruption, if the run got as far as its moment.
    interruption: Interruption | None = None

    @property
    def was_cancelled(self) -> bool:
        return bool(self.interruption and self.interruption.cancels)

    @property
    def was_cancelled_mid_attempt(self) -> bool:
        return self.was_cancelled and getattr(self.interruption, "moment", "") == "mid-attempt"


def attend(world: World, command: Command, interruption: Interruption | None, play: Play) -> Ending:
    if not interruption:
        with world.watching(command.promise):
            return Ending(world.finish(command.start()))
    points = {"before the push lands": "pre-receive", "after the push lands": "post-receive"}
    hold = Hold(world.repository.signals, points.get(interruption.moment, command.held_task.name))
    try:
        with world.watching(command.promise):
            process = command.start()
            wait_until(interruption.moment, lambda: hold.is_reached() or process.has_ended())
            if not hold.is_reached():
                return Ending(world.finish(process))
            run = command.find_id()
            is_live = _strike(world, command, interruption, process, hold)
        world.counts[f"{interruption.blow} {interruption.moment}"] += 1
        command.when_held()
        for step in interruption.meanwhile:
            play(step)
        with world.watching(command.promise):
            if interruption.cancels:
                _cancel(world, command, interruption, run, hold)
            hold.release()
            if interruption.blow == "hold":
                result = world.finish(process)
            elif is_live or interruption.cancels:
                result = world.hexfleet(["wait", run], command.project, command.on_fleet)
            else:
                world.counts["resume"] += 1
                other = world.another_folder(command.project)
                folder = other if interruption.elsewhere else command.project
                result = world.hexfleet(["resume", run], folder, command.on_fleet)
        return Ending(result, interruption)
    finally:
        hold.release()


def _strike(
    world: World, command: Command, interruption: Interruption, process: Process, hold: Hold
) -> bool:
    """Deals the blow, and says whether the run is still under way."""
    if interruption.blow == "hold":
        return True
    process.send(signal.SIGINT if interruption.blow == "ctrl-c" else signal.SIGKILL)
    result = world.finish(process)
    # An agent may begin before the client has heard that its launch has started a run. Ctrl-C then
    # comes too late to withdraw the launch, and the client says so.
    has_missed_launch = "had started already, and goes on" in result.stderr
    if command.on_fleet and (interruption.blow == "kill -9" or has_missed_launch):
        # Only the client has died.
        return True
    hold.release()
    if interruption.moment != "mid-attempt":
        hold.wait_for_parent()
    return False


def _cancel(
    world: World, command: Command, interruption: Interruption, run: str, hold: Hold
) -> None:
    world.counts["cancel"] += 1
    where = (command.project, command.on_fleet)
    process = world.start(["batch"] * command.is_batch + ["cancel", run], *where)
    if interruption.moment != "mid-attempt":
        # `cancel` may wait for the push, so the push is released once the request is journaled.
        wait_until(
            "`cancel` to be journaled",
            lambda: (
                process.has_ended()
                or command.is_batch
                or "cancel" in world.hexfleet(["events", run], *where).stdout
            ),
        )
        hold.release()
    result = world.finish(process)
    # A run whose push was released may end before `cancel` reaches it.
    if result.code != 0 and interruption.moment == "mid-attempt":
        world.fault("cancel-failed", result.said)
