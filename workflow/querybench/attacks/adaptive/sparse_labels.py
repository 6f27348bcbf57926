"""Labels alone under l0 and patch: find a large change that fools, and make it smaller."""

import math

import numpy as np

from querybench.attacks.label.bisection import fools
from querybench.authoring import Array, Search, Subroutine, Task

# Queries without a gain after which it starts again.
PATIENCE = 300


def shrink(task: Task) -> Search:
    """Between tries at a smaller change, it repaints part of the present one, to drift along."""
    sides, rng, patch = task.image.shape[1:], task.noise.rng, task.ball.norm == "patch"
    while True:
        mask, paint = yield from _start(task, patch)
        stalled, cut = 0, 0.25
        while stalled < PATIENCE:
            stalled += 2
            smaller = _trimmed(mask, rng) if patch else _thinned(mask, cut, rng)
            if worked := (yield from fools(task, np.where(smaller, paint, task.image))):
                mask, stalled = smaller, 0
            cut = min(cut * (1.5 if worked else 0.9), 0.5)
            moved = _shifted(mask, rng) if patch else _swapped(mask, rng)
            fresh = moved & (~mask | (rng.random(sides) < 0.1 * patch))
            repainted = np.where(fresh, _colours(task), paint)
            if (yield from fools(task, np.where(moved, repainted, task.image))):
                mask, paint = moved, repainted


def _colours(task: Task) -> Array:
    return (task.noise.uniform(*task.image.shape) > 0.5).astype(np.float32)


def _start(task: Task, patch: bool) -> Subroutine[tuple[Array, Array]]:
    """Changes that grow from the size allowed, in random colours or those of the start image."""
    (height, width), rng, size = task.image.shape[1:], task.noise.rng, task.ball.epsilon
    while True:
        paint = _colours(task) if task.start is None else task.start
        if patch:
            side, mask = int(size), np.zeros((height, width), bool)
            top, left = (rng.integers(max(each - side, 0) + 1) for each in (height, width))
            mask[top : top + side, left : left + side] = True
        else:
            mask = rng.permutation(height * width).reshape(height, width) < size
        if (yield from fools(task, np.where(mask, paint, task.image))):
            return mask, paint
        size = task.ball.epsilon if mask.all() else size * (1.01 if patch else 1.04)


def _thinned(mask: Array, share: float, rng: np.random.Generator) -> Array:
    changed, smaller = np.flatnonzero(mask), mask.copy()
    smaller.flat[rng.choice(changed, math.ceil(share * len(changed)), replace=False)] = False
    return smaller


def _swapped(mask: Array, rng: np.random.Generator) -> Array:
    moved = _thinned(mask, 1e-9, rng)
    moved.flat[rng.integers(mask.size)] = True
    return moved


def _trimmed(mask: Array, rng: np.random.Generator) -> Array:
    """Without the first or the last line of its longer side."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    smaller, end = mask.copy(), -rng.integers(2)
    if len(rows):
        smaller[(rows[end], ...) if len(rows) >= len(columns) else (..., columns[end])] = False
    return smaller


def _shifted(mask: Array, rng: np.random.Generator) -> Array:
    """Half of the time by a pixel, unless that would leave the image."""
    axis, step = int(rng.integers(2)), int(rng.choice([-1, 0, 0, 1]))
    blocked = step and mask.take(-(step > 0), axis).any()
    return mask if blocked else np.roll(mask, step, axis)
