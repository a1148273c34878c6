"""The oracle's own git repository, in which it reads commits and works out merges."""

from collections.abc import Sequence
from pathlib import Path

from ..files import CHECK, PRIVATE_WORD, Tree, through_filter, visible
from ..processes import call, output_of
from ..repository import Repository


class Store:
    def __init__(self, repository: Repository) -> None:
        self._repository, self._env = repository, repository.neutral
        self._folder = repository.folder / "oracle.git"
        self._trees: dict[str, Tree] = {}
        argv = ["git", "init", "--quiet", "--bare", "--template=", str(self._folder)]
        output_of(argv, repository.folder, self._env)
        (self._folder / "objects/info/alternates").write_text(f"{repository.origin}/objects\n")

    def _git(self, *args: str, stdin: bytes = b"") -> bytes:
        return output_of(["git", *args], self._folder, self._env, stdin)

    def _succeeds(self, *args: str) -> bool:
        return call(["git", *args], self._folder, self._env).returncode == 0

    def keep_users_commit(self, name: str) -> str:
        """Copies a commit of the checkout, which `git gc` may later drop there."""
        commit = self._repository.git("rev-parse", name)
        if commit not in self._trees and not self._succeeds("cat-file", "-e", commit):
            self._git("fetch", "--quiet", "--no-tags", str(self._repository.checkout), commit)
        return commit

    def read(self, commit: str) -> Tree:
        if commit not in self._trees:
            listing = self._git("ls-tree", "-r", "-z", commit).decode().split("\0")[:-1]
            entries = [entry.split("\t") for entry in listing]
            ids = "".join(f"{about.split()[2]}\n" for about, _ in entries)
            rest, tree = self._git("cat-file", "--batch", stdin=ids.encode()), {}
            for about, path in entries:
                header, rest = rest.split(b"\n", 1)
                size, mode = int(header.split()[2]), about.split()[0]
                # No step changes a mode, so another one has to show as a difference.
                name = path if mode == "100644" else f"{path} (mode {mode})"
                tree[name], rest = through_filter(path, rest[:size]), rest[size + 1 :]
            self._trees[commit] = tree
        return dict(self._trees[commit])

    def commit(self, tree: Tree, parents: Sequence[str] = ()) -> str:
        stream = b"commit refs/scratch\nmark :1\ncommitter O <o@example.invalid> 0 +0000\ndata 0\n"
        stream += "".join(f"from {parent}\n" for parent in parents).encode() + b"deleteall\n"
        for path, content in visible(tree).items():
            stream += f"M 100644 inline {path}\ndata {len(content)}\n".encode()
            stream += through_filter(path, content) + b"\n"
        stream += b"\nget-mark :1\n"
        return self._git("fast-import", "--quiet", "--force", stdin=stream).decode().strip()

    def merge(self, ours: str, theirs: str) -> Tree | None:
        """The files of their three-way merge, or None if it has a conflict."""
        merged = call(["git", "merge-tree", "--write-tree", ours, theirs], self._folder, self._env)
        if merged.returncode not in (0, 1):
            raise RuntimeError(f"the oracle cannot merge: {merged.stderr.decode()}")
        return None if merged.returncode else self.read(merged.stdout.decode().strip())

    def merge_trees(self, base: Tree, ours: Tree, theirs: Tree) -> Tree | None:
        root = [self.commit(base)]
        return self.merge(self.commit(ours, root), self.commit(theirs, root))

    def descends(self, commit: str, ancestor: str) -> bool:
        return commit == ancestor or self._succeeds("merge-base", "--is-ancestor", ancestor, commit)

    def has_private_word(self, commit: str) -> bool:
        """Whether any file in the whole history of `commit` has a secret in the clear."""
        patches = self._git("log", "--patch", "--text", "--format=", "-m", commit)
        return PRIVATE_WORD.encode() in patches

    def passes_on_a_fresh_clone(self, commit: str, project: str) -> bool:
        clone: Path = self._repository.folder / f"clone-{commit}"
        if not clone.exists():
            origin = str(self._repository.origin)
            self._git("clone", "--quiet", "--template=", "--shared", "-n", origin, str(clone))
            output_of(["git", "checkout", "--quiet", commit], clone, self._env)
        return call(["sh", CHECK], clone / project, self._env).returncode == 0
