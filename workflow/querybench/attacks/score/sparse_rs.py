"""Random search over a few pixels, or over one patch and its place."""

import bisect
import itertools
import math
from collections.abc import Callable

import numpy as np

from querybench.attacks.score.square import HALVINGS
from querybench.authoring import Array, Count, Query, Search, Setup, Share, Task, attack, auto

STAGES = (0, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
DIVISORS = (1, 2, 4, 5, 6, 8, 10, 12, 15, 20)
FIRST_SQUARES = 1000


def _share(setup: Setup) -> float:
    return 0.1 if setup.targeted else 0.3 if setup.norm == "l0" else 0.4


@attack(
    norms=("l0", "patch"),
    method="random search",
    paper="Croce et al., Sparse-RS (2022)",
    on_grid=True,
)
def sparse_rs(
    task: Task, share: Share = auto(_share), horizon: Count = auto(lambda setup: setup.budget)
) -> Search:
    """Algorithm 1: change a shrinking `share` of the pixels, and keep that if the loss rises."""
    return (yield from (_pixels if task.ball.norm == "l0" else _patch)(task, share, horizon))


def _colour(task: Task, fraction: float, unlike: Array | None = None) -> list[int]:
    """A corner of the colour cube."""
    channels = len(task.image)
    corners = [[n >> bit & 1 for bit in range(channels)] for n in range(2**channels)]
    corners = corners if unlike is None else [each for each in corners if each != unlike.tolist()]
    return corners[int(fraction * len(corners))]


def _pixels(task: Task, share: float, horizon: int) -> Search:
    """The first `count` of `order` are the changed pixels."""
    clean, random = task.image.reshape(len(task.image), -1), task.noise.fractions()
    order, current = task.noise.rng.permutation(clean.shape[1]).tolist(), clean.copy()
    count = min(int(task.ball.epsilon), len(order))
    for pixel in order[:count]:
        current[:, pixel] = _colour(task, random())
    loss = task.loss((yield Query(current.reshape(task.image.shape))))
    for done in itertools.count(1):
        divisor = DIVISORS[bisect.bisect_left(STAGES, 10_000 * done // horizon)]
        moved, candidate = max(int(count * share / divisor), 1), current.copy()
        # With no pixel left outside the set, members get new colours.
        outside = range(count if len(order) - count >= moved else 0, len(order))
        leaving, coming = (_some(places, moved, random) for places in (range(count), outside))
        for place in leaving if outside.start else ():
            candidate[:, order[place]] = clean[:, order[place]]
        for pixel in (order[place] for place in coming):
            candidate[:, pixel] = _colour(task, random(), current[:, pixel] if moved == 1 else None)
        if (found := task.loss((yield Query(candidate.reshape(task.image.shape))))) > loss:
            current, loss = candidate, found
            for old, new in zip(leaving, coming, strict=True) if outside.start else ():
                order[old], order[new] = order[new], order[old]


def _some(places: range, count: int, random: Callable[[], float]) -> list[int]:
    chosen: dict[int, None] = {}
    while len(chosen) < count:
        chosen[places[int(random() * len(places))]] = None
    return [*chosen]


def _patch(task: Task, share: float, horizon: int) -> Search:
    (channels, *sizes), random = task.image.shape, task.noise.fractions()
    side = min(int(task.ball.epsilon), *sizes)
    room = np.array(sizes) - side

    def window(patch: Array, size: int) -> Array:
        top, left = (int(random() * (side - size + 1)) for _ in range(2))
        return patch[:, top : top + size, left : left + size].T

    def shown(patch: Array, corner: Array) -> Query:
        image = task.image.copy()
        image[:, corner[0] : corner[0] + side, corner[1] : corner[1] + side] = patch
        return Query(image)

    patch = np.zeros((channels, side, side), np.float32)
    for _ in range(min(FIRST_SQUARES, 4 * side**2)):
        size = 1 + int(random() * (math.ceil(math.sqrt(side)) - 1))
        window(patch, size)[...] = _colour(task, random())
    corner, finest_from = task.noise.rng.integers(0, room + 1), math.inf
    loss = task.loss((yield shown(patch, corner)))
    for done in itertools.count(1):
        halvings = bisect.bisect_left(HALVINGS, 10_000 * done // horizon)
        size = max(int(side * math.sqrt(share / 2**halvings)), 1)
        finest_from = min(finest_from, done if size == 1 else math.inf)
        reach, painted, moved = int(0.75 * max(sizes) * (1 - done / horizon)), patch.copy(), corner
        if done % (10 if task.targeted else 4) == 0 and reach > 0:
            moved = (corner + task.noise.rng.integers(-reach, reach + 1, 2)).clip(0, room)
        elif done >= (finest_from + horizon) / 2:
            pixel, channel = window(painted, 1)[0, 0], int(random() * channels)
            pixel[channel] = 1 - pixel[channel]
        else:
            part = window(painted, size)
            part[...] = _colour(task, random(), part[0, 0] if size == 1 else None)
        if (found := task.loss((yield shown(painted, moved)))) > loss:
            patch, corner, loss = painted, moved, found
