"""RayS and ADBA: search the signs of an linf perturbation, in ever smaller runs of pixels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from querybench.attacks.label.bisection import fools, narrow
from querybench.authoring import Array, Search, Subroutine, Task, attack

TRAITS = {"norms": ("linf",), "label_only": True, "any_radius": True, "targeted": False}
TRAITS |= {"method": "combinatorial search"}


def _flipped(signs: Array, start: int, stop: int) -> Array:
    flipped = signs.copy()
    flipped[start:stop] *= -1
    return flipped


def _point(task: Task, signs: Array, radius: float) -> Array:
    return task.image + radius * signs.reshape(task.image.shape)


@attack(**TRAITS, paper="Chen and Gu, RayS (2020)")
def rays(task: Task) -> Search:
    """Algorithm 3: flip each run, and bisect the radius only if it still fools at the best one."""
    size = run = task.image.size
    signs, radius, level = np.ones(size, np.float32), math.inf, 0
    while True:
        before, run, level = radius, -(-size // 2**level), level + (run > 1)
        for start in range(0, size, run):
            ray = partial(_point, task, flipped := _flipped(signs, start, start + run))
            if (yield from fools(task, ray(reach := min(radius, 1.0)))):  # Algorithm 2
                found = yield from narrow(task, ray, 0.0, reach, 0.001 / math.sqrt(size))
                signs, radius = (flipped, found) if found < radius else (signs, radius)
        if run == 1 and radius == before:
            return


@attack(**TRAITS, paper="Wang et al., ADBA: Approximation Decision Boundary Approach (2024)")
def adba(task: Task, between: Literal["median", "middle"] = "median") -> Search:
    """Flip each half of a block, and find any radius that tells the two apart."""
    signs, radius = np.ones(task.image.size, np.float32), 1.0
    blocks: list[tuple[int, int]] = []
    while task.image.size > 1:
        level, blocks = blocks or [(0, task.image.size)], []
        for start, stop in level:
            halves = (start, middle := (start + stop + 1) // 2), (middle, stop)
            blocks += [half for half in halves if half[1] - half[0] > 1]
            pair = np.stack([_flipped(signs, *half) for half in halves])
            pick = (
                partial(median_radius, radius)
                if between == "median"
                else lambda *ends: sum(ends) / 2
            )
            if found := (yield from _compare(task, pair, radius, pick)):
                signs, radius = found


def _compare(
    task: Task, pair: Array, radius: float, pick: Callable[..., float]
) -> Subroutine[tuple[Array, float] | None]:
    """The better of two directions, with a radius at which it fools."""
    offsets, low, high, tried = pair.reshape(2, *task.image.shape), 0.0, radius, radius
    for passes in range(9):
        first, second = yield from fools(task, task.image + tried * offsets)
        if first != second:
            return pair[int(second)], tried
        if not (passes or first):
            return None
        low, high = (low, tried) if first else (tried, high)
        if passes >= 5 and high - low <= 2e-4:
            break
        tried = pick(low, high)
    return pair[0], high


def median_radius(radius: float, low: float, high: float) -> float:
    """The median, between two radii, of the paper's fitted density of relative gains."""

    def mass(gain: float) -> float:
        return (
            0.1675564697 * gain
            - 0.0313329277 / 2.0659694404 / (gain + 0.1340385026) ** 2.0659694404
        )

    least, most, gain = 1 - high / radius, 1 - low / radius, 0.0
    half = (mass(least) + mass(most)) / 2
    while most - least > 1 / 600:
        gain = (least + most) / 2
        least, most = (gain, most) if mass(gain) < half else (least, gain)
    return (1 - gain) * radius
