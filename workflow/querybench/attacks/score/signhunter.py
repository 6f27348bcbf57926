"""Finds the signs of the gradient by flipping ever smaller runs of pixels (Algorithm 2)."""

import math
from collections.abc import Iterator

import numpy as np

from querybench.authoring import Query, Search, State, Task, attack


@attack(
    method="combinatorial search",
    paper="Al-Dujaili and O'Reilly, Sign Bits Are All You Need for Black-Box Attacks (2020)",
    paper_extra=1,
    coarse=True,
    on_grid=True,
)
def signhunter(task: Task) -> Search:
    """Flip halves, quarters and so on of the perturbation, keeping each flip that does no harm."""
    ball, size = task.ball, task.image.size
    reach = ball.epsilon if ball.norm == "linf" else ball.epsilon / math.sqrt(size)
    anchor, first_sweep = task.image, True
    while True:
        yield State(anchor)
        offset = np.full(size, reach, np.float32)
        shaped = offset.reshape(anchor.shape)
        best = task.cross_entropy((yield Query(anchor + shaped)))
        for chunk in chunks(size):  # Algorithm 1
            offset[chunk] *= -1
            loss = task.cross_entropy((yield Query(anchor + shaped)))
            if loss < best:
                offset[chunk] *= -1
                continue
            best = loss
            # From a later anchor the probe may lie outside the ball, so its projection is tried.
            if not first_sweep:
                yield Query(ball.project(anchor + shaped), counted=False)
        anchor, first_sweep = ball.project(anchor + shaped), False


def chunks(size: int) -> Iterator[slice]:
    """The whole, then halves, then quarters, down to single values."""
    for level in range((size - 1).bit_length() + 1):
        length = -(-size // 2**level)
        yield from (slice(start, start + length) for start in range(0, size, length))
