"""Greedy search among the corners of the linf ball, in ever smaller blocks (Algorithm 5)."""

import heapq
import math

import numpy as np

from querybench.authoring import Array, Count, Query, Search, Setup, Subroutine, Task, attack, auto

type Block = tuple[int, slice, slice]


def _block(setup: Setup) -> int:
    """The power of two nearest to an eighth of the height."""
    return 1 << max(0, round(math.log2(setup.shape[1] / 8)))


@attack(
    norms=("linf",),
    method="combinatorial search",
    paper="Moon, An and Song, Parsimonious Black-Box Adversarial Attacks (2019)",
    stack=64,
    coarse=True,
    on_grid=True,
)
def parsimonious(task: Task, block: Count = auto(_block), group: Count = 64) -> Search:
    """Raise, then lower, the blocks that help most, re-querying a block's gain only when needed."""
    raised = np.zeros(task.image.shape, bool)
    channels, height, width = task.image.shape
    while True:
        grid = (channels, -(-height // block), -(-width // block))
        order = task.noise.rng.permutation(math.prod(grid))
        for first in range(0, len(order), group):
            places = zip(*np.unravel_index(order[first : first + group], grid), strict=True)
            blocks = [
                (int(c), slice(i * block, (i + 1) * block), slice(j * block, (j + 1) * block))
                for c, i, j in places
            ]
            loss = task.margin((yield Query(np.where(raised, task.ball.high, task.ball.low))))
            for upward in (True, False):  # Algorithm 3, one round
                candidates = [each for each in blocks if raised[each].flat[0] != upward]
                if candidates:
                    loss = yield from _lazy_greedy(task, raised, candidates, upward, loss)
        block = max(block // 2, 1)  # Algorithm 4


def _lazy_greedy(
    task: Task, raised: Array, blocks: list[Block], upward: bool, loss: float
) -> Subroutine[float]:
    """Algorithm 1 if `upward`, else 2: flip blocks of `raised` in place; return the new loss."""
    goal = task.ball.high if upward else task.ball.low
    current = np.where(raised, task.ball.high, task.ball.low)

    def flipped(block: Block) -> Array:
        image = current.copy()
        image[block] = goal[block]
        return image

    losses = task.margin((yield Query(np.stack([flipped(block) for block in blocks]))))
    heap = sorted(zip((loss - losses).tolist(), range(len(blocks)), strict=True))
    cost, best = heapq.heappop(heap)
    # The first flip is made even at a cost, which lets the search leave a local optimum.
    while True:
        current, raised[blocks[best]], loss = flipped(blocks[best]), upward, loss - cost
        while heap:
            _, best = heapq.heappop(heap)
            cost = loss - task.margin((yield Query(flipped(blocks[best]))))
            if not heap or cost <= heap[0][0]:
                break
            heapq.heappush(heap, (cost, best))
        else:
            return loss
        if cost > 0:
            return loss
