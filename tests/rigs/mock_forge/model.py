"""What a forge keeps, in terms that suit both GitHub and GitLab. One lock guards all of it."""

import subprocess
import threading
from dataclasses import dataclass, field
from pathlib import Path

from .ids import new_id, time_of

ROLES = {"owner": "admin", "bot": "write", "colleague": "write", "outsider": "read"}
USER_IDS = {name: number for number, name in enumerate([*ROLES, "app[bot]"], 1)}
TIME = "2026-01-01T00:00:00Z"

HOOK = """#!/bin/sh
case $REMOTE_USER in owner | colleague) exit 0 ;; esac
while read -r _ _ ref; do
  if [ -e protected ] && grep -qxF "$ref" protected; then
    echo "error: Protected branch update failed for $ref." >&2
    exit 1
  fi
done
"""


@dataclass
class Token:
    user: str
    has_write_scope: bool = True
    is_fine_grained: bool = False

    @property
    def role(self) -> str:
        return ROLES.get(self.user, "write")

    @property
    def may_push(self) -> bool:
        return self.has_write_scope and self.role != "read"


def first_tokens() -> dict[str, Token]:
    return {f"dummy-{user}-token": Token(user) for user in ROLES} | {
        "dummy-read-only-token": Token("owner", has_write_scope=False),
        "github_pat_dummy": Token("bot", is_fine_grained=True),
        "github_pat_dummy_read_only": Token("bot", has_write_scope=False, is_fine_grained=True),
    }


@dataclass
class Status:
    """A commit status, or with a log, a job of the forge's own CI."""

    name: str
    state: str  # pending, success or failure
    description: str = ""
    log: str | None = None
    # On GitHub: the App that has made a job's check run, and for Actions, its workflow and event.
    app: str = "github-actions"
    workflow: int = 1
    event: str = "push"
    id: int = field(default_factory=new_id)


@dataclass
class Comment:
    user: str
    body: str
    review: int | None = None
    id: int = field(default_factory=new_id)
    # An id that tells the time of its last edit.
    last_edit: int | None = None

    @property
    def updated_at(self) -> float:
        return time_of(self.last_edit or self.id)

    def edit(self, body: str) -> None:
        self.body, self.last_edit = body, new_id()


@dataclass
class Thread:
    path: str
    line: int
    head: str
    comments: list[Comment]
    is_resolved: bool = False

    @property
    def id(self) -> int:
        return self.comments[0].id


@dataclass
class Review:
    user: str
    verdict: str  # approve, changes, comment or draft
    # Its summary is made first, so that ids come in the order that GitLab gives them.
    summary: Comment
    # An id that places its dismissal among the comments and reviews.
    dismissal: int | None = None
    id: int = field(default_factory=new_id)


@dataclass
class Change:
    kind: str  # opened, labeled, unlabeled, title or body
    user: str
    label: str = ""
    id: int = field(default_factory=new_id)


@dataclass
class Issue:
    number: int
    user: str
    title: str
    body: str
    labels: list[str] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list)
    state: str = "open"  # or closed, or for a pull request merged
    # An issue's first change is its opening. A pull request has none.
    changes: list[Change] = field(default_factory=list)

    @property
    def created_at(self) -> float:
        return time_of(self.changes[0].id)

    @property
    def updated_at(self) -> float:
        ids = [change.id for change in self.changes] + [comment.id for comment in self.comments]
        return max([self.created_at, *map(time_of, ids)])


@dataclass(kw_only=True)
class Pull(Issue):
    branch: str
    base: str
    head: str
    is_draft: bool
    # What the author's fork calls the branch, if it comes from one.
    fork_branch: str | None = None
    auto_merge: bool = False
    is_queued: bool = False
    times_queued: int = 0
    reviewers: list[str] = field(default_factory=list)
    reviews: list[Review] = field(default_factory=list)
    threads: list[Thread] = field(default_factory=list)
    # GitLab's merged results pipeline runs on this commit.
    merged_result: str | None = None
    id: int = field(default_factory=new_id)

    @property
    def created_at(self) -> float:
        return time_of(self.id)

    def enqueue(self) -> None:
        self.is_queued = True
        self.times_queued += 1

    def is_draft_comment(self, comment: Comment) -> bool:
        return any(r.id == comment.review and r.verdict == "draft" for r in self.reviews)


@dataclass
class Settings:
    """A test may set each of these by its name."""

    archived: bool = False
    auto_merge: bool = True
    merge_queue: bool = False
    # The rules are those of a ruleset, and not of branch protection.
    ruleset: bool = False
    # The methods of merging that GitHub's rules for the branch allow.
    methods: list[str] = field(default_factory=lambda: ["merge", "squash", "rebase"])
    # So many merges at GitHub find that another has just moved their target.
    lost_races: int = 0
    # GitHub's GraphQL answers with this error, a key of `FAULTS` in github_graphql.py.
    graphql_fault: str | None = None
    # Only GitLab's later versions make a reviewer of whoever submits a review.
    adds_reviewers: bool = True


class Repository:
    def __init__(self, folder: Path, path: str, kind: str) -> None:
        self.id = new_id()
        self.kind = kind
        self.path = path
        self.folder = folder / f"{self.id}.git"
        self.settings = Settings()
        # The statuses that main requires. None while it is not protected.
        self.required: list[str] | None = None
        self.must_be_current = False
        self.branches: dict[str, str] = {}
        self.statuses: dict[str, dict[str, Status]] = {}
        self.issues: dict[int, Issue] = {}
        self.pulls: dict[int, Pull] = {}
        self.parents: dict[str, list[str]] = {}
        self._relations: dict[tuple[str, str], str] = {}

        (self.folder / "hooks").mkdir(parents=True)
        self.git("init", "--bare", "--template=", "--initial-branch=main")
        (self.folder / "hooks/pre-receive").write_text(HOOK)
        (self.folder / "hooks/pre-receive").chmod(0o755)

    def try_git(self, *args: str) -> subprocess.CompletedProcess[str]:
        identity = ["-c", "user.name=Forge", "-c", "user.email=forge@example.test"]
        command = ["git", *identity, *args]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def git(self, *args: str) -> str:
        done = self.try_git(*args)
        if done.returncode:
            raise RuntimeError(f"git {args}: {done.stderr}")
        return done.stdout.strip()

    def protect(self, required: list[str], must_be_current: bool) -> None:
        self.required, self.must_be_current = required, must_be_current
        (self.folder / "protected").write_text("refs/heads/main\n")

    def is_protected(self, branch: str) -> bool:
        return self.required is not None and branch == "main"

    def pages(self) -> list[Issue]:
        return [*self.issues.values(), *self.pulls.values()]

    def open_pulls(self) -> list[Pull]:
        return [pull for pull in self.pulls.values() if pull.state == "open"]

    def refresh(self) -> None:
        """Reads the branches after git has changed them, so that no other request needs git."""
        listed = self.git(
            "for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads"
        )
        self.branches = dict(line.split(" ") for line in listed.splitlines())
        for pull in self.open_pulls():
            if pull.branch in self.branches and pull.base in self.branches:
                pull.head = self.branches[pull.branch]
            else:
                pull.state = "closed"

    def write_head_refs(self) -> None:
        """Lets git fetch each pull request's head by its number."""
        prefix = "pull" if self.kind == "github" else "merge-requests"
        for pull in self.pulls.values():
            ref = self.folder / f"refs/{prefix}/{pull.number}/head"
            if not ref.exists() or ref.read_text().strip() != pull.head:
                ref.parent.mkdir(parents=True, exist_ok=True)
                # git may be reading the refs for another request, and skips a name that ends so.
                ref.with_suffix(".lock").write_text(f"{pull.head}\n")
                ref.with_suffix(".lock").replace(ref)

    def relation(self, pull: Pull) -> str:
        """Whether its head is `current` with its target, `behind` it, or in `conflict` with it."""
        ends = (self.branches[pull.base], pull.head)
        if ends not in self._relations:
            if self.try_git("merge-base", "--is-ancestor", *ends).returncode == 0:
                self._relations[ends] = "current"
            elif self.try_git("merge-tree", "--write-tree", *ends).returncode == 0:
                self._relations[ends] = "behind"
            else:
                self._relations[ends] = "conflict"
        return self._relations[ends]

    def obstacle(self, pull: Pull) -> str | None:
        """The first thing that keeps an open pull request from merging."""
        if self.relation(pull) == "conflict":
            return "conflict"
        if pull.is_draft:
            return "draft"
        if not self.is_protected(pull.base):
            return None
        if self.must_be_current and self.relation(pull) == "behind":
            return "behind"
        passed = {s.name for s in self.statuses_on(pull.head) if s.state == "success"}
        if not passed.issuperset(self.required or []):
            return "checks"
        return None

    def statuses_on(self, commit: str) -> list[Status]:
        return list(self.statuses.get(commit, {}).values())

    def log_of(self, job: int) -> str | None:
        statuses = (status for by_name in self.statuses.values() for status in by_name.values())
        return next((status.log for status in statuses if status.id == job), None)

    def merge_message(self, pull: Pull, method: str) -> str:
        """In the forge's own words, from which hexfleet tells what pull request was merged."""
        branch = pull.fork_branch or pull.branch
        if self.kind == "gitlab":
            subject = f"Merge branch '{branch}' into '{pull.base}'"
            return f"{subject}\n\nSee merge request {self.path}!{pull.number}"
        if method == "squash":
            return f"{pull.title} (#{pull.number})"
        owner = pull.user if pull.fork_branch else self.path.split("/")[0]
        return f"Merge pull request #{pull.number} from {owner}/{branch}"

    def merge_commit(self, pull: Pull, method: str = "merge") -> str:
        tip = self.branches[pull.base]
        tree = self.git("merge-tree", "--write-tree", tip, pull.head)
        parents = [tip, pull.head] if method == "merge" else [tip]
        options = [word for parent in parents for word in ("-p", parent)]
        commit = self.git("commit-tree", tree, *options, "-m", self.merge_message(pull, method))
        self.parents[commit] = parents
        return commit

    def merge(self, pull: Pull, method: str = "merge") -> str:
        commit = self.merge_commit(pull, method)
        self.git("update-ref", f"refs/heads/{pull.base}", commit, self.branches[pull.base])
        pull.state = "merged"
        self.refresh()
        return commit

    def merge_what_is_due(self) -> None:
        for pull in self.open_pulls():
            if pull.auto_merge and not pull.is_queued and self.obstacle(pull) is None:
                self.merge(pull)


@dataclass
class App:
    """A GitHub App that is installed on every repository of the owner `team`."""

    id: str
    modulus: int
    token_seconds: int
    permissions: dict[str, str]
    tokens_made: int = 0


class Forge:
    def __init__(self, kind: str, folder: Path) -> None:
        self.kind = kind
        self.folder = folder
        self.lock = threading.Lock()
        self.url = ""
        # Another origin, which keeps GitHub's logs.
        self.storage_url = ""
        self.tokens = first_tokens()
        self.deleted_users: set[str] = set()
        self.app: App | None = None
        # By id, and by every path that each has had.
        self.repositories: dict[str, Repository] = {}

        self.requests = 0
        self.counted = 0
        self.graphql = 0
        self.failures_left = 0
        self.remaining = 0
        self.limit_ends = 0

    def next_number(self, repository: Repository, is_pull: bool) -> int:
        if self.kind == "gitlab":
            return len(repository.pulls if is_pull else repository.issues) + 1
        return len(repository.pulls) + len(repository.issues) + 1
