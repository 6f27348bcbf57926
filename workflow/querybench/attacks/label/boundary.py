"""A random walk along the decision boundary (Algorithm 1)."""

import itertools
import math
from collections import deque

import numpy as np

from querybench.attacks.label.bisection import adversarial_noise, fools, line_to
from querybench.authoring import Array, Positive, Search, Subroutine, Task, attack, clip, length

ADAPTATION = 1.5
BLENDS = 50


@attack(
    norms=("l2",),
    label_only=True,
    any_radius=True,
    method="random search",
    paper="Brendel, Rauber and Bethge, Decision-Based Adversarial Attacks (2018)",
)
def boundary(task: Task, sideways: Positive = 0.01, inward: Positive = 0.01) -> Search:
    """Step sideways on the sphere around the clean image, then inward, while still adversarial."""
    clean = task.image
    current = (yield from _blended_noise(task)) if task.start is None else task.start
    yield from fools(task, current)
    on_sphere: deque[bool] = deque(maxlen=100)
    moved_in: deque[bool] = deque(maxlen=30)
    for step in itertools.count(1):
        offset = current - clean
        radius = length(offset)
        if not radius or inward < 1e-7:
            return
        noise = task.noise.normal(*clean.shape)  # The proposal of Section 2.2
        noise -= offset * (np.vdot(noise, offset) / radius**2)
        noise *= sideways * radius / (length(noise) or 1.0)  # Eq. 2
        beside = clip(clean + (offset + noise) / math.hypot(1, sideways))  # Eq. 1
        reach = length(beside - clean) or 1.0  # The candidate meets Eq. 3
        candidate = clean + (beside - clean) * min(1, max(0, 1 - inward) * radius / reach)
        accepted = yield from fools(task, candidate)
        if accepted and length(candidate - clean) < radius:
            current = candidate
        if step % 10 == 0:  # Section 2.4
            on_sphere.append((yield from fools(task, beside)))
            moved_in.append(accepted)
            factor = _adapt(on_sphere, 0.2, 0.5)
            sideways *= factor
            inward *= factor * _adapt(moved_in, 0.1, 0.25)


def _blended_noise(task: Task) -> Subroutine[Array]:  # Section 2.1
    noise = yield from adversarial_noise(task)
    for blend in map(line_to(task, noise), np.arange(1, BLENDS) / BLENDS):
        if (yield from fools(task, blend)):
            return blend.astype(np.float32)
    return noise


def _adapt(window: deque[bool], low: float, high: float) -> float:
    """The factor for a step size, once the window is full and its success rate out of range."""
    if len(window) != window.maxlen or low <= (rate := sum(window) / len(window)) <= high:
        return 1.0
    window.clear()
    return ADAPTATION if rate > high else 1 / ADAPTATION
