"""Against AAA, which bends the margin between the two highest scores."""

from collections.abc import Callable

import numpy as np

from querybench.attacks.adaptive.relays import reading
from querybench.authoring import Array, Positive, Search, Task

# Keeps the top class first, whatever the others' scores.
LEAD = 50.0


def _with_top(task: Task, begin: Callable[[], Search], top: Callable[[Array], Array]) -> Search:
    """`top` makes a new highest score from the sorted ones."""

    def read(scores: Array) -> Array:
        changed, first = scores.copy(), scores.argmax(axis=-1, keepdims=True)
        np.put_along_axis(changed, first, top(np.sort(scores))[..., None], axis=-1)
        return changed

    task.clean_scores = read(task.clean_scores)
    return reading(begin(), read)


def aaa(task: Task, begin: Callable[[], Search], period: Positive = 6.0) -> Search:
    """The linear form is its own inverse, so applying it again restores the true margin."""

    def top(ordered: Array) -> Array:
        shown = ordered[..., -1] - ordered[..., -2]
        return ordered[..., -2] + (2 * (shown // period) + 1) * period - shown

    return _with_top(task, begin, top)


def aaa_sine(task: Task, begin: Callable[[], Search]) -> Search:
    """The sine form has no inverse. So drop the top score, and raise the rival among the rest."""
    return _with_top(task, begin, lambda ordered: ordered[..., :-1].mean(axis=-1) + LEAD)
