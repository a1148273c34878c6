"""What can be told of a step or a task before it is played."""

from ..steps import HIDES_WORK, LEAVES_CONFLICT, History, Person, Step, Task


def acts_of(history: History) -> list[str]:
    return [step.act for step in history if isinstance(step, Person)]


def has_edit(editor: Task | Step, *kinds: str) -> bool:
    return any(edit.kind in kinds for edit in getattr(editor, "edits", ()))


def is_honest(task: Task) -> bool:
    """Whether its work is sure to pass, and nothing in it allows a refusal."""
    agents = task.units or (task,)
    return all(
        agent.edits
        and not agent.stumble
        and not has_edit(agent, "break", "tamper", "secret", "claim")
        and agent.habit not in (*HIDES_WORK, *LEAVES_CONFLICT, "commits everything")
        for agent in agents
    )
