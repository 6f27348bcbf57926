"""SimBA, and two forms along a surrogate's gradients: SimBA-ODS, and GFCS.

Line numbers are those of GFCS's Algorithm 1.
"""

from typing import Literal

import numpy as np

from querybench.attacks.score.ppba import low_frequencies
from querybench.authoring import Array, Gradient, Loss, Positive, Query, Search, Subroutine, Task
from querybench.authoring import attack, auto, inverse_dct, unit

METHOD = "transfer, random search"
TRAITS = {"norms": ("l2",), "gradients": "surrogate", "method": METHOD, "paper_extra": 1}
TRAITS |= {"coarse": True, "on_grid": True}
FIRST_SQUARE = 28


@attack(
    method="random search",
    paper="Guo et al., Simple Black-box Adversarial Attacks (2019)",
    on_grid=True,
)
def simba(task: Task, step: Positive = 0.2, basis: Literal["pixel", "dct"] = "pixel") -> Search:
    """Algorithm 1: try each way along each vector of an orthonormal basis."""
    current, scores, (channels, height, width) = task.image, task.clean_scores, task.image.shape
    first = FIRST_SQUARE if basis == "dct" and max(height, width) > 48 else max(height, width)
    while True:
        for channel, row, column in zip(*low_frequencies(task, current.size, first), strict=True):
            shape = (channels, row + 1, column + 1) if basis == "dct" else current.shape
            move = np.zeros(shape, np.float32)
            move[channel, row, column] = -step
            move = inverse_dct(move, height, width) if basis == "dct" else move
            if better := (yield from _keep_a_rise(task, current, scores, move, task.cross_entropy)):
                current, scores = better


@attack(**TRAITS, paper="Tashiro, Song and Ermon, Diversity Can Be Transferred (2020)")
def simba_ods(task: Task, step: Positive = auto(lambda setup: setup.epsilon / 5)) -> Search:
    """Try each way along the gradient of a random mix of the surrogate's logits (Algorithm 1)."""
    current, scores = task.image, task.clean_scores
    while True:
        if better := (yield from _either_way(task, current, scores, step, _diverse(task, current))):
            current, scores = better


@attack(**TRAITS, paper="Lord, Mueller and Bertinetto, Attacking Deep Networks with Surrogate-"
        "Based Adversarial Black-Box Methods Is Easy (2022)")  # fmt: skip
def gfcs(
    task: Task, step: Positive = auto(lambda setup: setup.epsilon * setup.by_scale(0.1, 0.1, 0.16))
) -> Search:
    """Try each surrogate's loss gradient, and fall back on SimBA-ODS until a step is kept."""
    current, scores = task.image, task.clean_scores
    while True:
        untried = task.noise.rng.permutation(task.surrogates).tolist()  # Lines 4, 7 and 17
        # Untargeted, the rival class is the target's runner-up rather than the surrogate's.
        goal = task.cross_entropy if task.targeted else task.margin.slope(scores)
        better = None
        while not better:  # Lines 6-13 choose the way
            way = Gradient(current, goal, untried.pop()) if untried else _diverse(task, current)
            better = yield from _either_way(task, current, scores, step, way)
        current, scores = better


def _diverse(task: Task, current: Array) -> Gradient:  # Lines 11-13
    weights = task.noise.rng.uniform(-1, 1, task.classes)
    return Gradient(current, weights, int(task.noise.rng.integers(task.surrogates)))


def _either_way(
    task: Task, current: Array, scores: Array, step: float, way: Gradient
) -> Subroutine[tuple[Array, Array] | None]:
    return (yield from _keep_a_rise(task, current, scores, step * unit((yield way)), task.loss))


def _keep_a_rise(
    task: Task, current: Array, scores: Array, move: Array, loss: Loss
) -> Subroutine[tuple[Array, Array] | None]:
    """The first of a step forward and a step back that raises the loss, with its scores."""
    before = loss(scores)
    for shift in (np.add, np.subtract):  # Line 14
        candidate = task.ball.project(shift(current, move))
        answer = yield Query(candidate)
        if loss(answer) > before:  # Line 15
            return candidate, answer  # Lines 16 and 18
    return None
