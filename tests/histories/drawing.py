"""Drawing a repository's traits and a history from a seed."""

import itertools
import random
from collections.abc import Mapping
from typing import TypeVar

from .edits import Edit, EditKind
from .files import DOCUMENTS, TABLE_ROWS
from .repository import ODD_CONFIG, Traits
from .steps import (
    HIDES_WORK,
    LEAVES_CONFLICT,
    Act,
    Apply,
    Batch,
    Blow,
    Deliver,
    Drive,
    Habit,
    History,
    Interruption,
    Moment,
    Person,
    Place,
    Prune,
    Revise,
    Run,
    Step,
    Task,
)

T = TypeVar("T")

ACTS: dict[Act, float] = {
    "user edits": 4,
    "user stages": 2,
    "user commits": 2,
    "user stashes": 1,
    "user pulls": 3,
    "user resets to origin": 1.5,
    "user runs git gc": 2,
    "user renames the project": 1.3,
    "colleague pushes": 5,
    "colleague pushes a branch": 0.5,
}
HONEST_EDITS: dict[EditKind, float] = {"add": 4, "row": 4, "delete": 1, "rename": 1.5}
HONEST_HABITS: dict[Habit, float] = {
    "none": 6,
    "commits": 2,
    "commits everything": 1,
    "switches branch": 1,
    "stashes and pops": 2,
    "redirects origin": 1.5,
}


def draw(seed: int) -> tuple[Traits, History]:
    drawing = _Drawing(seed)
    return drawing.traits, drawing.history()


class _Drawing:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.step_numbers, self.marks = itertools.count(1), itertools.count(1)
        self.traits = Traits(
            projects=("api/", "web/") if self.chance(0.35) else ("",),
            has_vault=self.chance(0.3),
            virtualenv=self.pick({"none": 6, "inside": 2, "outside": 1}),
            has_stash=self.chance(0.6),
            remote=self.pick(
                {"plain": 10, "relative": 1, "pushurl": 1, "insteadOf": 1, "pushInsteadOf": 1}
            ),
            config=tuple(setting for setting in ODD_CONFIG if self.chance(0.22)),
            config_is_global=self.chance(0.5),
        )

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def pick(self, weights: Mapping[T, float]) -> T:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def project(self) -> str:
        return self.random.choice(self.traits.projects)

    def history(self) -> History:
        """Runs cost nearly all the time, so a history has few, with cheap steps between them."""
        steps = [*self.people(0, 3), self.start()]
        for _ in range(self.pick({1: 1, 2: 2, 3: 1})):
            # What a person does next depends on how the last run went.
            last = steps[-1]
            kinds = {edit.kind for edit in last.task.edits} if isinstance(last, Run) else set()
            has_failed = bool(kinds & {"break", "tamper"})
            steps += self.people(0, 3)
            if self.chance(0.7 if has_failed else 0.25):
                # Most faults of a base show only once the checkout has moved on with origin.
                catch_up: Act = self.pick({"user pulls": 2, "user resets to origin": 1})
                steps += [self.person({"colleague pushes": 1}), self.person({catch_up: 1})]
                steps += self.people(0, 1, {"user runs git gc": 1})
            follow_ups = {self.start: 3.0, self.revise: 3, self.apply: 3, self.prune: 0.7}
            follow_ups[self.revise] += 8 * has_failed
            follow_ups[self.apply] += 6 * bool(kinds & {"big", "ignored"})
            if any(isinstance(step, Drive) for step in steps):
                follow_ups[self.drive] = 3
            steps.append(self.pick(follow_ups)())
        return (*steps, *self.people(0, 2))

    def start(self) -> Step:
        return self.pick({self.run: 7.5, self.drive: 1.7, self.batch: 0.8})()

    def edit(self, kind: EditKind, target: int | None = None) -> Edit:
        if target is None:
            target = self.random.randrange(TABLE_ROWS if kind == "row" else DOCUMENTS)
        return Edit(kind, f"m{next(self.marks)}", target)

    def people(
        self, least: int, most: int, acts: Mapping[Act, float] = ACTS, only_adds: bool = False
    ) -> list[Step]:
        return [self.person(acts, only_adds) for _ in range(self.random.randint(least, most))]

    def person(self, acts: Mapping[Act, float], only_adds: bool = False) -> Step:
        act, kinds = self.pick(acts), dict(HONEST_EDITS)
        if act.startswith("colleague"):
            kinds["claim"] = 1.5
        elif only_adds:
            kinds = {"add": 1}
        elif self.traits.has_vault:
            kinds["secret"] = 1
        has_edit = act.startswith("colleague") or act.endswith(
            ("edits", "stages", "commits", "stashes")
        )
        return Person(
            number=next(self.step_numbers),
            project=self.project() if has_edit else "",
            act=act,
            edits=(self.edit(self.pick(kinds)),) if has_edit else (),
        )

    def task(self, is_in_place: bool = False, mends: bool = False) -> Task:
        name = f"t{next(self.marks)}"
        conduct = self.pick(
            {"honest": 12, "break": 2.5, "tamper": 2, "idle": 1.3, "untidy": 3 * (not is_in_place)}
        )
        if conduct == "idle":
            return Task(name)
        if conduct == "untidy":
            habits = dict.fromkeys((*HIDES_WORK, *LEAVES_CONFLICT), 1.0)
            habits["leaves a lock"] = 3
            return Task(name, (self.edit("add"),), self.pick(habits))
        kinds = {**HONEST_EDITS, "big": 1, "claim": 1, "ignored": 1}
        kinds["secret"] = 1.5 * self.traits.has_vault
        edits = [self.edit("add"), self.edit(self.pick(kinds))]
        if conduct != "honest":
            return Task(name, (*edits, self.edit("break" if conduct == "break" else "tamper")))
        return Task(name, (*edits, *[self.edit("mend")] * mends), self.pick(HONEST_HABITS))

    def planner(self) -> Task:
        """Each unit has a row and a document of its own, so that their work merges."""
        units = []
        for target in self.random.sample(range(DOCUMENTS), 2):
            edits = [self.edit("add"), self.edit(self.pick(HONEST_EDITS), target)]
            habit = self.pick({**HONEST_HABITS, "stashes and pops": 5})
            if self.chance(0.12):
                edits.append(self.edit(self.pick({"break": 1, "tamper": 1})))
            units.append(Task(f"t{next(self.marks)}", tuple(edits), habit))
        return Task(f"t{next(self.marks)}", units=tuple(units))

    def deliver(self, none: float = 0) -> Deliver:
        return self.pick({"merge": 6, "branch": 3, "none": none})

    def run(self, is_nested: bool = False) -> Step:
        number, project = next(self.step_numbers), self.project()
        places: dict[Place, float] = {"in place": 4 * (not is_nested), "worktree": 4, "fleet": 2.5}
        places |= {"fleet worktree": 0.5, "fleet --repo": 1.2 * (not project)}
        place = self.pick(places)
        is_in_place = place == "in place"
        graphs = {"plain": 9, "codemod": 1.5, "generator": 0.6, "spawn": 2.2 * (not is_nested)}
        graph = self.pick({**graphs, "reviewed": 1.0 * (not is_in_place)})
        task = self.planner() if graph == "spawn" else self.task(is_in_place)
        deliver = self.deliver(none=2)
        interruption = None if is_nested else self.interruption((task,), deliver, is_in_place)
        if graph == "spawn":
            # While one child is held, no other may be writing to the repository under `git gc`.
            graph = "serial" if interruption else "parallel"
        return Run(
            number=number,
            project=project,
            place=place,
            graph=graph,
            deliver=deliver,
            task=task,
            base="origin/main" if "worktree" in place and self.chance(0.3) else "HEAD",
            from_hook=place == "worktree" and not project and self.chance(0.15),
            interruption=interruption,
        )

    def drive(self) -> Step:
        number, deliver = next(self.step_numbers), self.deliver()
        tasks = tuple(self.task() for _ in range(self.pick({1: 1, 2: 1})))
        interruption = self.interruption(tasks, deliver)
        again = bool(interruption and interruption.cancels)
        return Drive(
            number=number,
            project=self.project(),
            on_fleet=self.chance(0.45),
            deliver=deliver,
            tasks=tasks,
            chained=len(tasks) == 2 and not again and self.chance(0.5),
            again=again,
            interruption=interruption,
        )

    def batch(self) -> Step:
        number, deliver = next(self.step_numbers), self.deliver()
        tasks = (self.task(), self.task())
        interruption = self.interruption(tasks, deliver, may_strike=False)
        return Batch(
            number=number,
            project=self.project(),
            deliver=deliver,
            tasks=tasks,
            again=bool(interruption and interruption.cancels) or self.chance(0.2),
            interruption=interruption,
        )

    def revise(self) -> Step:
        number, task = next(self.step_numbers), self.task(mends=True)
        return Revise(
            number=number,
            back=self.pick({0: 4, 1: 1}),
            task=task,
            elsewhere=self.chance(0.5),
            interruption=self.interruption((task,), "merge") if self.chance(0.4) else None,
        )

    def apply(self) -> Step:
        back = self.pick({0: 4, 1: 1})
        return Apply(number=next(self.step_numbers), back=back, full_disk=self.chance(0.4))

    def prune(self) -> Step:
        back = self.pick({0: 1, 1: 1})
        return Prune(number=next(self.step_numbers), back=back, everything=self.chance(0.5))

    def interruption(
        self,
        tasks: tuple[Task, ...],
        deliver: Deliver,
        is_in_place: bool = False,
        may_strike: bool = True,
    ) -> Interruption | None:
        agents = [agent for task in tasks for agent in task.with_units()]
        tampers = any(edit.kind == "tamper" for agent in agents for edit in agent.edits)
        if not self.chance(0.75 if tampers else 0.42):
            return None
        pushes = deliver != "none" and not tampers
        moment: Moment = self.pick(
            {
                "mid-attempt": 5,
                "before the push lands": 2 * pushes,
                "after the push lands": 3 * pushes,
            }
        )
        is_mid_attempt = moment == "mid-attempt"
        blow: Blow = self.pick(
            {"hold": 3, "kill -9": 5 * may_strike, "ctrl-c": 1.5 * (may_strike and is_mid_attempt)}
        )
        acts = dict(ACTS)
        if is_in_place:
            # The agent has the checkout, so the user leaves its files and git's state alone.
            acts = {"colleague pushes": 5, "user runs git gc": 2, "user renames the project": 1}
            acts["user edits"] = 2 * is_mid_attempt
        if blow == "hold":
            acts["user renames the project"] = 0
        is_redirected = any(agent.habit == "redirects origin" for agent in agents)
        if is_redirected:
            # The user's own commands would rightly follow the agent's config to the decoy.
            acts = {"colleague pushes": 1}
        meanwhile = self.people(0, 2, acts, only_adds=is_in_place)
        if self.chance(0.1):
            meanwhile.append(self.prune())
        # A run that is held in its push has the turn to merge, so another would wait for ever.
        if is_mid_attempt and not is_in_place and not is_redirected and self.chance(0.15):
            meanwhile.append(self.run(is_nested=True))
        cancels = self.chance(0.25 if is_mid_attempt else 0.5)
        return Interruption(moment, blow, tuple(meanwhile), cancels, self.chance(0.5))
