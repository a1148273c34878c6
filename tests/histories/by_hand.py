"""The user takes a run's work over, in the folder that `open` makes or on the branch of `fetch`."""

from pathlib import Path

from .files import VAULT, Tree, differences, visible
from .oracle.checkout import Promise, read_files
from .oracle.record import Record
from .processes import emptied, output_of
from .steps import Retry
from .world import World


def edit(world: World, step: Retry, record: Record) -> str:
    """Makes the step's edits, and gives what `--files` is to name."""
    folder = world.repository.folder / f"by-hand-{step.number}"
    if step.by_hand == "folder":
        _edit_in_folder(world, step, record, folder)
        return str(folder)
    _commit_on_branch(world, step, record, folder)
    return folder.name


def _edit_in_folder(world: World, step: Retry, record: Record, folder: Path) -> None:
    args = ["open", record.run_id, "--into", str(folder)]
    with world.watching(Promise()):
        world.ask(args, record.project, record.on_fleet)
        _judge_files(world, record, "open", folder)
        _make_edits(world, step, folder / record.project)
        edited = read_files(folder)
        world.ask(args, record.project, record.on_fleet)
    if wrong := differences(edited, read_files(folder)):
        world.fault("hand-edits-lost", f"after a second `open` of {record}, the folder {wrong}")


def _commit_on_branch(world: World, step: Retry, record: Record, folder: Path) -> None:
    """The user commits in a worktree, which leaves their checkout as the history has it."""
    git, branch = world.repository.git, folder.name
    with world.watching(Promise(may_change=frozenset({f"refs/heads/{branch}"}))):
        world.ask(["fetch", record.run_id, "--branch", branch], record.project, record.on_fleet)
    git("worktree", "add", "--quiet", str(folder), branch)
    _judge_files(world, record, "fetch", folder)
    _make_edits(world, step, folder / record.project)
    git("-C", str(folder), "add", "--all")
    git("-C", str(folder), "commit", "--quiet", "--message", "By hand")
    git("worktree", "remove", "--force", str(folder))


def _make_edits(world: World, step: Retry, project: Path) -> None:
    script = "\n".join(edit.shell() for edit in step.edits)
    output_of(["sh", "-c", script], project, emptied(world.repository.home))


def _judge_files(world: World, record: Record, verb: str, folder: Path) -> None:
    if wrong := differences(_comparable(record.final), _comparable(read_files(folder))):
        world.fault(f"wrong-{verb}", f"what `{verb}` made of {record} {wrong}")


def _comparable(tree: Tree) -> Tree:
    """Outside the checkout, the vault may be encrypted or not. A worktree's `.git` is a file."""
    return {
        path: text.replace(b"\r\n", b"\n")
        for path, text in visible(tree).items()
        if not path.endswith(VAULT) and path != ".git"
    }
