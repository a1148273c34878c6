"""Drawing a history from a seed: which steps follow which, and how each is interrupted."""

from dataclasses import replace

from .dice import ACTS, ACTS_BESIDE_AN_AGENT, Dice
from .repository import Traits
from .steps import (
    Act,
    Apply,
    Batch,
    Blow,
    Deliver,
    Drive,
    GoesBack,
    History,
    Interruption,
    Moment,
    Place,
    Prune,
    Replies,
    Retry,
    Revise,
    Run,
    Step,
    Task,
)


def draw(seed: int) -> tuple[Traits, History]:
    drawing = _Drawing(seed)
    return drawing.traits, drawing.history()


def _commits_in_place(step: Step) -> bool:
    return isinstance(step, Run) and step.place == "in place" and step.task.habit == "commits"


def _may_stop_short(step: Step) -> bool:
    """Whether it is likely to leave a run that a plain `retry` can go on from."""
    tasks = (step.task,) if isinstance(step, Run | Revise | Retry) else getattr(step, "tasks", ())
    agents = [agent for task in tasks for agent in task.with_units()]
    edits = [*getattr(step, "edits", ()), *(edit for agent in agents for edit in agent.edits)]
    if isinstance(step, Run) and (step.origin_refuses or step.graph == "objected"):
        return True
    if isinstance(step, Drive) and not all(task.edits for task in tasks):
        # A story that changes nothing is blocked.
        return True
    return bool(
        any(edit.kind in ("break", "tamper") for edit in edits)
        or (any(agent.stumble for agent in agents) and not getattr(step, "questions", False))
        or (step.interruption and step.interruption.cancels)
        or (getattr(step, "approve", False) and step.replies and step.replies.verdict == "abandon")
    )


class _Drawing(Dice):
    def history(self) -> History:
        """Runs cost nearly all the time, so a history has few, with cheap steps between them."""
        steps = [*self.people(0, 3), self.start()]
        for _ in range(self.pick({1: 1, 2: 2, 3: 1})):
            # What a person does next depends on how the last run went.
            last = steps[-1]
            kinds = {edit.kind for edit in last.task.edits} if isinstance(last, Run) else set()
            has_failed = bool(kinds & {"break", "tamper"})
            steps += self.people(0, 3)
            if _commits_in_place(last) and self.chance(0.5):
                # Together, these drop the run's commits from the checkout.
                steps += [
                    self.person({"user resets to origin": 1}),
                    self.person({"user runs git gc": 1}),
                ]
            elif self.chance(0.7 if has_failed else 0.25):
                # Most faults of a base show only once the checkout has moved on with origin.
                catch_up: Act = self.pick({"user pulls": 2, "user resets to origin": 1})
                steps += [self.person({"colleague pushes": 1}), self.person({catch_up: 1})]
                steps += self.people(0, 1, {"user runs git gc": 1})
            follow_ups = {self.start: 3.0, self.revise: 3, self.apply: 3, self.prune: 0.7}
            follow_ups[self.revise] += 8 * has_failed
            follow_ups[self.apply] += 6 * bool(kinds & {"big", "ignored"})
            if any(isinstance(step, Drive) for step in steps):
                follow_ups[self.drive] = 3
            if self.chance(0.7 if _may_stop_short(last) else 0.15):
                steps.append(self.retry(last))
            else:
                steps.append(self.pick(follow_ups)())
        return (*steps, *self.people(0, 2))

    def start(self) -> Step:
        return self.pick({self.run: 7.5, self.drive: 1.7, self.batch: 0.8})()

    def run(self, is_nested: bool = False) -> Step:
        number, project = next(self.step_numbers), self.project()
        places: dict[Place, float] = {"in place": 4 * (not is_nested), "worktree": 4, "fleet": 2.5}
        places |= {"fleet worktree": 0.5, "fleet --repo": 1.2 * (not project)}
        place = self.pick(places)
        is_in_place = place == "in place"
        graphs = {"plain": 9, "codemod": 1.5, "generator": 0.6, "spawn": 2.2 * (not is_nested)}
        if not is_nested:
            graphs |= {"asking": 1.8, "looping": 1, "objected": 1.8 * (not is_in_place)}
        graph = self.pick({**graphs, "reviewed": 1.0 * (not is_in_place)})
        task = self.first_task(graph, is_in_place)
        deliver = self.deliver(none=2)
        may_wait = not is_nested and graph != "spawn" and task.habit != "redirects origin"
        approve = may_wait and self.chance(0.15)
        questions = graph == "asking" and self.chance(0.55)
        waits = approve or questions
        origin_refuses = not is_nested and not waits and deliver != "none" and self.chance(0.07)
        is_left_alone = is_nested or waits or origin_refuses
        interruption = None if is_left_alone else self.interruption((task,), deliver, is_in_place)
        acts = {**ACTS_BESIDE_AN_AGENT, "user edits": 5} if is_in_place else ACTS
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
            questions=questions,
            approve=approve,
            origin_refuses=origin_refuses,
            replies=self.replies(acts, only_adds=is_in_place) if waits else None,
        )

    def first_task(self, graph: str, is_in_place: bool) -> Task:
        if graph == "spawn":
            return self.planner()
        if graph == "asking":
            return self.stumbling_task("asks")
        if graph == "looping":
            return Task(self.task_name(), self.later_edits(breaks=0.8, tampers=0, mends=0))
        return self.stumbling_task("gives up") if self.chance(0.1) else self.task(is_in_place)

    def verdict(self) -> Replies:
        """For the first look of a drive or a batch. Their other looks are approved."""
        return Replies(verdict=self.pick({"approved": 1, "abandon": 1}))

    def drive(self) -> Step:
        number, deliver = next(self.step_numbers), self.deliver()
        tasks = tuple(self.task_among_others() for _ in range(self.pick({1: 1, 2: 1})))
        approve = self.chance(0.12)
        interruption = None if approve else self.interruption(tasks, deliver)
        again = bool(interruption and interruption.cancels)
        return Drive(
            number=number,
            project=self.project(),
            on_fleet=self.chance(0.45),
            deliver=deliver,
            tasks=tasks,
            chained=len(tasks) == 2 and not again and self.chance(0.5),
            again=again,
            approve=approve,
            replies=self.verdict() if approve else None,
            interruption=interruption,
        )

    def batch(self) -> Step:
        number, deliver = next(self.step_numbers), self.deliver()
        tasks = (self.task_among_others(), self.task_among_others())
        approve = self.chance(0.12)
        interruption = None if approve else self.interruption(tasks, deliver, may_strike=False)
        step = Batch(
            number=number,
            project=self.project(),
            deliver=deliver,
            tasks=tasks,
            again=bool(interruption and interruption.cancels),
            interruption=interruption,
            approve=approve,
            replies=self.verdict() if approve else None,
        )
        again = step.again or self.chance(0.7 if _may_stop_short(step) else 0.2)
        return replace(step, again=again, continues=again and self.chance(0.6))

    def revise(self) -> Step:
        number, task = next(self.step_numbers), self.task(mends=True)
        return Revise(
            number=number,
            back=self.pick({0: 4, 1: 1}),
            task=task,
            elsewhere=self.chance(0.5),
            interruption=self.interruption((task,), "merge") if self.chance(0.4) else None,
            replies=self.replies(ACTS_BESIDE_AN_AGENT),
        )

    def retry(self, last: Step) -> Step:
        number = next(self.step_numbers)
        task = self.stumbling_task("gives up") if self.chance(0.15) else self.later_task()
        step = Retry(
            number=number,
            back=self.pick({0: 5, 1: 1}),
            task=task,
            prunes_earlier=self.chance(0.3),
            replies=self.replies(ACTS_BESIDE_AN_AGENT),
        )
        way = self.pick({"on": 9 * _may_stop_short(last) + 0.5, "back": 2.5, "by hand": 3.5})
        if way == "by hand":
            edits = self.later_edits(breaks=0.17, tampers=0.17, mends=0.9)
            step = replace(step, by_hand=self.pick({"folder": 3, "branch": 2}), edits=edits)
        elif way == "back":
            goes_back: GoesBack = self.pick({"node": 1, "attempt": 1})
            step = replace(step, goes_back=goes_back, which=self.pick({0: 3, 1: 1, 2: 1}))
        else:
            step = replace(step, waives=self.pick({"F1": 2, "review": 2, "": 1}))
        # Only the play shows where it works, so the user keeps out of the checkout in any case.
        if self.chance(0.4) and (stop := self.interruption((task,), "merge", is_in_place=True)):
            acts = [act for act in stop.meanwhile if getattr(act, "act", "") != "user edits"]
            step = replace(step, interruption=replace(stop, meanwhile=tuple(acts)))
        return step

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
        # An agent stumbles only once, and a turn that is cut short may or may not count as that.
        if any(agent.stumble for agent in agents):
            return None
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
            acts = {**ACTS_BESIDE_AN_AGENT, "user renames the project": 1}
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
