"""Against a defence that refuses similar queries, after OARS (Feng et al., 2023)."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from querybench.attacks.adaptive.relays import relayed
from querybench.authoring import Array, Probes, Query, Search, Subroutine, Task, lengths

FIRST, LEAST, MOST = 0.005, 0.001, 0.5
TOLERATED, RATE = 0.15, 0.15
REDRAWS, DOUBT = 2, 50


def _tuned(step: float, refused: Array) -> float:
    """Grows with refusals and shrinks without, so that it settles where a few are refused."""
    change = RATE * min(refused.size, 4) * (refused.mean() - TOLERATED)
    return min(max(step * math.exp(change), LEAST), MOST)


def refusals(task: Task, begin: Callable[[], Search]) -> Search:
    """Learns from refusals how far apart queries must be, and keeps them so.

    Until a query is refused for being like an earlier one, the attack runs as it is.
    """
    floor, apart, wide, tested = task.least_step, 0.0, 0.0, -DOUBT
    last = answered = task.image

    def suspect() -> Subroutine[None]:
        """If a query that was answered is now refused, then the defence remembers."""
        nonlocal apart, wide, tested
        if not apart and task.refused.any() and task.queries >= tested + DOUBT:
            told, tested = task.refused, task.queries
            yield Query(np.stack([answered] * 2))
            apart = wide = FIRST * task.refused.any()
            task.refused, task.least_step = told, max(floor, apart)

    def moved(stack: Array, distances: Array) -> Array:
        """With noise that makes up what these distances lack."""
        lack = np.sqrt((apart**2 - distances**2 / task.image.size).clip(0))
        if not lack.any() or task.setup.norm not in ("l2", "linf"):
            return stack
        noisy = stack + (lack * task.noise.normal(*stack.shape)).astype(np.float32)
        if task.clean_scores is None or not task.ball.allows(task.ball.distance(stack)).all():
            return noisy
        return task.ball.project(noisy)

    def query(request: Query) -> Subroutine[Any]:
        nonlocal apart, last, answered
        stack = request.images.reshape(-1, *task.image.shape)
        if not apart:
            answer = yield request
            answered = answered if task.refused[0] else stack[0].copy()
            yield from suspect()
            return answer
        gaps, last = lengths(np.diff(stack, axis=0, prepend=last[None])), stack[-1].copy()
        answers = (yield Query(moved(stack, gaps), request.counted)).copy()
        refused = task.refused.copy()
        apart = _tuned(apart, refused)
        for _ in range(REDRAWS if task.clean_scores is None else 0):
            if refused.any():
                answers[refused] = yield Query(moved(stack[refused], 0 * gaps[refused]))
                refused[refused] = task.refused
        task.refused, task.least_step = refused, max(floor, apart)
        return answers if request.images.ndim == 4 else answers[0]

    def probes(request: Probes) -> Subroutine[Any]:
        nonlocal wide
        heeding = replace(request, weigh=lambda found: request.weigh(found) * ~task.refused)
        answer = yield heeding.widened(wide) if wide else heeding
        wide = wide and _tuned(wide, task.refused)
        yield from suspect()
        return answer

    return relayed(begin(), query, probes)
