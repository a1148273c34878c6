"""What a test does to the forge, and asks of it. None of it counts as a request to the API."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

from .ids import backdate, new_id
from .model import App, Change, Comment, Forge, Issue, Pull, Repository, Review, Status, Thread
from .web import Json


@dataclass
class Control:
    forge: Forge

    def create(self, path: str) -> None:
        repository = Repository(self.forge.folder, path, self.forge.kind)
        self.forge.repositories |= {path: repository, str(repository.id): repository}

    def move(self, path: str, to: str) -> None:
        repository = self.forge.repositories[to] = self._at(path)
        repository.path = to

    def configure(self, path: str, settings: dict[str, Any]) -> None:
        self._at(path).settings = replace(self._at(path).settings, **settings)

    def protect(self, path: str, required: list[str], must_be_current: bool) -> None:
        self._at(path).protect(required, must_be_current)

    def set_status(self, path: str, commit: str, status: Json) -> None:
        self._at(path).statuses.setdefault(commit, {})[status["name"]] = Status(**status)
        self._at(path).merge_what_is_due()

    def add_check_run(self, path: str, commit: str, run: Json) -> None:
        """Each run of a workflow has a suite of its own, so earlier check runs of the name stay."""
        status = Status(log="", **run)
        self._at(path).statuses.setdefault(commit, {})[str(status.id)] = status

    def dequeue(self, path: str, number: int) -> None:
        pull = self._pull(path, number)
        pull.is_queued = pull.auto_merge = False

    def times_queued(self, path: str, number: int) -> int:
        return self._pull(path, number).times_queued

    def merged_result(self, path: str, number: int) -> str:
        """Makes the commit that a merged results pipeline runs on."""
        pull = self._pull(path, number)
        pull.merged_result = self._at(path).merge_commit(pull)
        return pull.merged_result

    def review(
        self,
        path: str,
        number: int,
        user: str,
        verdict: str,
        body: str,
        lines: list[tuple[str, int, str]],
    ) -> int:
        pull = self._pull(path, number)
        review = Review(user, verdict, Comment(user, body))
        pull.reviews.append(review)
        for file, line, text in lines:
            pull.threads.append(Thread(file, line, pull.head, [Comment(user, text, review.id)]))
        return review.id

    def dismiss(self, path: str, number: int, review: int) -> None:
        next(r for r in self._pull(path, number).reviews if r.id == review).dismissal = new_id()

    def resolve_threads(self, path: str, number: int) -> None:
        for thread in self._pull(path, number).threads:
            thread.is_resolved = True

    def reviews(self, path: str, number: int) -> list[Json]:
        pull = self._pull(path, number)

        def shown(summary: Comment, threads: list[Thread]) -> Json:
            lines = [(it.path, it.line, it.comments[0].body) for it in threads]
            return {"user": summary.user, "body": summary.body, "lines": lines}

        reviews = {
            it.id: shown(it.summary, [t for t in pull.threads if t.comments[0].review == it.id])
            for it in pull.reviews
            if it.verdict != "draft"
        }
        # At GitLab, hexfleet's review is some threads and then a note.
        loose = [it for it in pull.threads if it.comments[0].review is None]
        for note in pull.comments:
            if self.forge.kind == "gitlab" and note.body.startswith("This is a review of"):
                reviews[note.id] = shown(note, [it for it in loose if it.id < note.id])
                loose = [it for it in loose if it.id > note.id]
        return [reviews[id] for id in sorted(reviews)]

    def comment(self, path: str, number: int, user: str, body: str) -> None:
        self._pull(path, number).comments.append(Comment(user, body))

    def open_issue(self, path: str, user: str, title: str, body: str, labels: list[str]) -> int:
        number = self.forge.next_number(self._at(path), is_pull=False)
        issue = Issue(number, user, title, body, changes=[Change("opened", user)])
        self._at(path).issues[number] = issue
        for label in labels:
            self.set_label(path, number, "owner" if user == "outsider" else user, label, True)
        return number

    def set_label(self, path: str, number: int, user: str, label: str, is_on: bool) -> None:
        issue = self._at(path).issues[number]
        if (label in issue.labels) != is_on:
            issue.labels = sorted({*issue.labels} ^ {label})
            issue.changes.append(Change("labeled" if is_on else "unlabeled", user, label))

    def edit_issue(self, path: str, number: int, user: str, field: str, text: str) -> None:
        issue = self._at(path).issues[number]
        setattr(issue, field, text)
        issue.changes.append(Change(field, user))

    def close_issue(self, path: str, number: int) -> None:
        self._at(path).issues[number].state = "closed"

    def comment_on(self, path: str, page: tuple[bool, int], user: str, body: str) -> int:
        comment = Comment(user, body)
        self._page(path, page).comments.append(comment)
        return comment.id

    def edit_comment(self, path: str, page: tuple[bool, int], id: int, body: str) -> None:
        next(it for it in self._page(path, page).comments if it.id == id).edit(body)

    def comments_on(self, path: str, page: tuple[bool, int]) -> list[Json]:
        comments = self._page(path, page).comments
        return [{"id": it.id, "user": it.user, "body": it.body} for it in comments]

    def open_pull(self, path: str, user: str, branch: str, title: str, body: str) -> int:
        """A fork's branch is kept in the repository itself, as `forks/USER/BRANCH`."""
        home = self._at(path)
        number = self.forge.next_number(home, is_pull=True)
        head = home.branches[branch]
        pull = Pull(
            number, user, title, body, branch=branch, base="main", head=head, is_draft=False
        )
        home.pulls[number] = pull
        if branch.startswith(f"forks/{user}/"):
            pull.fork_branch = branch.removeprefix(f"forks/{user}/")
        return number

    def pulls(self, path: str) -> list[Json]:
        names = "number state head branch base title body labels reviewers is_draft"
        pulls = self._at(path).pulls.values()
        return [{name: getattr(pull, name) for name in names.split()} for pull in pulls]

    def all_comments(self, path: str, number: int) -> list[str]:
        pull = self._pull(path, number)
        comments = pull.comments + [c for thread in pull.threads for c in thread.comments]
        return [comment.body for comment in sorted(comments, key=lambda comment: comment.id)]

    def merge(self, path: str, number: int) -> None:
        self._at(path).merge(self._pull(path, number))

    def set_state(self, path: str, number: int, state: str) -> None:
        self._pull(path, number).state = state

    def delete_branch(self, path: str, branch: str) -> None:
        self._at(path).git("update-ref", "-d", f"refs/heads/{branch}")
        self._at(path).refresh()

    def delete_account(self, user: str) -> None:
        self.forge.deleted_users.add(user)

    def age(self, seconds: int) -> None:
        backdate(seconds)

    def fail(self, times: int) -> None:
        """The next requests, to the API or for git, get a 503."""
        self.forge.failures_left = times

    def limit(self, remaining: int, seconds: int) -> None:
        self.forge.remaining = remaining
        self.forge.limit_ends = math.floor(time.time()) + seconds

    def install_app(
        self, id: str, modulus: str, token_seconds: int, permissions: dict[str, str]
    ) -> None:
        self.forge.app = App(id, int(modulus, 16), token_seconds, permissions)

    def revoke_app_tokens(self) -> None:
        tokens = self.forge.tokens.items()
        self.forge.tokens = {text: it for text, it in tokens if not text.startswith("ghs_")}

    def traffic(self) -> Json:
        return {
            "requests": self.forge.requests,
            "counted": self.forge.counted,
            "graphql": self.forge.graphql,
            "app_tokens": self.forge.app.tokens_made if self.forge.app else 0,
        }

    def _at(self, path: str) -> Repository:
        return self.forge.repositories[path]

    def _pull(self, path: str, number: int) -> Pull:
        return self._at(path).pulls[number]

    def _page(self, path: str, page: tuple[bool, int]) -> Issue:
        is_pull, number = page
        return self._pull(path, number) if is_pull else self._at(path).issues[number]
