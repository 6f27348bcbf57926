"""Large images are searched in blocks of pixels."""

import math
from functools import cache

import numpy as np

from querybench.authoring import Array

LARGEST = 64


class Grid:
    """`up` keeps a length as it is, and `down` undoes it. Both take any number of images.

    A block scales what `pattern` has in it, so that a fine pattern can be searched in blocks.
    """

    def __init__(self, shape: tuple[int, ...], pattern: Array | None = None) -> None:
        self.pattern: Array | float = 1.0
        self.axes = [_blocks(side) for side in shape[1:]]
        self.shape = shape[0], *(len(axis) for axis in self.axes)
        self.same = self.shape == shape
        if pattern is not None:
            sizes = np.sqrt(self.up(self.down(np.square(pattern))))
            self.pattern = np.divide(pattern, sizes, out=np.ones_like(sizes), where=sizes > 0)

    def down(self, images: Array) -> Array:
        return images if self.same else separable(images * self.pattern, *self.axes)

    def up(self, images: Array) -> Array:
        if self.same:
            return images
        return separable(images, *(axis.T for axis in self.axes)) * self.pattern


@cache
def _blocks(side: int) -> Array:
    block = np.arange(side) // math.ceil(side / LARGEST)
    members = np.arange(block[-1] + 1)[:, None] == block
    return (members / np.sqrt(members.sum(axis=1, keepdims=True))).astype(np.float32)


def stripes(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Upright stripes, in pairs of a light and a dark one, so that a blurred view has none."""
    pairs = np.outer(rng.choice([-1, 1], (shape[2] + 1) // 2), [1, -1]).ravel()[: shape[2]]
    return np.broadcast_to(pairs.astype(np.float32), shape)


def separable(images: Array, rows: Array, columns: Array) -> Array:
    """One matrix along each of the last two axes."""
    across = images.reshape(-1, images.shape[-1]) @ columns.T
    return rows @ across.reshape(*images.shape[:-1], -1)
