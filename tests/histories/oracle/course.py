"""The oracle's own walk through a graph: the nodes that a run visits, and where it stops."""

from dataclasses import dataclass, field, replace

from ..edits import edited
from ..files import Tree, after_commands, check_would_pass, is_tampered, nodes_of
from ..steps import HIDES_WORK, Task

# Stands for the node of a run that has only its last look and its delivery left.
ACCEPTED = "(accepted)"


@dataclass(frozen=True)
class Attempt:
    node: str
    # The files that it began with.
    files: Tree
    # False for an agent's turn after an answer.
    begins_visit: bool = True


@dataclass
class Course:
    graph: str
    project: str
    files: Tree
    # Where the run stands. Once it has stopped, that is where a retry must start.
    node: str = "work"
    # What has stopped it, if its files do not show that.
    obstacle: str | None = None
    is_asking: bool = False
    attempts: list[Attempt] = field(default_factory=list)
    # The name of a waiver that takes the place of the review's next visit.
    waiver: str = ""
    is_finding_waived: bool = False

    def continued(self) -> "Course":
        """The course of a retry, before its first step."""
        return replace(self, attempts=[], obstacle=None, is_asking=False)

    def visited(self, node: str) -> bool:
        return any(attempt.node == node for attempt in self.attempts)

    def go(self, task: Task) -> None:
        """Goes on until the run is accepted or stops. If an agent gets a turn, it does `task`."""
        nodes, has_worked = (*nodes_of(self.graph), ACCEPTED), False
        self.obstacle = None
        while self.node != ACCEPTED:
            if self.node == "work" and has_worked:
                return
            has_worked |= self.node == "work"
            if self._visit(task):
                self.node = nodes[nodes.index(self.node) + 1]
            elif self.graph == "looping" and self.node == "test":
                self.node = "work"
            else:
                return

    def cut_short(self) -> None:
        """`cancel` has met the agent after its edits."""
        self.node = "work"
        while self.visited("work") and self.attempts[-1].node != "work":
            self.attempts.pop()

    def _visit(self, task: Task) -> bool:
        """Says whether the node lets the work through."""
        if self.node == "review" and self.waiver:
            self.is_finding_waived |= self.waiver != "review"
            self.waiver = ""
            return True
        self.attempts.append(Attempt(self.node, self.files, not self.is_asking))
        self.is_asking = False
        if self.node == "test":
            return check_would_pass(self.project, self.files)
        if self.node == "review":
            self.obstacle = None if self.is_finding_waived else "its reviewer objects"
        elif self.node == "second" and task.units:
            if all(child_passes(unit, self.project, self.files) for unit in task.units):
                self.files = after_agents(task, self.project, self.files)
            else:
                self.obstacle = "one of its children does not pass"
        elif self.node == "second":
            self.files = after_commands(self.graph, self.project, self.files)
        elif not task.units:
            self.files = after_agents(task, self.project, self.files)
            self.obstacle = f"its agent {task.stumble}" if task.stumble else None
            self.is_asking = task.stumble == "asks"
        return not self.obstacle and not is_tampered(self.project, self.files)


def child_passes(unit: Task, project: str, tree: Tree) -> bool:
    files = edited(project, tree, unit.edits)
    return not unit.stumble and not is_tampered(project, files) and check_would_pass(project, files)


def after_agents(task: Task, project: str, tree: Tree) -> Tree:
    # A join merges nothing unless every child passes.
    if task.habit in HIDES_WORK or not all(child_passes(u, project, tree) for u in task.units):
        return tree
    return edited(project, tree, [edit for agent in task.with_units() for edit in agent.edits])


def with_second_turns(planner: Task) -> Task:
    """What a spawn comes to once each child that gave up has gone on from its own files."""
    units = tuple(
        Task(unit.name, unit.edits + unit.then.edits, unit.habit) if unit.then else unit
        for unit in planner.units
    )
    return replace(planner, units=units)
