"""Shrinks an linf perturbation, and flips a few of its signs, in turn."""

import numpy as np

from querybench.attacks.estimation import enlarged
from querybench.attacks.label.bisection import adversarial_start, fools, narrow
from querybench.authoring import Count, Positive, Search, Task, attack, auto

ROUNDS = 10


@attack(
    norms=("linf",),
    label_only=True,
    any_radius=True,
    method="random search",
    paper="Chen et al., Boosting Decision-based Black-box Adversarial Attacks with Random Sign "
    "Flip (2020)",
)
def sign_flip(
    task: Task,
    step: Positive = 0.004,
    reduction: Count = auto(lambda setup: setup.by_scale(1, 1, 2)),
) -> Search:
    """Algorithm 1. The step and the odds of a flip follow how often each has lately worked."""
    clean, (channels, *sides) = task.image, task.image.shape
    grid = channels, *(max(1, side // reduction) for side in sides)
    far = (yield from adversarial_start(task)) - clean
    radius = float(np.abs(far).max())
    radius = yield from narrow(task, lambda r: clean + far.clip(-r, r), 0, radius, radius / 1000)
    offset, odds = far.clip(-radius, radius), np.full(grid, 0.001, np.float32)
    while True:
        shrinks = flips = 0
        for _ in range(ROUNDS):
            step = min(step, radius / 2)
            pushed = offset + step * enlarged(task.noise.signs(*grid), *sides)
            if (
                yield from fools(
                    task, clean + (shrunk := pushed.clip(step - radius, radius - step))
                )
            ):
                offset, radius, shrinks = shrunk, float(np.abs(shrunk).max()), shrinks + 1
            signs = np.sign(task.noise.uniform(*grid) - odds)
            if (
                yield from fools(
                    task, clean + (flipped := offset * np.sign(enlarged(signs, *sides)))
                )
            ):
                offset, odds, flips = flipped, (odds + 1e-4 * signs).clip(1e-4, 0.01), flips + 1
        step *= 1.5 ** ((shrinks > 7) - (shrinks < 3))
        odds = (odds + 0.001 * ((flips > 7) - (flips < 3))).clip(1e-4, 0.01)
