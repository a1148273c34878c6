"""What the oracle knows of one run: where it began, and what its work must be."""

from dataclasses import dataclass, field
from typing import Any

from ..files import Tree
from ..steps import Deliver, Task
from .checkout import Snapshot
from .course import Course


@dataclass(eq=False)
class Record:
    task: Task
    project: str
    on_fleet: bool
    graph: str
    deliver: Deliver
    # The commit and the files that it began with.
    head: str
    start: Tree
    # Its way through its graph, by the test's own model.
    course: Course

    run_id: str = ""
    # What `status --json` said once it had ended. Nothing is expected on the strength of that.
    status: dict[str, Any] = field(default_factory=dict)
    # That of the command which saw it to its end, if that command had no other run.
    exit_code: int | None = None

    is_in_place: bool = False
    # In place, or in a worktree.
    shares_git: bool = False
    # The commit that an agent in place left the checkout at, which other runs may also deliver.
    last_head: str | None = None
    # The checkout as a run in place left it.
    left: Snapshot | None = None
    # The branch of origin that a revision goes on with.
    continues: str | None = None
    # For a revision of undelivered work: the files that `apply` may take as its base.
    earlier_bases: list[Tree] = field(default_factory=list)
    # The story files that its delivery marks as done.
    stories: tuple[str, ...] = ()
    has_need: bool = False

    # The run that it retries.
    earlier: "Record | None" = None
    # For a retry that only delivers: the branches to which earlier runs may have begun to push.
    begun_branches: tuple[str, ...] = ()
    # For such a retry: the earlier run, if its push has landed already.
    finishes: "Record | None" = None
    needs_approval: bool = False
    # The files that the user last said `approved` to.
    approved: Tree | None = None

    # Why it must not be delivered, for a reason that neither its files nor its course show.
    veto: str | None = None
    # Whether hexfleet may deliver it or not, as when `cancel` races the push.
    is_open: bool = False
    # Git has no filter on a copy, so an agent that commits everything there commits the secret.
    commits_vault: bool = False
    was_interrupted: bool = False
    # False if more than one set of final files would be right. No later step builds on those.
    is_final_known: bool = True

    # The branch that it did push to, by origin's reflog.
    pushed_branch: str | None = None
    was_applied: bool = False
    is_pruned: bool = False

    @property
    def final(self) -> Tree:
        """The files that it must end with."""
        return self.course.files

    @property
    def barred(self) -> str | None:
        """Why it must not be delivered, for a reason that its files do not show."""
        return self.veto or self.course.obstacle

    @property
    def has_succeeded(self) -> bool:
        return bool(self.status["disposition"] == "succeeded")

    @property
    def own_branch(self) -> str:
        return self.continues or f"hex/{self.run_id}"

    @property
    def root_id(self) -> str:
        """The run that a person started, which for a story is its drive."""
        return str(self.status.get("parent") or self.run_id)

    def __str__(self) -> str:
        return f"{self.task.name} ({self.run_id})"
