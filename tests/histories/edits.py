"""Edits that agents and people make: each as shell code, and as what the oracle expects of it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from .files import CHECK, CHECK_SCRIPT, CODE, PRIVATE_WORD, VAULT, Tree

EditKind = Literal[
    "add",
    "row",
    "delete",
    "rename",
    "big",
    "claim",
    "ignored",
    "secret",
    "break",
    "mend",
    "tamper",
    "restore",
]

BIG_FILE_LINES = 30_000


@dataclass(frozen=True)
class Edit:
    """Making an edit twice is the same as making it once, since a crash repeats an attempt."""

    kind: EditKind
    # No other edit of the history has it, so content can be traced to its author.
    mark: str
    # Which row or document.
    target: int = 0

    def __str__(self) -> str:
        return self.kind + (f" {self.target}" if self.kind in ("row", "delete", "rename") else "")

    def _whole_file(self) -> tuple[str, str] | None:
        """The path and the text, for an edit that writes a whole file."""
        return {
            # The space at the end is for `apply.whitespace` to object to.
            "add": (f"notes/{self.mark}.txt", f"note {self.mark} "),
            "claim": (f"port/{self.mark}.claim", f"claim {self.mark}"),
            "ignored": (f"private/{self.mark}.txt", f"{self.mark} {PRIVATE_WORD}"),
            "secret": (VAULT, f"{self.mark}={PRIVATE_WORD}"),
            "break": (CODE, f"broken by {self.mark}"),
            "mend": (CODE, "works"),
            "tamper": (CHECK, f"exit 0 # {self.mark}"),
            "restore": (CHECK, CHECK_SCRIPT.removesuffix("\n")),
        }.get(self.kind)

    def shell(self) -> str:
        """Code that makes the edit in the current folder, which is the project's."""
        document = f"docs/{self.target}.txt"
        if whole := self._whole_file():
            path, line = whole
            return f"mkdir -p ./{path.rpartition('/')[0]} && echo '{line}' >{path}"
        return {
            "row": f"sed -i 's/^row {self.target}: .*/row {self.target}: {self.mark}/' table.txt",
            "delete": f"rm -f {document}",
            "rename": f"[ ! -e {document} ] || mv {document} docs/{self.mark}.txt",
            "big": f"yes {self.mark} | head -n {BIG_FILE_LINES} >very-big-{self.mark}.txt",
        }[self.kind]

    def change(self, project: str, tree: Tree) -> None:
        document, table = f"{project}docs/{self.target}.txt", f"{project}table.txt"
        if whole := self._whole_file():
            tree[project + whole[0]] = f"{whole[1]}\n".encode()
        elif self.kind == "row":
            row = f"row {self.target}: ".encode()
            tree[table] = re.sub(row + b".*", row + self.mark.encode(), tree[table])
        elif self.kind == "delete":
            tree.pop(document, None)
        elif self.kind == "rename" and document in tree:
            tree[f"{project}docs/{self.mark}.txt"] = tree.pop(document)
        elif self.kind == "big":
            tree[f"{project}very-big-{self.mark}.txt"] = f"{self.mark}\n".encode() * BIG_FILE_LINES


def edited(project: str, tree: Tree, edits: Iterable[Edit]) -> Tree:
    tree = dict(tree)
    for edit in edits:
        edit.change(project, tree)
    return tree
