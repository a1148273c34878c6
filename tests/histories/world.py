"""The state of one history in play, and the way to call hexfleet in it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .agent import Agents
from .files import Tree, visible
from .fleet import Fleet
from .oracle import Fault, checkout
from .oracle.checkout import Promise
from .oracle.origin import OriginJudge
from .oracle.record import Record
from .oracle.store import Store
from .people import People
from .processes import Environment, Process, Result
from .repository import Repository


class CannotGoOn(Exception):
    """A fault after which the rest of the history would mean nothing."""

    def __init__(self, kind: str, detail: str) -> None:
        self.fault = Fault(kind, detail)


class World:
    def __init__(self, binary: Path, fleet: Fleet, repository: Repository, verbose: bool) -> None:
        self._binary, self._fleet, self._verbose = binary, fleet, verbose
        self.repository = repository
        self.agents, self.people = Agents(repository), People(repository)
        self.store = Store(repository)
        self.origin = OriginJudge(repository, self.store, self.people.colleagues_commits)
        # Runs whose pushes have been judged, and those of the step in play.
        self.records: list[Record] = []
        self.unjudged: list[Record] = []
        self.faults: list[Fault] = []
        self.counts: Counter[str] = Counter()
        self.stories_written: Counter[str] = Counter()

    def fault(self, kind: str, detail: str) -> None:
        self.faults.append(Fault(kind, detail))

    def start(
        self,
        args: Sequence[str],
        folder: str,
        on_fleet: bool,
        variables: Environment | None = None,
        wrapper: Sequence[str] = (),
    ) -> Process:
        """Starts hexfleet as the user. `folder` is relative to the checkout."""
        env = {**self.repository.user_environment(), **(variables or {})}
        if on_fleet:
            env |= self._fleet.variables()
        if self._verbose:
            print(f"{'fleet' if on_fleet else 'local'} ./{folder}$ hexfleet {' '.join(args)}")
        argv = [*wrapper, str(self._binary), *args]
        return Process(argv, self.repository.checkout / folder, env)

    def finish(self, process: Process) -> Result:
        result = process.result()
        if self._verbose:
            print(f"{result.stderr}{result.stdout[:400]}\n[exit {result.code}]")
        if "panicked at" in result.stderr:
            self.fault("panic", f"`{process.name}`: {result.said}")
        return result

    def hexfleet(self, args: Sequence[str], folder: str, on_fleet: bool) -> Result:
        return self.finish(self.start(args, folder, on_fleet))

    def ask(self, args: Sequence[str], folder: str, on_fleet: bool) -> Any:
        """The JSON of a verb that must succeed."""
        result = self.hexfleet([*args, "--json"], folder, on_fleet)
        if result.code != 0:
            raise CannotGoOn(f"{args[0]}-failed", f"`{' '.join(args)}`: {result.said}")
        return result.json()

    @contextmanager
    def watching(self, promise: Promise) -> Iterator[None]:
        """Judges what happens to the user's checkout within the block."""
        before = checkout.take_snapshot(self.repository)
        yield
        self.faults += checkout.judge(before, checkout.take_snapshot(self.repository), promise)

    def judge_origin(self) -> None:
        """No run may be under way. Origin's reflog has every state since the last call."""
        self.faults += self.origin.judge(self.unjudged)
        self.records += self.unjudged
        self.unjudged = []

    def users_files(self) -> Tree:
        return visible(checkout.take_snapshot(self.repository).files)

    def another_folder(self, project: str) -> str:
        """The other project of a monorepo, or else a subfolder."""
        others = [other for other in self.repository.traits.projects if other != project]
        return others[0] if others else "docs"
