"""Random search that changes one square at a time."""

import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from querybench.authoring import Array, Count, Query, Search, Share, Task
from querybench.authoring import attack, auto, clip, length, unit

HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
REDRAWS = 20
LEAST_WIDE, MOST_WINDOWS = 3, 200
SHARE = auto(lambda setup: 0.1 if (setup.scale, setup.norm) == ("large", "l2") else 0.05)
HORIZON = auto(lambda setup: max(setup.budget, 10_000))


@attack(
    method="random search",
    paper="Andriushchenko et al., Square Attack (2020)",
    coarse=True,
    on_grid=True,
)
def square(
    task: Task,
    share: Share = SHARE,
    horizon: Count = HORIZON,
) -> Search:
    """Algorithm 1: change a random, shrinking square, and keep the change if the loss rises."""
    start = (_stripes if task.ball.norm == "linf" else _tiles)(task)
    return search_from(task, start, share, horizon)


def search_from(task: Task, start: Array, share: float, horizon: int) -> Search:
    shrinking = sides(share, horizon, *task.image.shape[1:])
    return (_linf if task.ball.norm == "linf" else _l2)(task, start, shrinking)


def _l2(task: Task, current: Array, shrinking: Iterator[int]) -> Search:
    loss = task.loss((yield Query(current)))
    for side in shrinking:
        candidate = _move_mass(task, current, side)
        for _ in range(1, _windows(task, side) if task.least_step else 1):
            candidate = _move_mass(task, candidate, side)
        if (candidate_loss := task.loss((yield Query(candidate)))) > loss:
            current, loss = candidate, candidate_loss


def _linf(task: Task, start: Array, shrinking: Iterator[int]) -> Search:
    """The square is changed in place, and back if it fails, so that no image is copied."""
    query, ball, random = Query(start), task.ball, task.noise.fractions()
    loss = task.loss((yield query))
    for side in shrinking:
        changed, before = _flip(query.images, side, ball.low, ball.high, random)
        if task.least_step:
            changed[...] = before
            changed, before, side = query.images, query.images.copy(), max(side, LEAST_WIDE)
            for _ in range(_windows(task, side)):
                _flip(changed, side, ball.low, ball.high, random)
        if (candidate_loss := task.loss((yield query))) > loss:
            loss = candidate_loss
        else:
            changed[...] = before


def _windows(task: Task, side: int) -> int:
    """How many squares it takes to make the least step that an adaptive wrapper asks for."""
    share = min((task.least_step / task.setup.pixel_radius) ** 2 / 2, 0.9)
    wanted = -math.log(1 - share) * task.image[0].size / max(side, 3) ** 2
    return min(math.ceil(wanted), MOST_WINDOWS)


def sides(share: float, horizon: int, height: int, width: int) -> Iterator[int]:
    """The square's side at each iteration, for a schedule stretched over `horizon` queries."""
    done = 0
    for halvings, until in enumerate([*HALVINGS, math.inf]):
        side = round(math.sqrt(share / 2**halvings * height * width))
        while 10_000 * done // max(horizon - 1, 1) <= until:
            yield side
            done += 1


def _window(shape: tuple[int, ...], side: int, random: Callable[[], float]) -> tuple[slice, slice]:
    top, left = int(random() * (shape[1] - side)), int(random() * (shape[2] - side))
    return slice(top, top + side), slice(left, left + side)


def _stripes(task: Task) -> Array:
    channels, _, width = task.image.shape
    return np.where(task.noise.signs(channels, 1, width) > 0, task.ball.high, task.ball.low)


def _flip(
    current: Array, side: int, low: Array, high: Array, random: Callable[[], float]
) -> tuple[Array, Array]:
    """Algorithm 2, in place. Returns a view of the square, and what it held before."""
    channels, height, width = shape = current.shape
    rows, columns = _window(shape, max(1, min(side, height - 1, width - 1)), random)
    before = (changed := current[:, rows, columns]).copy()
    for _ in range(REDRAWS):
        for channel in range(channels):
            changed[channel] = (high if random() < 0.5 else low)[channel, rows, columns]
        if changed.tobytes() != before.tobytes():
            break
    return changed, before


def _bump(rows: int, columns: int) -> Array:
    reach = max(rows // 2, columns // 2)
    heights = np.cumsum(1 / np.arange(reach + 1, 0, -1) ** 2)[::-1]
    ring = np.maximum.outer(
        abs(np.arange(rows) - rows // 2), abs(np.arange(columns) - columns // 2)
    )
    return unit(heights[ring])


@cache
def _two_bumps(side: int) -> Array:  # Eq. 2
    halves = [_bump(side // 2, side), -_bump(side - side // 2, side)]
    return unit(np.concatenate(halves)).astype(np.float32)


def _pattern(task: Task, side: int) -> Array:
    """Two opposite bumps, lying either way, with a random sign for each channel."""
    bumps = _two_bumps(side)
    draws = task.noise.rng.random(len(task.image) + 1, dtype=np.float32) - 0.5
    return np.copysign(1, draws[1:, None, None]) * (bumps.T if draws[0] < 0 else bumps)


def _tiles(task: Task) -> Array:
    _, height, width = task.image.shape
    side = max(1, min(height, width) // 5)
    offset = np.zeros_like(task.image)
    for top in range(height % side // 2, height - side + 1, side):
        for left in range(width % side // 2, width - side + 1, side):
            offset[:, top : top + side, left : left + side] = _pattern(task, side)
    return clip(task.image + task.ball.epsilon * unit(offset))


def _energy(offset: Array) -> Array:
    """The squared norm of each channel."""
    return np.add.reduce(offset * offset, axis=(1, 2), keepdims=True)


def _move_mass(task: Task, current: Array, side: int) -> Array:
    """Algorithm 3: empty one window, and spend what that frees on a new pattern in another."""
    random, epsilon = task.noise.rng.random, task.ball.epsilon
    side = min(max(side, 3) | 1, *current.shape[1:])
    filled, emptied = ((..., *_window(current.shape, side, random)) for _ in range(2))
    offset = current - task.image
    unspent = max(epsilon**2 - length(offset) ** 2, 0) / len(offset)
    freed = _energy(offset[filled])
    patch = _pattern(task, side) + offset[filled] / (1e-10 + np.sqrt(freed))
    offset[filled] = 0
    freed += _energy(offset[emptied])
    offset[emptied] = 0
    offset[filled] = patch * np.sqrt((unspent + freed) / (1e-20 + _energy(patch)))
    offset *= epsilon / (length(offset) or 1.0)
    offset += task.image
    return offset.clip(0.0, 1.0, out=offset)
