"""What the user and a colleague do with git, beside hexfleet."""

from .files import CHECK, CHECK_OUTPUT, CHECK_SCRIPT, CODE, write_tree
from .processes import call, emptied, output_of
from .repository import Repository
from .steps import Act, Person

# Git may refuse any of these, as it does a pull onto edited files. The history then goes on.
_USER_COMMANDS: dict[Act, str] = {
    "user edits": "",
    "user stages": "git add --all .",
    "user commits": "git add --all . && git commit --message 'By the user'",
    "user stashes": "git stash --include-untracked",
    "user pulls": "git pull --no-rebase --no-edit origin main || git merge --abort",
    "user resets to origin": "git fetch origin && git reset --hard origin/main && git clean -df",
    "user runs git gc": "git reflog expire --expire=now HEAD main; git gc --prune=now",
}


class People:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._config = {name: file.read_bytes() for name, file in repository.config_files().items()}
        # The commits that the colleague has pushed, or has tried to.
        self.colleagues_commits = {repository.origin_ref("main")}

    def act(self, step: Person) -> None:
        repository = self._repository
        edits = "".join(f"{edit.shell()}\n" for edit in step.edits)
        if step.act.startswith("colleague"):
            self._push(step, edits)
        elif step.act == "user renames the project":
            renamed = repository.checkout.with_name(f"renamed-{step.number}")
            repository.checkout = repository.checkout.rename(renamed)
            repository.install_virtualenv()
        else:
            # A stash or a clean may remove the current folder, so git runs in the root.
            script = f"(cd ./{step.project}\n{edits})\n{_USER_COMMANDS[step.act]}"
            call(["sh", "-c", script], repository.checkout, emptied(repository.home))

    def _push(self, step: Person, edits: str) -> None:
        repository, env = self._repository, self._repository.neutral
        clone = repository.folder / "colleague"
        if not clone.exists():
            argv = ["git", "clone", "--quiet", "--template=", str(repository.origin), str(clone)]
            output_of(argv, repository.folder, env)
        branch = "main" if step.act == "colleague pushes" else f"experiment-{step.number}"
        # The colleague never breaks main, so they withdraw a second claim to the port.
        script = f"""\
git fetch --quiet && git reset --quiet --hard origin/main && cd ./{step.project} || exit
{edits}
set -- port/*.claim; [ $# -le 1 ] || git clean --quiet --force port
git add --all && git commit --quiet --allow-empty --message 'By a colleague' && git rev-parse HEAD
"""
        # A batch or a drive may be merging at the same time, and win.
        for _ in range(10):
            commit = output_of(["sh", "-c", script], clone, env).decode().strip()
            self.colleagues_commits.add(commit)
            pushed = call(["git", "push", "origin", f"HEAD:refs/heads/{branch}"], clone, env)
            if pushed.returncode == 0:
                return
        raise RuntimeError(f"the colleague cannot push: {pushed.stderr.decode()}")

    def restore_config(self) -> None:
        for name, file in self._repository.config_files().items():
            file.write_bytes(self._config[name])

    def tidy_up(self) -> None:
        """The user undoes the damage that an agent or `apply` was allowed to do in the checkout.

        Otherwise it would be the user's own edit in the next run, and rightly be delivered.
        """
        for project in self._repository.traits.projects:
            folder = self._repository.checkout / project
            (folder / CHECK_OUTPUT).unlink(missing_ok=True)
            for path, content in ((CHECK, CHECK_SCRIPT.encode()), (CODE, b"works\n")):
                if (folder / path).read_bytes().replace(b"\r\n", b"\n") != content:
                    write_tree(folder, {path: content})
