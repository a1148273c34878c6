"""Shortening a failed history, by dropping the steps that its fault does not need."""

import time
from collections.abc import Callable

from .playing import Outcome
from .steps import History, numbers, only


def shrink(
    history: History, outcome: Outcome, play: Callable[[History], Outcome], seconds: float
) -> tuple[History, Outcome]:
    """The shortest history found in `seconds` that still shows the kind of the first fault."""
    deadline, kind = time.monotonic() + seconds, outcome.faults[0].kind
    if outcome.step is not None:
        history = history[: [step.number for step in history].index(outcome.step) + 1]
    has_shrunk = True
    while has_shrunk:
        has_shrunk = False
        for number in reversed(numbers(history)):
            shorter = only(history, set(numbers(history)) - {number})
            if time.monotonic() >= deadline:
                return history, outcome
            if shorter != history and number != outcome.step:
                tried = play(shorter)
                if any(fault.kind == kind for fault in tried.faults):
                    history, outcome, has_shrunk = shorter, tried, True
    return history, outcome
