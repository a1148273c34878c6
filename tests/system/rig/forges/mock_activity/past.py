"""When each thing happened, and what has been changed since. The forge's lock guards it."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from mock_forge.model import Comment, Issue, Pull, Repository, new_id

# Everything gets an id as it is made, so an id tells its time.
TIMES: dict[int, float] = {}
# The id of the last change to each comment that has had one.
EDITS: dict[int, int] = {}
# By a pull request's id, the name of its branch in the fork.
FORKS: dict[int, str] = {}
DELETED: set[str] = set()


def timed_ids() -> Iterator[int]:
    for id in itertools.count(1001):
        TIMES[id] = time.time()
        yield id


@dataclass
class Change:
    kind: str  # opened, labeled, unlabeled, title or body
    user: str
    label: str = ""
    id: int = field(default_factory=new_id)


_changes: dict[tuple[int, bool, int], list[Change]] = {}


def changes(home: Repository, it: Issue) -> list[Change]:
    return _changes.setdefault((home.id, isinstance(it, Pull), it.number), [])


def pages(home: Repository) -> list[Issue]:
    return [*home.issues.values(), *home.pulls.values()]


def created(home: Repository, it: Issue) -> float:
    return TIMES[it.id if isinstance(it, Pull) else changes(home, it)[0].id]


def updated(home: Repository, it: Issue) -> float:
    ids = [change.id for change in changes(home, it)] + [comment.id for comment in it.comments]
    return max([created(home, it), *(TIMES[id] for id in ids)])


def edited(it: Comment) -> float:
    return TIMES[EDITS.get(it.id, it.id)]


def edit(it: Comment, body: str) -> None:
    it.body, EDITS[it.id] = body, new_id()


def parse(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
