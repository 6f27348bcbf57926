"""HopSkipJump, and LHS-BA, which changes its sampler and its sample schedule."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from querybench.attacks.estimation import on_sphere
from querybench.attacks.label.bisection import adversarial_noise, bisect, fools, line_to
from querybench.authoring import Array, Count, Positive, Probes, Search, Setup, Subroutine, Task
from querybench.authoring import attack, auto, clip, length, unit

type Sampler = Literal["gaussian", "latin"]
type Schedule = Literal["sqrt", "lhs_ba", "fifth_root"]
SCHEDULES: dict[str, Callable[[int], float]] = {
    "sqrt": math.sqrt,
    "lhs_ba": lambda iteration: max(iteration - 20, 1) ** 0.2,
    "fifth_root": lambda iteration: iteration**0.2,
}
MOST_SAMPLES = 10_000
HALVINGS = 30
TRAITS = {"label_only": True, "any_radius": True, "on_device": True, "on_grid": True, "stack": 500}
METHOD = "gradient estimation"


def _gamma(setup: Setup) -> float:
    """Beyond CIFAR's size, the paper's probes would shrink below what float32 can tell apart."""
    return max(1.0, (math.prod(setup.shape) / 3072) ** 1.5)


@attack(**TRAITS, method=METHOD, paper="Chen, Jordan and Wainwright, HopSkipJumpAttack (2020)")
def hopskipjump(
    task: Task,
    sampler: Sampler = "gaussian",
    schedule: Schedule = "sqrt",
    samples: Count = 100,
    gamma: Positive = auto(_gamma),
) -> Search:
    """Algorithm 2: estimate the boundary's normal from probes, step along it, and bisect back."""
    dimensions = task.image.size
    tolerance = gamma * dimensions**-1.5  # Theta; it and the probes' radius follow from Theorem 2
    outside = task.start
    if outside is None:
        outside = yield from bisect(task, line_to(task, (yield from adversarial_noise(task))), 1e-3)
    for iteration in itertools.count(1):
        current = yield from bisect(task, _path_to(task, outside), tolerance)  # Algorithm 1
        radius = 0.1 if iteration == 1 else gamma * length(outside - task.image) / dimensions
        count = min(int(samples * SCHEDULES[schedule](iteration)), MOST_SAMPLES)
        normal = yield from _estimate_normal(task, current, radius, count, sampler)
        move = task.ball.steepest(normal) * task.ball.distance(current) / math.sqrt(iteration)
        outside = yield from _step(task, current, move)


@attack(
    **TRAITS,
    norms=("l2",),
    method=METHOD,
    paper="Wang, Lin and Wang, Query-Efficient Adversarial Attack Based on Latin Hypercube "
    "Sampling (2022)",
)
def lhs_ba(
    task: Task,
    sampler: Sampler = "latin",
    schedule: Schedule = "lhs_ba",
    samples: Count = 100,
    gamma: Positive = auto(_gamma),
) -> Search:
    """Wang et al.'s Algorithm 1: HopSkipJump with Latin hypercube probes, and fewer of them."""
    return (yield from hopskipjump.search(task, sampler, schedule, samples, gamma))


def _path_to(task: Task, outside: Array) -> Callable[[float], Array]:
    """The projections of `outside` on growing balls."""
    if task.ball.norm == "l2":
        return line_to(task, outside)
    clean, reach = task.image.astype(np.float64), task.ball.distance(outside)
    offset = outside - clean
    return lambda share: clean + offset.clip(-share * reach, share * reach)


def _estimate_normal(
    task: Task, current: Array, radius: float, count: int, sampler: Sampler
) -> Subroutine[Array]:
    def weigh(predicted: Array) -> Array:
        return np.array([np.where(task.is_adversarial(predicted), 1, -1), np.ones(len(predicted))])

    offsets, latin = partial(on_sphere, radius=radius), sampler == "latin"
    predicted, sums = yield Probes(current, count, offsets, weigh, latin=latin, clipped=True)
    (signed, plain), mean = sums, float(weigh(predicted)[0].mean())
    return unit(signed if abs(mean) == 1 else signed - mean * plain)  # The baseline of Theorem 3


def _step(task: Task, current: Array, move: Array) -> Subroutine[Array]:
    """Algorithm 2's step size search: halve the move until it lands on the adversarial side."""
    for halvings in range(HALVINGS if move.any() else 0):
        candidate = clip(current + move / 2**halvings)
        if (yield from fools(task, candidate)):
            return candidate
    return current
