"""Plays seeded histories against a hexfleet binary, and exits 1 if any shows a fault."""

import argparse
import itertools
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .drawing import draw
from .fleet import Fleet
from .playing import Outcome, Stage, play_history
from .processes import Stopped, end_processes_of, stopping
from .shrinking import shrink
from .situations import covering_seeds
from .steps import describe, numbers, only

# Shortening plays a history many times, so only the first few failures get it.
FAILURES_TO_SHRINK = 3


def _integers(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/histories/run", description=__doc__)
    add = parser.add_argument
    add("--bin", type=Path, required=True, help="the hexfleet binary")
    add("--seed", type=int, default=0, help="the first seed (default: 0)")
    add("--count", type=int, help="how many histories (default: 1, or any with --seconds)")
    add("--seconds", type=float, help="start no history after this long")
    add("--seeds", type=_integers, metavar="N,N", help="exactly these seeds")
    add("--quick", action="store_true", help="the fixed seeds that meet every known situation")
    add("-j", "--jobs", type=int, default=2, help="histories at a time (default: 2)")
    add("--only", type=_integers, metavar="N,N", help="play only the steps with these numbers")
    add("--shrink-seconds", type=float, default=60, help="for each failure (default: 60)")
    add("--ignore", default="", metavar="KIND,KIND", help="go on past these kinds of fault")
    add("--verbose", action="store_true", help="show each hexfleet command and its output")
    add("--keep", action="store_true", help="keep the temporary folder")
    return parser.parse_args()


def _seeds(arguments: argparse.Namespace) -> Iterator[int]:
    listed = covering_seeds() if arguments.quick else arguments.seeds
    seeds = iter(listed or itertools.count(arguments.seed))
    is_bounded = listed or arguments.seconds
    deadline = time.monotonic() + (arguments.seconds or float("inf"))
    seeds = itertools.islice(seeds, arguments.count or (None if is_bounded else 1))
    return itertools.takewhile(lambda _: time.monotonic() < deadline, seeds)


class _Session:
    def __init__(self, arguments: argparse.Namespace, seeds: Iterator[int], stage: Stage) -> None:
        self._arguments, self._stage = arguments, stage
        self._seeds, self._lock = seeds, threading.Lock()
        self.outcomes: dict[int, Outcome] = {}
        self.failed: list[int] = []

    def work(self) -> None:
        while not stopping.is_set():
            with self._lock:
                seed = next(self._seeds, None)
            if seed is None:
                return
            try:
                self._play(seed)
            except Stopped:
                return
            except Exception:
                self.failed.append(seed)
                print(
                    f"\nseed {seed}: the test itself failed\n{traceback.format_exc()}", flush=True
                )

    def _play(self, seed: int) -> None:
        arguments, stage = self._arguments, self._stage
        traits, history = draw(seed)
        if arguments.only:
            history = only(history, set(arguments.only))
        outcome = self.outcomes[seed] = play_history(stage, traits, history)
        if not outcome.faults:
            return
        self.failed.append(seed)
        seconds = arguments.shrink_seconds * (len(self.failed) <= FAILURES_TO_SHRINK)
        history, outcome = shrink(
            history, outcome, lambda shorter: play_history(stage, traits, shorter), seconds
        )
        when = f"after step {outcome.step}" if outcome.step else "at its end"
        replay = f"tests/histories/run --bin {stage.binary} --seed {seed}"
        replay += f" --only {','.join(map(str, numbers(history)))}"
        replay += f" --ignore {arguments.ignore}" * bool(arguments.ignore)
        lines = [f"\nseed {seed} failed {when}"]
        lines += [f"  {fault.kind}: {' '.join(fault.detail.split())}" for fault in outcome.faults]
        lines += [f"  {traits}", *describe(history), f"  replay: {replay} --verbose"]
        print("\n".join(lines), flush=True)

    def summary(self, seconds: float) -> str:
        outcomes = self.outcomes.values()
        counts = sum((outcome.counts for outcome in outcomes), Counter[str]())
        landed = sum((outcome.landed for outcome in outcomes), Counter[str]())
        lines = ["", *(f"{count:6} {name}" for name, count in sorted(counts.items()))]
        lines.append(
            f"deliveries that landed: {landed['merge']} merges, {landed['branch']} branches"
        )
        seeds_by_kind: dict[str, list[str]] = {}
        for seed, outcome in sorted(self.outcomes.items()):
            for kind in {fault.kind for fault in outcome.faults}:
                seeds_by_kind.setdefault(kind, []).append(str(seed))
        lines += [
            f"{kind}: seeds {','.join(seeds)}" for kind, seeds in sorted(seeds_by_kind.items())
        ]
        passed = len(self.outcomes.keys() - set(self.failed))
        lines.append(f"{passed} passed, {len(set(self.failed))} failed, in {seconds:.0f} s")
        return "\n".join(lines)


def main() -> int:
    arguments, began = _arguments(), time.monotonic()
    binary, seeds = arguments.bin.resolve(), _seeds(arguments)
    for program in (str(binary), "git", "nats-server"):
        if not shutil.which(program):
            sys.exit(f"cannot run {program}; for nats-server, add $(tests/rigs/setup nats) to PATH")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    folder = Path(tempfile.mkdtemp(prefix="histories-")).resolve()
    fleet = Fleet(binary, folder / "fleet", arguments.jobs)
    ignored = frozenset(arguments.ignore.split(","))
    stage = Stage(binary, fleet, folder, ignored, arguments.verbose, arguments.keep)
    session = _Session(arguments, seeds, stage)
    try:
        with ThreadPoolExecutor(arguments.jobs) as pool:
            for worker in [pool.submit(session.work) for _ in range(arguments.jobs)]:
                worker.result()
    finally:
        end_processes_of(folder)
        if arguments.keep:
            print(f"kept {folder}")
        else:
            shutil.rmtree(folder, ignore_errors=True)
    print(session.summary(time.monotonic() - began))
    return int(bool(session.failed) or stopping.is_set())


if __name__ == "__main__":
    sys.exit(main())
