"""Steps shared by the attacks that estimate a gradient, or search a smaller grid."""

from functools import cache
from typing import Any

import numpy as np

from querybench.authoring import Array


def on_sphere(directions: Array, radius: float) -> Array:
    """Scale each of a stack to the given l2 norm, in place."""
    flat = directions.reshape(len(directions), -1)
    flat *= float(radius) / np.sqrt(np.vecdot(flat, flat)).clip(1e-30)[:, None]
    return directions


def combine(weights: Array, directions: Array) -> Array:
    """The weighted sum of a stack, up to a positive factor that keeps tiny weights in float32."""
    scaled = (weights / (np.abs(weights).max() or 1.0)).astype(np.float32)
    return (scaled @ directions.reshape(len(directions), -1)).reshape(directions.shape[1:])


class Adam:
    """The steps of Kingma and Ba's ascent, with their usual constants."""

    def __init__(self, rate: float) -> None:
        self.rate, self.steps = rate, 0
        self.mean: Any = 0.0
        self.square: Any = 0.0

    def step(self, gradient: Array) -> Array:
        self.steps += 1
        self.mean = 0.9 * self.mean + 0.1 * gradient
        self.square = 0.999 * self.square + 0.001 * gradient**2
        spread = np.sqrt(self.square / (1 - 0.999**self.steps))
        return self.rate * self.mean / (1 - 0.9**self.steps) / (spread + 1e-8)


def enlarged(grid: Array, height: int, width: int) -> Array:
    """Bilinear resizing, with centres at half pixels."""
    if grid.shape[-2:] == (height, width):
        return grid
    return _bilinear(grid.shape[-2], height) @ grid @ _bilinear(grid.shape[-1], width).T


@cache
def _bilinear(old: int, new: int) -> Array:
    sources = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    return np.maximum(1 - abs(sources[:, None] - np.arange(old)), 0).astype(np.float32)
