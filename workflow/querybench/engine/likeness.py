"""Whether a model still answers as it did, within rounding or its own noise."""

from collections.abc import Callable

import numpy as np

from querybench.core.answers import RECOMPUTED
from querybench.core.images import Array

STANDARD_ERRORS = 7
type Ask = Callable[[Array], Array]


def beside_boundaries(ask: Ask, pool: Array, most: int, halvings: int) -> Array:
    """Two models give most images the same label, but they do not share their boundaries.

    These are the points on both sides of `most` boundaries between images of the pool.
    """
    labels = ask(pool).argmax(axis=1)
    pairs = np.flatnonzero(labels[:-1] != labels[1:])[:most]
    if not len(pairs):
        return pool[:0]
    start, way = pool[pairs], pool[pairs + 1] - pool[pairs]
    low = np.zeros((len(pairs), 1, 1, 1), np.float32)
    for step in 0.5 ** np.arange(1, halvings + 1):
        low[ask(start + (low + float(step)) * way).argmax(axis=1) == labels[pairs]] += step
    # A step further out on each side, rounding cannot turn the label.
    return np.concatenate([start + (low + n * 0.5**halvings) * way for n in (-1, 2)]).clip(0, 1)


def answers_again(
    ask: Ask, alike: Callable[[Array, Array], bool], probes: Array, then: Array
) -> bool:
    """`then` has the probes' earlier scores: once, or several times for a random model."""
    if (now := ask(probes)).shape != then.shape[1:]:
        return False
    if len(then) > 1:
        return _same_distribution(then, np.stack([now, *(ask(probes) for _ in then[1:])]))
    if alike(now, then[0]):
        return True
    # A model that is seldom random soon gives each old answer again, and a new one never does.
    tries = np.stack([now, ask(probes), ask(probes)])
    nearest = np.abs(tries - then[0]).reshape(*tries.shape[:2], -1).max(axis=2).argmin(axis=0)
    return alike(tries[nearest, range(len(now))], then[0])


def _same_distribution(first: Array, second: Array) -> bool:
    """Whether each score's mean, and the noise over all of them, agree within their errors."""

    def figures(answers: Array) -> Array:
        flat = answers.reshape(len(answers), -1).astype(np.float64)
        return np.column_stack([flat, np.sqrt(np.square(flat - flat.mean(axis=0)).mean(axis=1))])

    a, b = figures(first), figures(second)
    error = np.sqrt((a.var(axis=0, ddof=1) + b.var(axis=0, ddof=1)) / len(a))
    allowed = STANDARD_ERRORS * error + RECOMPUTED * np.abs(a).max()
    return bool((np.abs(a.mean(axis=0) - b.mean(axis=0)) <= allowed).all())
