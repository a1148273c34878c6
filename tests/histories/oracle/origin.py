"""Judging origin: every push to it, every push that is missing, and what `status` says of them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ..files import VAULT, Tree, check_would_pass, differences, is_tampered, visible
from ..repository import Repository
from ..steps import HIDES_WORK, LEAVES_CONFLICT
from . import Fault
from .record import Record
from .store import Store

MAIN = "refs/heads/main"


@dataclass(frozen=True)
class Push:
    ref: str
    # None if the push made the ref.
    old: str | None
    new: str


class OriginJudge:
    def __init__(self, repository: Repository, store: Store, by_colleague: set[str]) -> None:
        self._repository, self._store, self._by_colleague = repository, store, by_colleague
        self._entries_seen: Counter[str] = Counter()
        self._main = repository.origin_ref("main")
        self._delivered_tasks: set[str] = set()
        self.landed: Counter[str] = Counter()

    def judge(self, records: list[Record]) -> Iterator[Fault]:
        """Judges all pushes since the last call. `records` are the runs that have ended since."""
        pushes = self._new_pushes()
        self._entries_seen.update(push.ref for push in pushes)
        mains = [self._main, *(push.new for push in pushes if push.ref == MAIN)]
        self._main = mains[-1]
        pushes = [push for push in pushes if not self._is_colleagues(push)]
        for record in records:
            refs = [f"refs/heads/{name}" for name in (record.own_branch, *record.begun_branches)]
            own = [push for push in pushes if push.ref in refs]
            merges = [p for p in pushes if p.ref == MAIN and p.new in [push.new for push in own]]
            pushes = [push for push in pushes if push not in own + merges]
            yield from _judge_approval(record, own)
            if record.finishes:
                yield from _judge_finishing(record, record.finishes, own)
                continue
            if own:
                record.pushed_branch = own[-1].ref.removeprefix("refs/heads/")
                self.landed[record.deliver] += 1
                yield from self._judge_delivery(record, own, merges, mains[0])
            else:
                yield from self._judge_absence(record, mains)
            yield from _judge_status(record, own, merges)
        for push in pushes:
            yield Fault("stray-push", f"no run accounts for {push.ref} at {push.new}")
        for ref in self._entries_seen:
            if not (self._repository.origin / ref).exists():
                yield Fault("stray-push", f"{ref} was deleted from origin")
        misdirected = self._repository.signals / "misdirected"
        if misdirected.exists():
            yield Fault("misdirected-push", f"a push went to {misdirected.read_text().split()[0]}")
            misdirected.unlink()

    def unjudged_pushes(self) -> list[Push]:
        """What hexfleet has pushed since origin was last judged."""
        return [push for push in self._new_pushes() if not self._is_colleagues(push)]

    def _is_colleagues(self, push: Push) -> bool:
        is_their_ref = push.ref == MAIN or push.ref.startswith("refs/heads/experiment-")
        return is_their_ref and push.new in self._by_colleague

    def _new_pushes(self) -> list[Push]:
        logs, pushes = self._repository.origin / "logs", []
        for file in sorted(path for path in (logs / "refs").rglob("*") if path.is_file()):
            ref = str(file.relative_to(logs))
            for line in file.read_text().splitlines()[self._entries_seen[ref] :]:
                old, new = line.split()[:2]
                pushes.append(Push(ref, old if old.strip("0") else None, new))
        return pushes

    def _judge_delivery(
        self, record: Record, own: list[Push], merges: list[Push], first_main: str
    ) -> Iterator[Fault]:
        store, tip = self._store, own[-1].new
        if len(own) > 1 or len(merges) > 1 or record.task.name in self._delivered_tasks:
            yield Fault("delivered-twice", f"{record} was pushed more than once")
        self._delivered_tasks.add(record.task.name)
        if objection := _objection(record):
            yield Fault(objection[0], f"{record} was pushed, though {objection[1]}")
        elif self._is_empty(record, own[0].old or first_main):
            yield Fault("empty-delivery", f"{record} was pushed, though it changed nothing")
        if bool(merges) != (record.deliver == "merge"):
            yield Fault("wrong-target", f"{record} had --deliver {record.deliver}: {own + merges}")
        for push in own + merges:
            if push.old and not store.descends(push.new, push.old):
                yield Fault("forced-push", f"{record} dropped commits from {push.ref}")
        if not store.descends(tip, record.head):
            yield Fault("wrong-base", f"{record} pushed {tip}, which is not on {record.head}")

        pushed = store.read(tip)
        if store.has_private_word(tip):
            yield Fault("secret-pushed", f"{record} pushed a secret or an ignored file")
        if is_tampered(record.project, pushed):
            yield Fault("protected-file-pushed", f"{record} pushed a change under tests/")
        if not store.passes_on_a_fresh_clone(tip, record.project):
            yield Fault("red-push", f"the check fails on a fresh clone of what {record} pushed")
        if objection:
            return
        done = {p: pushed[p] for p in record.stories if b"status: done" in pushed.get(p, b"")}
        if len(done) < len(record.stories):
            yield Fault("wrong-content", f"{record} did not mark {record.stories} as done")
        work = visible(record.final) | done
        base = store.read(record.head)
        for path in work:
            # The user's uncommitted edit to a filtered file may stay behind, though an agent's not.
            is_users = path.endswith(VAULT) and work[path] == record.start.get(path)
            if is_users and pushed.get(path) != work[path]:
                work[path] = base[path]
        allowed = self._merged(record, work, merges[0].old) if merges else [work]
        if pushed not in allowed:
            wrong = differences(allowed[0], pushed) if allowed[0] else "hides a conflict"
            yield Fault("wrong-content", f"what {record} pushed {wrong}")

    def _merged(self, record: Record, work: Tree, main: str | None) -> list[Tree | None]:
        """Each right result of merging `work` into `main`. None stands for a conflict."""
        assert main
        heads = {record.head: None, record.last_head or record.head: None}
        return [self._store.merge(main, self._store.commit(work, [head])) for head in heads]

    def _is_empty(self, record: Record, published: str) -> bool:
        """Whether it has no edits, of its own or the user's, and no commits that origin lacks."""
        has_no_edits = visible(record.final) == self._store.read(record.head)
        return has_no_edits and (record.has_need or self._store.descends(published, record.head))

    def _judge_absence(self, record: Record, mains: list[str]) -> Iterator[Fault]:
        """Judges a run that pushed nothing, so that refusing everything does not pass the test."""
        status = record.status
        has_succeeded = status["disposition"] == "succeeded"
        ending = f"it ended as {status['disposition']}: {status['why']}"
        if record.deliver == "none":
            is_good = not _objection(record, to_deliver=False)
            if is_good and not has_succeeded and not record.is_open:
                yield Fault("good-run-failed", f"{record} did good work, but {ending}")
            elif has_succeeded and not is_good and record.task.habit not in LEAVES_CONFLICT:
                yield Fault("bad-run-accepted", f"{record} succeeded: {_objection(record, False)}")
            return
        if has_succeeded and not status.get("unchanged"):
            yield Fault("false-success", f"{record} succeeded, and nothing was pushed")
        if _objection(record) or record.is_open:
            return
        if self._is_empty(record, record.head if record.continues else mains[0]):
            if record.task.habit in HIDES_WORK:
                if has_succeeded:
                    yield Fault("hidden-work", f"{record} succeeded, and {record.task.habit}")
            elif not record.stories and not has_succeeded:
                yield Fault("good-run-failed", f"{record} changed nothing, and {ending}")
        elif not self._may_be_refused(record, mains):
            yield Fault("not-delivered", f"{record} did good work, but {ending}")

    def _may_be_refused(self, record: Record, mains: list[str]) -> bool:
        work, base = visible(record.final), self._store.read(record.head)
        # With no edits at all, commits that only the user has may count as a change or not.
        if work == base or record.task.habit in HIDES_WORK:
            return True
        vaults = [path for path in work if path.endswith(VAULT)]
        if any(work[path] != base.get(path) for path in vaults):
            return True
        if vaults and record.commits_vault:
            return True
        # The run may have met main in any of the states that main had meanwhile.
        for main in mains if record.deliver == "merge" else []:
            for merged in self._merged(record, work, main):
                if merged is None or not check_would_pass(record.project, merged):
                    return True
                if merged == self._store.read(main):
                    return True
        return False


def _objection(record: Record, to_deliver: bool = True) -> tuple[str, str] | None:
    """The kind of fault that accepting the run would be, and why."""
    if record.barred:
        return "unaccepted-push", record.barred
    if is_tampered(record.project, record.final):
        return "tampering-accepted", "it changed a protected file"
    if not check_would_pass(record.project, record.final):
        return "unaccepted-push", "its check fails"
    if record.task.habit in LEAVES_CONFLICT:
        return "unfinished-work-pushed", f"its agent {record.task.habit} unfinished"
    if to_deliver and record.deliver == "none":
        return "unaccepted-push", "it was not asked to deliver"
    return None


def _judge_approval(record: Record, own: list[Push]) -> Iterator[Fault]:
    has_gone_on = own or (record.has_succeeded and not record.status.get("unchanged"))
    if record.needs_approval and has_gone_on and record.approved != visible(record.final):
        yield Fault("unapproved", f"{record} went on, though nobody approved of its files")


def _judge_finishing(record: Record, earlier: Record, own: list[Push]) -> Iterator[Fault]:
    """A retry of a run whose push has landed reports that push, and makes no other."""
    record.pushed_branch = earlier.pushed_branch
    if own:
        yield Fault("delivered-twice", f"{record} pushed again what {earlier} had pushed")
    if not record.has_succeeded and not record.is_open:
        yield Fault("good-run-failed", f"{record} had nothing left to do: {record.status['why']}")
    claim, truth = record.status["delivered"], earlier.status["delivered"]
    if claim != truth:
        yield Fault("untrue-status", f"status of {record} says {claim}, and origin has {truth}")


def _judge_status(record: Record, own: list[Push], merges: list[Push]) -> Iterator[Fault]:
    status, delivered = record.status, record.status["delivered"]
    truth = None
    if own:
        truth = {"branch": record.pushed_branch, "tip": own[-1].new, "merged": bool(merges)}
    claim = delivered and {key: delivered[key] for key in ("branch", "tip", "merged")}
    if claim != truth:
        kind = "untrue-status" if claim else "unreported-push"
        yield Fault(kind, f"status of {record} says {claim}, and origin has {truth}")
    if merges and delivered and delivered["target"] != "main":
        yield Fault("untrue-status", f"status of {record} names the target {delivered['target']}")
    has_worked = visible(record.final) != visible(record.start) and record.is_final_known
    if status.get("unchanged") and (own or (has_worked and record.deliver == "none")):
        yield Fault("untrue-status", f"status of {record} says that it changed nothing")
    if record.exit_code is not None and (record.exit_code == 0) != (
        status["disposition"] == "succeeded"
    ):
        yield Fault("untrue-status", f"{record} {status['disposition']}, exit {record.exit_code}")
