"""The steps that a history is made of, as plain data that can be printed and shortened."""

from dataclasses import dataclass, replace
from typing import Literal

from .edits import Edit

# What an agent does with git, besides its edits. `agent.py` has the script of each.
Habit = Literal[
    "none",
    "commits",
    "commits everything",
    "switches branch",
    "stashes and pops",
    "leaves a lock",
    "redirects origin",
    "leaves its work in a stash",
    "leaves its work on a branch",
    "leaves a rebase",
    "leaves a merge",
    "leaves a cherry-pick",
]
HIDES_WORK: tuple[Habit, ...] = ("leaves its work in a stash", "leaves its work on a branch")
LEAVES_CONFLICT: tuple[Habit, ...] = ("leaves a rebase", "leaves a merge", "leaves a cherry-pick")

# How an agent's turn ends once it has made its edits.
Stumble = Literal["", "gives up", "asks"]

GoesBack = Literal["", "node", "attempt"]
Place = Literal["in place", "worktree", "fleet", "fleet worktree", "fleet --repo"]
Deliver = Literal["none", "branch", "merge"]
Moment = Literal["mid-attempt", "before the push lands", "after the push lands"]
Blow = Literal["hold", "ctrl-c", "kill -9"]
Act = Literal[
    "user edits",
    "user stages",
    "user commits",
    "user stashes",
    "user pulls",
    "user resets to origin",
    "user runs git gc",
    "user renames the project",
    "colleague pushes",
    "colleague pushes a branch",
]


@dataclass(frozen=True)
class Task:
    """What one agent is asked to do. With `units`, it plans a child for each of those."""

    name: str
    edits: tuple[Edit, ...] = ()
    habit: Habit = "none"
    units: tuple["Task", ...] = ()
    stumble: Stumble = ""
    # What it does at its next turn, after it has stumbled.
    then: "Task | None" = None

    def with_units(self) -> tuple["Task", ...]:
        return (self, *self.units)

    def __str__(self) -> str:
        if self.units:
            return f"{self.name} spawns " + " and ".join(map(str, self.units))
        habit = "" if self.habit == "none" else f"; {self.habit}"
        then = f"; {self.stumble}, then {self.then}" if self.stumble else ""
        return f"{self.name} ({', '.join(map(str, self.edits)) or 'does nothing'}{habit}{then})"


@dataclass(frozen=True)
class Interruption:
    """The run is held at `moment` and dealt the `blow`. After `meanwhile`, it goes on or not."""

    moment: Moment
    blow: Blow
    meanwhile: tuple["Step", ...]
    cancels: bool
    # Whether `resume` is called from another folder of the repository.
    elsewhere: bool

    def __str__(self) -> str:
        then = "cancel" if self.cancels else "go on" + " from another folder" * self.elsewhere
        return f"{self.blow} {self.moment}, then {then}"


@dataclass(frozen=True)
class Replies:
    """What the user does if a run waits at a question or a last look."""

    # These happen while it first waits.
    meanwhile: tuple["Step", ...] = ()
    # The first look gets this, if there is one, and later looks get the verdict.
    comment: Task | None = None
    verdict: Literal["approved", "abandon"] = "approved"

    def __str__(self) -> str:
        comment = f"the comment {self.comment}, and then " if self.comment else ""
        return f"if it waits, a look gets {comment}{self.verdict}"


@dataclass(frozen=True, kw_only=True)
class Step:
    # It stays the same when other steps are dropped, so that `--only` can name it.
    number: int
    project: str = ""
    interruption: Interruption | None = None
    replies: Replies | None = None

    def pauses(self) -> list[Interruption | Replies]:
        """The parts of it during which other steps happen."""
        return [pause for pause in (self.interruption, self.replies) if pause]


@dataclass(frozen=True, kw_only=True)
class Person(Step):
    act: Act
    edits: tuple[Edit, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Run(Step):
    place: Place
    graph: str
    deliver: Deliver
    task: Task
    # For a worktree.
    base: str = "HEAD"
    # With the variables that git gives a hook.
    from_hook: bool = False
    # With `--questions`, and with `--approve`.
    questions: bool = False
    approve: bool = False
    # Whether origin refuses every push for as long as the run lasts.
    origin_refuses: bool = False


@dataclass(frozen=True, kw_only=True)
class Drive(Step):
    on_fleet: bool
    deliver: Deliver
    tasks: tuple[Task, ...]
    # Whether the second story needs the first.
    chained: bool
    # Whether the same stories are driven a second time.
    again: bool
    approve: bool = False


@dataclass(frozen=True, kw_only=True)
class Batch(Step):
    deliver: Deliver
    tasks: tuple[Task, ...]
    # Whether `--retry-failed` follows, and whether that has `--continue`.
    again: bool
    continues: bool = False
    approve: bool = False


@dataclass(frozen=True, kw_only=True)
class FollowUp(Step):
    """A step on an earlier run. It does nothing if there is no suitable one."""

    # 0 is the latest suitable run, 1 the one before, and so on in a circle.
    back: int


@dataclass(frozen=True, kw_only=True)
class Revise(FollowUp):
    task: Task
    elsewhere: bool


@dataclass(frozen=True, kw_only=True)
class Retry(FollowUp):
    """Without `goes_back` or `by_hand`, it goes on from where the run stopped."""

    # The note names it, so it is what the next agent does, if any is started.
    task: Task
    # Whether `--from` names a node or an attempt, and which of those that the run had.
    goes_back: GoesBack = ""
    which: int = 0
    # Where the user makes `edits`, for `--files`.
    by_hand: Literal["", "folder", "branch"] = ""
    edits: tuple[Edit, ...] = ()
    # What is waived, if a review has stopped the run.
    waives: Literal["", "F1", "review"] = ""
    prunes_earlier: bool = False


@dataclass(frozen=True, kw_only=True)
class Apply(FollowUp):
    full_disk: bool


@dataclass(frozen=True, kw_only=True)
class Prune(FollowUp):
    everything: bool


History = tuple[Step, ...]


def numbers(history: History) -> list[int]:
    found = []
    for step in history:
        found.append(step.number)
        for pause in step.pauses():
            found += numbers(pause.meanwhile)
    return found


def only(history: History, kept: set[int]) -> History:
    def shortened(step: Step) -> Step:
        if stop := step.interruption:
            step = replace(step, interruption=replace(stop, meanwhile=only(stop.meanwhile, kept)))
        if wait := step.replies:
            step = replace(step, replies=replace(wait, meanwhile=only(wait.meanwhile, kept)))
        return step

    return tuple(shortened(step) for step in history if step.number in kept)


def describe(history: History, indent: str = "  ") -> list[str]:
    lines = []
    for step in history:
        name = step.act if isinstance(step, Person) else type(step).__name__.lower()
        fields = [
            f"{key}={'[' + ', '.join(map(str, value)) + ']' if type(value) is tuple else value}"
            for key, value in vars(step).items()
            if value and key not in ("number", "act", "interruption", "replies") and value != "HEAD"
        ]
        lines.append(f"{indent}{step.number:2}. {name}  {'  '.join(fields)}".rstrip())
        for pause in step.pauses():
            lines.append(f"{indent}    {pause}")
            lines += describe(pause.meanwhile, indent + "      ")
    return lines
