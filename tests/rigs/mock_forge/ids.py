"""Ids, and when each was given. Everything gets an id as it is made, so an id tells its time."""

import itertools
import time

_ids = itertools.count(1001)
_times: dict[int, float] = {}


def new_id() -> int:
    id = next(_ids)
    _times[id] = time.time()
    return id


def time_of(id: int) -> float:
    return _times[id]


def backdate(seconds: int) -> None:
    for id in _times:
        _times[id] -= seconds
