"""A pull request's diff, from git."""

import re

from .model import Repository


def patches(home: Repository, base: str, head: str) -> dict[str, str]:
    """The hunks of each file that `head` has changed since it left `base`."""
    ends = f"{base}...{head}"
    paths = home.git("diff", "--name-only", "--no-renames", ends).splitlines()
    texts = {path: home.git("diff", "--no-renames", ends, "--", path) for path in paths}
    return {path: "".join(text.partition("@@")[1:]) for path, text in texts.items()}


def shown(patch: str) -> set[tuple[int | None, int]]:
    """The old and the new number of each line of the new file. An added line has no old one."""
    lines: set[tuple[int | None, int]] = set()
    old = new = 0
    for line in patch.splitlines():
        if header := re.match(r"@@ -(\d+)\S* \+(\d+)", line):
            old, new = int(header[1]), int(header[2])
            continue
        if line[0] in " +":
            lines.add((old if line[0] == " " else None, new))
        old += line[0] in " -"
        new += line[0] in " +"
    return lines
