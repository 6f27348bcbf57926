"""A (1+1) evolution strategy on the boundary, which learns where noise is safe."""

import math

import numpy as np

from querybench.attacks.estimation import enlarged
from querybench.attacks.label.bisection import adversarial_noise, bisect, fools, line_to
from querybench.authoring import Count, Positive, Search, Task, attack, auto, clip, length, unit

ROUNDS = 30


@attack(
    norms=("l2",),
    label_only=True,
    any_radius=True,
    method="random search",
    paper="Dong et al., Efficient Decision-based Black-box Adversarial Attacks on Face "
    "Recognition (2019)",
)
def evolutionary(
    task: Task,
    grid: Count = auto(lambda setup: setup.by_scale(24, 48, 112)),
    sideways: Positive = 0.03,
    inward: Positive = 0.01,
) -> Search:
    """Algorithm 1: noise in a twentieth of the cells of a coarse grid, and a step inward."""
    clean, (channels, *sides), current = task.image, task.image.shape, task.start
    shape = channels, *(min(grid, side) for side in sides)
    if current is None:
        current = yield from bisect(task, line_to(task, (yield from adversarial_noise(task))), 1e-3)
    cells, offset = math.prod(shape), (current - clean).astype(np.float32)
    variances, path, count = (
        np.ones(cells, np.float32),
        np.zeros(cells, np.float32),
        max(1, cells // 20),
    )
    while True:
        accepted = 0
        for _ in range(ROUNDS):
            # The largest of these keys are a draw without replacement, in proportion.
            chosen = np.argpartition(np.log(task.noise.uniform(cells)) / variances, -count)[-count:]
            noise, radius = np.zeros(cells, np.float32), length(offset)
            noise[chosen] = np.sqrt(variances[chosen]) * task.noise.normal(count)
            way = (1 - inward) * offset + sideways * radius * unit(
                enlarged(noise.reshape(shape), *sides)
            )
            candidate = clip(clean + (1 - inward) * radius * unit(way))
            if (yield from fools(task, candidate)):
                offset, accepted = candidate - clean, accepted + 1
                path = 0.99 * path + math.sqrt(1 - 0.99**2) * noise  # Eq. 3
                variances = np.maximum(0.999 * variances + 0.001 * path**2, 1e-20)  # Eq. 4
        inward = min(inward * math.exp(accepted / ROUNDS - 0.2), 0.5)
