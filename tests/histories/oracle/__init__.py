"""The oracle: what a history may lead to. It uses git and the test's own model, never hexfleet."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    # A short name that stays the same while a history is shortened.
    kind: str
    detail: str
