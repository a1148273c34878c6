"""Judging what a verb did to the user's files, index, stash, refs and config."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..files import Tree, differences, is_check_output
from ..repository import Repository
from . import Fault


@dataclass(frozen=True)
class Promise:
    """What a verb, with the agents that it starts, may change. By default that is nothing."""

    # Given the files before, every set of files that is right afterwards.
    files: Callable[[Tree], list[Tree]] | None = None
    # Keys of `Snapshot.parts`, and starts of the names of refs.
    may_change: frozenset[str] = frozenset()
    # An agent's own git commands may rewrite the line ends of files that it has not edited.
    may_rewrite_line_ends: bool = False
    # The line ends of these may change in any case.
    written_anew: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Snapshot:
    raw_files: Tree
    parts: dict[str, str]
    refs: dict[str, str]

    @property
    def files(self) -> Tree:
        files = self.raw_files.items()
        return {p: text.replace(b"\r\n", b"\n") for p, text in files if not is_check_output(p)}


def read_files(checkout: Path) -> Tree:
    files = {}
    for folder, folders, names in os.walk(checkout):
        is_hex = folder.endswith("/.hex")
        folders[:] = [f for f in folders if f != ".git" and not (is_hex and f == "worktrees")]
        for name in names:
            path = Path(folder, name)
            files[str(path.relative_to(checkout))] = path.read_bytes()
    return files


def take_snapshot(repository: Repository) -> Snapshot:
    git = repository.checkout / ".git"
    files = repository.config_files() | {
        "HEAD": git / "HEAD",
        "stash": git / "logs/refs/stash",
        "excludes": git / "info/exclude",
    }
    parts = {name: file.read_text() if file.exists() else "" for name, file in files.items()}
    parts["index"] = repository.git("ls-files", "--stage", "-v")
    listed = repository.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
    refs = dict(line.split() for line in listed)
    parts["stash"] += refs.pop("refs/stash", "")
    return Snapshot(read_files(repository.checkout), parts, refs)


def judge(before: Snapshot, after: Snapshot, promise: Promise) -> Iterator[Fault]:
    if wrong := _wrong_files(before, after, promise):
        yield Fault("users-files", f"the checkout {wrong}")
    for name, text in before.parts.items():
        if after.parts[name] != text and name not in promise.may_change:
            changed = set(text.splitlines()) ^ set(after.parts[name].splitlines())
            yield Fault(f"users-{name.split()[-1]}", f"the {name} changed: {sorted(changed)[:4]}")
    free = ("refs/hexfleet/", "refs/heads/hex/", *promise.may_change)
    for name in sorted(before.refs.keys() | after.refs.keys()):
        old, new = before.refs.get(name), after.refs.get(name)
        if old != new and not name.startswith(free):
            yield Fault("users-refs", f"{name} went from {old} to {new}")


def _wrong_files(before: Snapshot, after: Snapshot, promise: Promise) -> str:
    if not promise.files:
        return differences(before.raw_files, after.raw_files)
    old, new = before.files, after.files
    allowed = promise.files(old)
    if new not in allowed:
        return min((differences(tree, new) for tree in allowed), key=len)
    if promise.may_rewrite_line_ends:
        return ""
    untouched = [p for p in old.keys() - promise.written_anew if old[p] == new.get(p)]
    rewritten = [path for path in untouched if before.raw_files[path] != after.raw_files[path]]
    return f"has other line ends in {', '.join(rewritten)}" if rewritten else ""
