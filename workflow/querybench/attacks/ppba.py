"""A random walk among low frequencies."""

import numpy as np

from querybench.authoring import (
    Array,
    Count,
    Positive,
    Query,
    Search,
    Setup,
    Task,
    attack,
    auto,
    length,
)  # fmt: skip
from querybench.dct import inverse_dct

SHELL = 7


def _step(setup: Setup) -> float:
    if setup.norm == "l2":
        return setup.epsilon * setup.by_scale(0.001, 0.0005, 0.002)
    return setup.epsilon * 0.01 / setup.by_scale(8 / 255, 8 / 255, 0.05)


@attack(
    method="random search",
    paper="Li et al., Projection & Probability-Driven Black-Box Attack (2020)",
    paper_extra=1,
)
def ppba(
    task: Task,
    step: Positive = auto(_step),
    coefficients: Count = 1500,
    first_square: Count = auto(lambda setup: setup.by_scale(11, 15, 28)),
) -> Search:
    """Nudge every coefficient down, up or not at all, avoiding the moves that have failed most."""
    ball, (_, height, width) = task.ball, task.image.shape
    places = low_frequencies(task, coefficients, first_square)
    spectrum = np.zeros([axis.max() + 1 for axis in places], np.float32)
    flat_places, each = np.ravel_multi_index(places, spectrum.shape), np.arange(len(places[0]))
    failures = np.ones((3, len(each)), np.float32)
    current, loss = np.zeros(len(each), np.float32), task.margin(task.clean_scores)
    while True:
        down, stay, up = 1 / (1 + failures)
        draw = task.noise.uniform(len(each)) * (down + stay + up)
        moves = (draw > down).astype(np.int8) + (draw > down + stay)
        candidate = current + np.float32(step) * (moves - 1)
        if ball.norm == "l2":
            candidate *= ball.epsilon / max(length(candidate), ball.epsilon)
        spectrum.reshape(-1)[flat_places] = candidate
        image = ball.project(task.image + inverse_dct(spectrum, height, width))
        candidate_loss = task.margin((yield Query(image)))
        if candidate_loss > loss:
            current, loss = candidate, candidate_loss
        else:
            failures[moves, each] += 1


def low_frequencies(task: Task, count: int, first_square: int) -> tuple[Array, ...]:
    """The top-left square and then L-shaped shells around it, each in random order."""
    _, rows, columns = np.indices(task.image.shape)
    shells = (np.maximum(rows, columns) - first_square + SHELL).clip(0) // SHELL
    order = np.argsort(shells + task.noise.rng.random(shells.shape), axis=None)
    return np.unravel_index(order[:count], shells.shape)
