"""Walks along half circles in random directions, with no estimate of a gradient."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from querybench.attacks.label.bisection import adversarial_noise, fools, line_to, narrow
from querybench.authoring import Array, Count, Positive, Search, Subroutine, Task
from querybench.authoring import attack, clip, inverse_dct, length, unit

DECAY, WIDEST, HALVINGS, DRAWS = 0.98, math.radians(60), 10, 20


@attack(
    norms=("l2",),
    label_only=True,
    any_radius=True,
    method="geometric search",
    paper="Maho, Furon and Le Merrer, SurFree (2021)",
    stack=25,
    on_grid=True,
)
def surfree(task: Task, degrees: Positive = 30, tries: Count = 3, memory: Count = 100) -> Search:
    """Algorithm 1: find a side of the circle that is adversarial, and then its widest angle."""
    clean, (_, height, width) = task.image, task.image.shape
    diagonals = np.add.outer(range(height), range(width))
    low = diagonals.argsort(axis=None, stable=True).argsort().reshape(height, width) < max(
        1, height * width // 2
    )
    past = np.zeros((max(1, min(memory, len(clean) * low.sum() // 2 - 1)), clean.size), np.float32)
    current, widest = (yield from _start(task)), min(math.radians(degrees), WIDEST)
    for done in itertools.count():
        offset = (current - clean).astype(np.float32)
        outward, radius = unit(offset).ravel(), length(offset)
        coefficients = np.floor(3 * task.noise.uniform(*clean.shape) - 1) * low
        way = inverse_dct(coefficients, height, width).ravel()
        way -= (past @ way) @ past
        past[done % len(past)] = unit(way)
        across = radius * unit(way - np.vdot(way, outward) * outward).reshape(clean.shape)

        def arc(angle: float, offset: Array = offset, across: Array = across) -> Array:
            return clip(clean + math.cos(angle) ** 2 * offset + math.sin(2 * angle) / 2 * across)

        for angle in (sign * widest * n / tries for n in range(tries, 0, -1) for sign in (1, -1)):
            if (yield from fools(task, arc(angle))):
                widest = min(widest / DECAY, WIDEST)
                found = arc((yield from _widest_angle(task, arc, angle, widest / tries)))
                current = found if length(found - clean) < radius else current
                break
        else:
            widest *= DECAY


def _start(task: Task) -> Subroutine[Array]:
    far = task.start
    for _ in range(DRAWS if far is None else 0):
        noisy = clip(task.image + 0.5 * task.noise.normal(*task.image.shape))
        if (yield from fools(task, noisy)):
            far = noisy
            break
    far = (yield from adversarial_noise(task)) if far is None else far
    path = line_to(task, far)
    low, high = (0.0, 0.8) if (yield from fools(task, path(0.8))) else (0.8, 1.0)
    return path((yield from narrow(task, path, low, high, (high - low) / 1000)))


def _widest_angle(
    task: Task, arc: Callable[[float], Array], low: float, step: float
) -> Subroutine[float]:
    """Bisect. While the other side of the circle may be as good, that is tried too."""
    high, mirror = low + math.copysign(step, low), low > 0
    for _ in range(HALVINGS):
        if abs(math.cos(low) - math.cos(high)) <= 0.01:
            break
        this = yield from fools(task, arc(middle := (low + high) / 2))
        other = mirror and (yield from fools(task, arc(-middle)))
        low, high = (middle, high) if this else (-middle, -high) if other else (low, middle)
        mirror = other and low > 0
    return low
