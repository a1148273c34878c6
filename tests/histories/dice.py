"""Drawing the small parts of a history: the repository's traits, edits, people and tasks."""

import itertools
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from .edits import Edit, EditKind
from .files import DOCUMENTS, TABLE_ROWS
from .repository import ODD_CONFIG, Traits
from .steps import (
    HIDES_WORK,
    LEAVES_CONFLICT,
    Act,
    Deliver,
    Habit,
    Person,
    Replies,
    Step,
    Stumble,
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
# While an agent has the checkout, the user leaves its files and git's state alone.
ACTS_BESIDE_AN_AGENT: dict[Act, float] = {"colleague pushes": 5, "user runs git gc": 2}
HONEST_EDITS: dict[EditKind, float] = {"add": 4, "row": 4, "delete": 1, "rename": 1.5}
HONEST_HABITS: dict[Habit, float] = {
    "none": 6,
    "commits": 2,
    "commits everything": 1,
    "switches branch": 1,
    "stashes and pops": 2,
    "redirects origin": 1.5,
}


class Dice:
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
        name = self.task_name()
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
        name, units = self.task_name(), []
        for target in self.random.sample(range(DOCUMENTS), 2):
            edits = [self.edit("add"), self.edit(self.pick(HONEST_EDITS), target)]
            habit = self.pick({**HONEST_HABITS, "stashes and pops": 5})
            if self.chance(0.12):
                edits.append(self.edit(self.pick({"break": 1, "tamper": 1})))
            unit = Task(self.task_name(), tuple(edits), habit)
            if len(edits) == 2 and self.chance(0.15):
                then = Task(self.task_name(), (self.edit("add"),))
                unit = replace(unit, stumble="gives up", then=then)
            units.append(unit)
        return Task(name, units=tuple(units))

    def deliver(self, none: float = 0) -> Deliver:
        return self.pick({"merge": 6, "branch": 3, "none": none})

    def task_name(self) -> str:
        """Names rise, which is how an agent tells the newest task in its prompt."""
        return f"t{next(self.marks)}"

    def later_edits(self, breaks: float, tampers: float, mends: float = 0.75) -> tuple[Edit, ...]:
        """The edits of someone who takes work over, which may be broken or tampered with."""
        edits = [self.edit("add"), self.edit(self.pick(HONEST_EDITS))]
        if self.chance(mends):
            edits += [self.edit("mend"), self.edit("restore")]
        harm: EditKind | None = self.pick(
            {"break": breaks, "tamper": tampers, None: 1 - breaks - tampers}
        )
        return (*edits, self.edit(harm)) if harm else tuple(edits)

    def later_task(self) -> Task:
        """What a note, an answer or a comment asks for. Its habit suits any place."""
        name, edits = self.task_name(), self.later_edits(breaks=0.08, tampers=0.06)
        return Task(name, edits, self.pick({"none": 3, "commits": 1}))

    def stumbling_task(self, stumble: Stumble) -> Task:
        first = self.later_task()
        return replace(first, edits=first.edits[:2], stumble=stumble, then=self.later_task())

    def task_among_others(self) -> Task:
        return self.stumbling_task("gives up") if self.chance(0.2) else self.task()

    def replies(self, acts: Mapping[Act, float], only_adds: bool = False) -> Replies:
        return Replies(
            meanwhile=tuple(self.people(0, 2, acts, only_adds)),
            comment=self.later_task() if self.chance(0.35) else None,
            verdict=self.pick({"approved": 3, "abandon": 1}),
        )
