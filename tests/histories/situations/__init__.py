"""Choosing a few seeds whose histories, between them, meet every known dangerous situation.

The seeds are worked out and not listed, so that they stay right when `drawing.py` changes.
"""

from ..drawing import draw
from ..repository import Traits
from ..steps import History, Person
from .foresight import has_edit
from .going_on import of_going_on
from .working import of_working

SEEDS_TO_SEARCH = 10_000


def covering_seeds() -> list[int]:
    found = [situations(*draw(seed)) for seed in range(SEEDS_TO_SEARCH)]
    met = {seed: {name for name in named if named[name]} for seed, named in enumerate(found)}
    missing, chosen = set[str]().union(*met.values()), []
    # What follows a colon is a variant, and not every variant can happen.
    wanted = {name.split(":")[0] for named in found for name in named}
    if unmet := wanted - {name.split(":")[0] for name in missing}:
        raise RuntimeError(f"no seed meets {sorted(unmet)}; give them more weight in drawing.py")
    while missing:
        chosen.append(max(met, key=lambda seed: len(met[seed] & missing)))
        missing -= met[chosen[-1]]
    return chosen


def situations(traits: Traits, history: History) -> dict[str, object]:
    """Whether the history meets each situation.

    Only its first two verbs count, since what later ones meet is hard to tell beforehand.
    """
    first, second = [step for step in history if not isinstance(step, Person)][:2]
    before = history[: history.index(first)]
    between = history[history.index(first) + 1 : history.index(second)]
    # These may end the first run for a reason other than its situation.
    if any(has_edit(step, "claim", "secret") for step in (*before, *between)):
        return {}
    return of_working(traits, before, first, between, second) | of_going_on(first, between, second)
