"""Examples made on surrogates: plain transfer, transfer and then Square, and BASES."""

import itertools

import numpy as np

from querybench.attacks.score.square import HORIZON, SHARE, search_from
from querybench.authoring import Array, Count, Gradient, NonNegative, Positive, Query, Search
from querybench.authoring import Setup, Share, Subroutine, Task, attack, auto

TRAITS = {"gradients": "surrogate", "on_grid": True, "coarse": True}
PAPER = "Dong et al., Evading Defenses to Transferable Adversarial Examples (2019)"


def _padding(setup: Setup) -> float:
    return setup.by_scale(8 / 32, 8 / 32, 32 / 224 if setup.targeted else 75 / 224)


STEPS = auto(lambda setup: 300 if setup.targeted else 10)
PADDING, KERNEL = auto(_padding), auto(lambda setup: setup.by_scale(3, 3, 5))


@attack(**TRAITS, method="transfer", paper=PAPER, ends_by=1)
def transfer(
    task: Task, steps: Count = STEPS, padding: NonNegative = PADDING, kernel: Count = KERNEL
) -> Search:
    """Momentum, diverse inputs and a smoothed gradient on the surrogate; then one query."""
    yield Query((yield from _transferred(task, steps, padding, kernel)))


@attack(**TRAITS, method="transfer, random search", paper=f"{PAPER}; then Square")
def transfer_square(
    task: Task,
    steps: Count = STEPS,
    padding: NonNegative = PADDING,
    kernel: Count = KERNEL,
    share: Share = SHARE,
    horizon: Count = HORIZON,
) -> Search:
    """Square, from the transferred example in place of its stripes."""
    start = yield from _transferred(task, steps, padding, kernel)
    return (yield from search_from(task, start, share, horizon))


def _transferred(task: Task, steps: int, padding: float, kernel: int) -> Subroutine[Array]:
    ball, rng, sides = task.ball, task.noise.rng, task.image.shape[1:]
    goal = np.eye(1, task.classes, task.target_class)[0] if task.target_class is not None else None
    down, across = (_smoothing(side, kernel) for side in sides)
    current, heading = task.image, np.zeros_like(task.image)
    for _ in range(steps):
        growth, padded = rng.random(), padding * (rng.random() < 0.5)
        rows, columns = (_diverse(side, padded, growth, rng.random()) for side in sides)
        gradient = yield Gradient(
            rows @ current @ columns.T, task.cross_entropy if goal is None else goal
        )
        gradient = down @ (rows.T @ gradient @ columns) @ across.T
        heading += gradient / (np.abs(gradient).mean() or 1)
        current = ball.project(current + ball.epsilon / 10 * ball.steepest(heading))
    return current


def _diverse(side: int, padding: float, growth: float, place: float) -> Array:
    """One axis of: enlarge, pad with black, and resize back, all by the nearest neighbour."""
    outer = round(side * (1 + padding))
    inner = side + int(growth * (outer - side + 1))
    within = np.arange(side) * outer // side - int(place * (outer - inner + 1))
    return ((within * side // inner)[:, None] == np.arange(side)).astype(np.float32)


def _smoothing(side: int, kernel: int) -> Array:
    """One axis of a Gaussian kernel that spans three deviations each way."""
    gaps = np.abs(np.subtract.outer(range(side), range(side))) / max((kernel - 1) / 6, 1e-3)
    return (np.exp(-(gaps**2) / 2) * (gaps < 3.001)).astype(np.float32)


@attack(
    **TRAITS,
    method="transfer, weight search",
    paper="Cai et al., Blackbox Attacks via Surrogate Ensemble Search (2022)",
)
def bases(
    task: Task, steps: Count = 10, step: Positive = auto(lambda setup: 0.3 * setup.epsilon)
) -> Search:
    """Algorithm 2: shift each surrogate's weight up and down, and follow the better example."""
    ball, count = task.ball, task.surrogates

    def perturbed(weights: Array, point: Array) -> Subroutine[Array]:  # Algorithm 1
        for _ in range(steps):
            gradient = np.zeros_like(point)
            for member, weight in enumerate(weights.tolist()):
                gradient += weight * (yield Gradient(point, task.margin, member))
            point = ball.project(point + step * ball.steepest(gradient))
        return point

    weights = np.full(count, 1 / count)
    yield Query(current := (yield from perturbed(weights, task.image)))
    for shift in itertools.cycle(np.eye(count) / (10 * count)):
        tried = []
        # A lone weight has no meaning, and must not turn negative.
        for changed in (weights + shift, weights - shift) if count > 1 else [weights]:
            candidate = yield from perturbed(changed, current)
            tried.append((task.margin((yield Query(candidate))), changed, candidate))
        _, weights, current = max(reversed(tried), key=lambda each: each[0])
