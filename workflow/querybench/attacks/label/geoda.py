"""Estimates the boundary's normal among low frequencies, and goes straight along it."""

import itertools

import numpy as np

from querybench.attacks.label.bisection import fools, growing_noise, straight_back
from querybench.authoring import Array, Count, Positive, Probes, Search, Task
from querybench.authoring import attack, auto, clip, inverse_dct, length

GROWTH, TOLERANCE, STEPS, SEARCH_QUERIES = 0.6 ** (-2 / 3), 1e-4, 99, 25


@attack(
    label_only=True,
    any_radius=True,
    targeted=False,
    method="gradient estimation",
    paper="Rahmati et al., GeoDA (2020)",
    stack=300,
)
def geoda(
    task: Task,
    frequencies: Count = auto(lambda setup: setup.by_scale(10, 20, 75)),
    step: Positive = auto(lambda setup: setup.by_scale(0.5, 1.0, 5.0)),
    sigma: Positive = 2e-4,
) -> Search:
    """Algorithm 1. The estimates of all rounds are added up."""
    clean, (channels, height, width) = task.image, task.image.shape
    low = channels, min(frequencies, height), min(frequencies, width)
    current = yield from straight_back(task, (yield from growing_noise(task, 0.02)), TOLERANCE)
    normal, counts = np.zeros_like(clean), schedule(task.budget)

    def offsets(noise: Array) -> Array:
        return sigma * inverse_dct(noise, height, width)

    def weigh(predicted: Array) -> Array:
        return np.where(task.is_adversarial(predicted), 1, -1)

    for count in itertools.chain(counts, itertools.repeat(counts[-1])):
        normal += (yield Probes(current, count, offsets, weigh, low))[1] / (sigma * count)
        way = normal if task.ball.norm == "l2" else np.sign(normal) / (length(normal) or 1)
        for far in (clip(clean + number * step * way) for number in range(1, STEPS + 1)):
            if (yield from fools(task, far)):
                current = yield from straight_back(task, far, TOLERANCE)
                break


def schedule(budget: int) -> list[int]:
    """The probes of each round: a geometric series that begins between 50 and 80 if it can."""

    def fit(total: int, rounds: int) -> list[int]:
        tried = set()
        while True:
            shares = GROWTH ** (np.arange(rounds) - rounds)
            counts = [max(1, round(each)) for each in total * shares / shares.sum()]
            tried.add(rounds)
            rounds = max(1, rounds + (counts[0] > 80) - (counts[0] < 50))
            if rounds in tried:
                return counts

    rounds = min(max(1, round(budget / 500)), 40)
    return fit(budget - SEARCH_QUERIES * len(fit(budget - SEARCH_QUERIES * rounds, rounds)), rounds)
