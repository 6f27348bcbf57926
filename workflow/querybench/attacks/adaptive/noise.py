"""Against a target that answers at random: ask again, and take larger steps."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from querybench.attacks.adaptive.relays import read_probes, relayed
from querybench.authoring import Array, Count, NonNegative, Probes, Query, Search, Setup
from querybench.authoring import Subroutine, Task, Whole, auto

# For an attack that does not know the radius: the usual deviation of a defence's noise.
USUAL_NOISE = 0.02


def _spread(setup: Setup) -> float:
    known = setup.norm in ("l2", "linf") and not math.isnan(setup.epsilon)
    return setup.pixel_radius if known else USUAL_NOISE


def noise(
    task: Task,
    begin: Callable[[], Search],
    repeats: Count = 8,
    spread: NonNegative = auto(_spread),
    recheck: Whole = 8,
) -> Search:
    """Each query is sent `repeats` times, and probes grow to a root mean square of `spread`.

    An attack that keeps its best loss would freeze on a lucky one. So after `recheck` queries with
    no gain the best point is measured again, and later scores are shifted to make up for its luck.
    """
    if not task.random_target:
        return begin()
    task.least_step = max(task.least_step, spread / 2)
    shift = np.zeros(task.classes)
    best, best_scores, waited = None, task.clean_scores, 0

    def mean(images: Array) -> Subroutine[Any]:
        stack = images.reshape(-1, *task.image.shape)
        answers = yield Query(stack.repeat(repeats, axis=0))
        if task.refused.size == len(answers):
            task.refused = task.refused.reshape(-1, repeats).all(axis=1)
        if task.clean_scores is None:
            votes = answers.reshape(-1, repeats)
            found = np.array([np.bincount(each).argmax() for each in votes])
        else:
            found = answers.reshape(len(stack), repeats, -1).mean(axis=1) + shift
        return found if images.ndim == 4 else found[0]

    def query(request: Query) -> Subroutine[Any]:
        nonlocal best, best_scores, waited
        if best is not None and waited >= recheck:
            luck, waited = task.margin(best_scores) - task.margin((yield from mean(best))), 0
            shift[task.margin.chosen] -= task.margin.sign * luck
        answer = yield from mean(request.images)
        if recheck and request.images.ndim == 3 and task.clean_scores is not None:
            waited += 1
            if best is None or task.loss(answer) > task.loss(best_scores):
                best, best_scores, waited = request.images.copy(), answer, 0
        return answer

    def probes(request: Probes) -> Subroutine[Any]:
        wide = request.widened(spread)
        if task.clean_scores is None:
            return (yield wide)
        return (yield from read_probes(wide, lambda scores: scores + shift))

    return relayed(begin(), query, probes)
