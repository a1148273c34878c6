"""What a test does as a person, beside the actions of Control."""

from mock_forge.control import Control
from mock_forge.model import Comment, Issue, Pull, Thread
from mock_forge.web import Json

from . import past
from .past import Change


class People(Control):
    def open_issue(self, path: str, user: str, title: str, body: str, labels: list[str]) -> int:
        number = super().open_issue(path, user, title, body, [])
        self._record(path, number, Change("opened", user))
        for label in labels:
            self.set_label(path, number, "owner" if user == "outsider" else user, label, True)
        return number

    def set_label(self, path: str, number: int, user: str, label: str, is_on: bool) -> None:
        issue = self._at(path).issues[number]
        if (label in issue.labels) != is_on:
            issue.labels = sorted({*issue.labels} ^ {label})
            self._record(path, number, Change("labeled" if is_on else "unlabeled", user, label))

    def edit_issue(self, path: str, number: int, user: str, field: str, text: str) -> None:
        setattr(self._at(path).issues[number], field, text)
        self._record(path, number, Change(field, user))

    def close_issue(self, path: str, number: int) -> None:
        self._at(path).issues[number].state = "closed"

    def comment_on(self, path: str, page: tuple[bool, int], user: str, body: str) -> int:
        comment = Comment(user, body)
        self._page(path, page).comments.append(comment)
        return comment.id

    def edit_comment(self, path: str, page: tuple[bool, int], id: int, body: str) -> None:
        past.edit(next(it for it in self._page(path, page).comments if it.id == id), body)

    def comments_on(self, path: str, page: tuple[bool, int]) -> list[Json]:
        comments = self._page(path, page).comments
        return [{"id": it.id, "user": it.user, "body": it.body} for it in comments]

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
            past.FORKS[pull.id] = branch.removeprefix(f"forks/{user}/")
        return number

    def delete_account(self, user: str) -> None:
        past.DELETED.add(user)

    def age(self, seconds: int) -> None:
        for id in past.TIMES:
            past.TIMES[id] -= seconds

    def _record(self, path: str, number: int, change: Change) -> None:
        past.changes(self._at(path), self._at(path).issues[number]).append(change)

    def _page(self, path: str, page: tuple[bool, int]) -> Issue:
        is_pull, number = page
        return self._pull(path, number) if is_pull else self._at(path).issues[number]
