"""The seeded repository: origin, the user's checkout and HOME, and a colleague's clone."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .files import PRIVATE_WORD, VAULT, Tree, project_files, write_tree
from .holds import hold_point
from .processes import Environment, emptied, output_of

ODD_CONFIG = (
    "push.followTags=true",
    "push.default=matching",
    "diff.noprefix=true",
    "diff.renames=false",
    "core.autocrlf=true",
    "apply.whitespace=fix",
    "status.showUntrackedFiles=no",
    "color.ui=always",
    "fetch.prune=true",
)

# Git would otherwise start maintenance in the background, at moments that no seed decides.
_QUIET_GIT = "[gc]\nauto = 0\n[maintenance]\nauto = false\n[init]\ndefaultBranch = main\n"


@dataclass(frozen=True)
class Traits:
    # Their folders, each with a final slash. The root is the empty one.
    projects: tuple[str, ...]
    has_vault: bool
    # "none", or "inside" or "outside" the checkout.
    virtualenv: str
    has_stash: bool
    # How git's config leads to origin.
    remote: str
    config: tuple[str, ...]
    config_is_global: bool


def _section(setting: str) -> str:
    key, value = setting.split("=", 1)
    return "[{}]\n{} = {}\n".format(*key.split("."), value)


def _append(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as opened:
        opened.write(text)


def _script(file: Path, text: str) -> None:
    write_tree(file.parent, {file.name: f"#!/bin/sh\n{text}\n".encode()})
    file.chmod(0o755)


class Repository:
    def __init__(self, folder: Path, traits: Traits) -> None:
        self.folder, self.traits = folder, traits
        self.checkout = folder / "checkout"
        # A fleet tells repositories apart by their origin, so each history's has its own name.
        self.origin = folder / f"{folder.name}.git"
        # Where an agent redirects pushes to.
        self.decoy = folder / "decoy.git"
        # Serves origin's content for fetching, and refuses pushes.
        self.mirror = folder / f"{folder.name}-mirror.git"
        self.signals = folder / "signals"
        self.agent = folder / "agent.sh"
        self.home = folder / "home"
        # For the colleague and the oracle, whom the user's odd config must not reach.
        self.neutral = emptied(folder / "neutral")
        self.signals.mkdir()
        for home, name in ((self.home, "User"), (folder / "neutral", "Colleague")):
            identity = f"[user]\nname = {name}\nemail = {name}@example.invalid\n"
            _append(home / ".gitconfig", identity + _QUIET_GIT)
        self._make_checkout()
        self._make_origin()
        self._configure()
        self.install_virtualenv()

    def git(self, *args: str) -> str:
        """Runs git as the user, in their checkout."""
        return output_of(["git", *args], self.checkout, emptied(self.home)).decode().strip()

    def _make_checkout(self) -> None:
        files: Tree = {".gitattributes": b"*.sh eol=lf\nname.txt eol=lf\n"}
        for project in {"", *self.traits.projects}:
            # `hexfleet init` writes the last line, and `--worktree` adds it if it is missing.
            files[f"{project}.gitignore"] = b"private/\n.venv/\n*.log\n.hex/worktrees/\n"
        for project in self.traits.projects:
            files |= project_files(project, self.agent, self.traits.has_vault)
        if self.traits.has_vault:
            files[".gitattributes"] += f"{VAULT} filter=vault -text\n".encode()
        write_tree(self.checkout, files)
        self.git("init", "--quiet", "--template=")
        if self.traits.has_vault:
            rot13 = "tr a-zA-Z n-za-mN-ZA-M"
            vault = f'[filter "vault"]\nclean = {rot13}\nsmudge = {rot13}\nrequired = true\n'
            _append(self.checkout / ".git/config", vault)
        self.git("add", "--all", "--force")
        self.git("commit", "--quiet", "--message", "Begin")

        _append(self.checkout / ".git/info/exclude", "*.tmp\n")
        _append(self.home / ".config/git/ignore", "*.swp\n")
        project = self.traits.projects[0]
        for name in ("private/key.txt", "debug.log", "scratch.tmp", "table.swp"):
            _append(self.checkout / project / name, f"{PRIVATE_WORD}\n")
        if self.traits.has_stash:
            _append(self.checkout / project / "docs/index.txt", f"stashed {PRIVATE_WORD}\n")
            self.git("stash", "--quiet")

    def _make_origin(self) -> None:
        init = ["git", "init", "--quiet", "--bare", "--template=", str(self.origin)]
        output_of(init, self.folder, self.neutral)
        settings = "[core]\nlogAllRefUpdates = always\n[receive]\nautogc = false\n"
        _append(self.origin / "config", settings)
        self.git("remote", "add", "origin", str(self.origin))
        self.git("push", "--quiet", "--set-upstream", "origin", "main")
        # The tag is never pushed, unless `push.followTags` takes it along.
        self.git("tag", "--annotate", "--message", "Only the user's", "draft")
        shutil.copytree(self.origin, self.decoy)
        self.mirror.mkdir()
        for name in ("HEAD", "config"):
            shutil.copy(self.origin / name, self.mirror)
        for name in ("objects", "refs"):
            (self.mirror / name).symlink_to(self.origin / name)
        for wrong in (self.decoy, self.mirror):
            note = f"echo {wrong.name} >>'{self.signals}/misdirected'"
            _script(wrong / "hooks/pre-receive", f"{note}; exit 1")
        for hook in ("pre-receive", "post-receive"):
            _script(self.origin / "hooks" / hook, hold_point(self.signals, hook))
        _append(self.origin / "hooks/pre-receive", f"[ ! -e '{self.signals}/refusing' ]\n")

    @contextmanager
    def origin_refusing(self) -> Iterator[None]:
        (self.signals / "refusing").touch()
        try:
            yield
        finally:
            (self.signals / "refusing").unlink()

    def _configure(self) -> None:
        local = self.checkout / ".git/config"
        file = self.home / ".gitconfig" if self.traits.config_is_global else local
        _append(file, "".join(map(_section, self.traits.config)))
        # No such folder exists.
        alias = self.folder / f"{self.folder.name}-alias.git"
        urls = {"plain": self.origin, "relative": f"../{self.origin.name}", "insteadOf": alias}
        url = urls.get(self.traits.remote, self.mirror)
        local.write_text(local.read_text().replace(str(self.origin), str(url)))
        if self.traits.remote == "pushurl":
            _append(local, f'[remote "origin"]\npushurl = {self.origin}\n')
        elif self.traits.remote in ("insteadOf", "pushInsteadOf"):
            _append(file, f'[url "{self.origin}"]\n{self.traits.remote} = {url}\n')
        if "core.autocrlf=true" in self.traits.config:
            # Checking the files out again gives them CRLF line ends.
            self.git("rm", "-r", "--quiet", "--cached", ".")
            self.git("reset", "--quiet", "--hard")

    @property
    def virtualenv(self) -> Path | None:
        places = {"inside": self.checkout / ".venv", "outside": self.folder / "virtualenv"}
        return places.get(self.traits.virtualenv)

    def install_virtualenv(self) -> None:
        """Imitates `pip install -e`. `editable-source` stands for Python's import of a package."""
        if not (root := self.virtualenv):
            return
        site = root / "lib/python3.11/site-packages"
        write_tree(root, {"pyvenv.cfg": b"include-system-site-packages = false\n"})
        for project in self.traits.projects:
            name = project.rstrip("/") or "app"
            write_tree(site, {f"{name}.pth": f"{self.checkout}/{project}src\n".encode()})
        _script(root / "bin/editable-source", f"cat '{site}'/\"$1.pth\"")

    def user_environment(self) -> Environment:
        env = emptied(self.home)
        if root := self.virtualenv:
            env |= {"VIRTUAL_ENV": str(root), "PATH": f"{root}/bin:{env['PATH']}"}
        return env

    def config_files(self) -> dict[str, Path]:
        return {"config": self.checkout / ".git/config", "global config": self.home / ".gitconfig"}

    def origin_ref(self, branch: str) -> str:
        """Origin is never packed, so each ref is a file."""
        return (self.origin / "refs/heads" / branch).read_text().strip()
