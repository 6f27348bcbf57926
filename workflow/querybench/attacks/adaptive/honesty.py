"""Whether a target's scores can be believed."""

import numpy as np

from querybench.attacks.scout.answers import completed
from querybench.authoring import Array, Query, Subroutine, Task, clip

# The ray is followed in steps of this factor, to at most so many times the first point's distance.
NEAREST, STRIDE, FURTHEST, HALVINGS = 0.44, 1.5, 40.0, 6
# Shares of the whole way that the scores may go backwards, and may lack at the boundary.
BACKWARDS, SHORT = 0.35, 0.25


def scores_lie(task: Task, point: Array) -> Subroutine[bool]:
    """Follow the ray through a point to where the label turns. On that way, true scores lose their
    confidence steadily, and have none left at the end. A refusal leaves the question open."""
    for side in (1, -1):
        # Lies may have led away from every boundary. The other way, confidence may rise at first.
        if (way := (yield from _way(task, side * (point - task.image)))) is not None:
            break
    if way is None or not np.isfinite(way).all():
        return False
    whole = max(way.max(), 0) - way.min()
    backwards = (np.maximum.accumulate(way) - way).max()
    return bool(side * backwards > BACKWARDS * whole or -way[-1] > SHORT * whole)


def _way(task: Task, offset: Array) -> Subroutine[Array | None]:
    """The odds along a ray, up to where the label turns; None if it never does."""
    odds = {0.0: _odds(task, task.clean_scores)}

    def turned(factor: float) -> Subroutine[bool]:
        scores = yield Query(clip(task.image + factor * offset))
        if holds := scores.argmax() == task.label:
            odds[factor] = np.nan if task.refused[0] else _odds(task, scores)
        return not holds

    low, high = 0.0, NEAREST
    while not (yield from turned(high)):
        low, high = high, STRIDE * high
        if np.isnan(odds[low]):
            return np.array([np.nan])
        if high > FURTHEST:
            return None
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if (yield from turned(middle)) else (middle, high)
    return np.array([odds[factor] for factor in sorted(odds)])


def _odds(task: Task, scores: Array) -> float:
    """The logarithm of the odds against the true class, which are at least even at a boundary."""
    (row,) = completed(scores[None])
    return float(np.logaddexp.reduce(np.delete(row, task.label)) - row[task.label])
