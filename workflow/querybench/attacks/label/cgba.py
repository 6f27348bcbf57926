"""Search along a half circle between the clean image and the boundary."""

import itertools
import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from querybench.attacks.label.bisection import adversarial_noise, bisect, fools, growing_noise
from querybench.attacks.label.bisection import straight_back
from querybench.authoring import Array, Count, Positive, Probes, Search, Subroutine, Task
from querybench.authoring import attack, auto, clip, inverse_dct, length, unit

# The paper's constants apply to inputs divided by ImageNet's standard deviation.
PIXEL = 0.225
TRIES = 39


@attack(
    norms=("l2",),
    label_only=True,
    any_radius=True,
    on_device=True,
    method="gradient estimation",
    paper="Reza et al., CGBA: Curvature-aware Geometric Black-box Attack (2023)",
    stack=300,
    on_grid=True,
)
def cgba(
    task: Task,
    form: Literal["plain", "h"] = auto(lambda setup: "h" if setup.targeted else "plain"),
    samples: Count = 30,
    reduction: Count = auto(lambda setup: setup.by_scale(1, 2, 4)),
    sigma: Positive = 2e-4 * PIXEL,
    tolerance: Positive = 1e-4 * PIXEL,
    start: Literal["uniform", "gaussian"] = "uniform",
) -> Search:
    """Estimate the boundary's normal, and find the boundary again on a half circle towards it."""
    far = task.start
    if far is None:
        far = yield from (
            adversarial_noise(task) if start == "uniform" else growing_noise(task, 0.02 * PIXEL)
        )
    current = yield from straight_back(task, far, tolerance)
    search = _along_the_arc if form == "plain" else _arc_then_straight  # CGBA or CGBA-H
    for iteration in itertools.count(1):
        count = int(samples * math.sqrt(iteration))
        normal = yield from _estimate_normal(task, current, count, reduction, sigma)
        current = yield from search(task, current, normal, tolerance)


def _estimate_normal(
    task: Task, current: Array, count: int, reduction: int, sigma: float
) -> Subroutine[Array]:
    channels, height, width = current.shape
    low = (channels, max(height // reduction, 1), max(width // reduction, 1))

    def offsets(noise: Array) -> Array:
        return sigma * (inverse_dct(noise, height, width) if reduction > 1 else noise)

    def weigh(predicted: Array) -> Array:
        return np.where(task.is_adversarial(predicted), 1, -1)

    _, normal = yield Probes(current, count, offsets, weigh, low)
    return unit(normal.astype(np.float64))


def half_circle(clean: Array, current: Array, normal: Array) -> Callable[[float], Array]:
    """From `current` at angle 0 to `clean` at a right angle, on the side that `normal` leans to."""
    offset = current - clean
    along = unit(offset)
    across = length(offset) * unit(normal - np.vdot(normal, along) * along)
    return lambda angle: clip(
        clean + math.cos(angle) * (math.cos(angle) * offset + math.sin(angle) * across)
    )


def _along_the_arc(
    task: Task, current: Array, normal: Array, tolerance: float
) -> Subroutine[Array]:
    arc = half_circle(task.image, current, normal)
    for tries in range(1, TRIES + 1):
        angle = math.pi / 2 * (1 - 0.5**tries)
        if not (yield from fools(task, arc(angle))):
            break
    else:
        return current
    arc_length = angle * length(current - task.image) or 1.0
    return (yield from bisect(task, lambda t: arc((1 - t) * angle), tolerance / arc_length))


def _arc_then_straight(
    task: Task, current: Array, normal: Array, tolerance: float
) -> Subroutine[Array]:
    arc = half_circle(task.image, current, normal)
    lean = math.acos(np.clip(np.vdot(normal, unit(current - task.image)), -1, 1))
    for tries in range(1, TRIES + 1):
        candidate = arc(lean / 2**tries)
        if (yield from fools(task, candidate)):
            return (yield from straight_back(task, candidate, tolerance))
    return current
