"""95% intervals. Seeds repeat an image, so the image is the unit that counts as independent."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, stdtrit

from querybench.engine.requests import Array

Z = 1.959964


class Estimate(NamedTuple):
    """A value; its bounds are None where there are too few images for any."""

    value: float
    low: float | None = None
    high: float | None = None


def wilson(successes: float, count: int, z: float = Z) -> tuple[float, float]:
    """Wilson's interval for a share."""
    centre = successes + z**2 / 2
    spread = z * math.sqrt(successes * (count - successes) / count + z**2 / 4)
    total = count + z**2
    low, high = (centre - spread) / total, (centre + spread) / total
    # Rounding must not move an end that is exactly 0 or 1.
    return low if successes > 0 else 0.0, high if successes < count else 1.0


def share(hits: Array, images: Array) -> Estimate:
    """The share of true values."""
    value, count = float(np.mean(hits)), len(np.unique(images))
    return Estimate(value, *wilson(value * count, count))


def mean(values: Array, images: Array) -> Estimate | None:
    """Student's interval, with the errors of an image's seeds added up."""
    if not len(values):
        return None
    value = float(np.mean(values))
    errors = np.bincount(np.unique(images, return_inverse=True)[1], values - value)
    if (count := len(errors)) < 2:
        return Estimate(value)
    error = math.sqrt(count / (count - 1) * (errors @ errors)) / len(values)
    margin = float(stdtrit(count - 1, 0.975)) * error
    return Estimate(value, max(0.0, value - margin), value + margin)


def median(values: Array, images: Array) -> Estimate | None:
    """The interval between two order statistics, which needs six images. Values may be infinite."""
    if not len(values):
        return None
    ordered, count = np.sort(values), len(np.unique(images))
    value = float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2
    rank = int(np.searchsorted(bdtr(np.arange(count), count, 0.5), 0.025, side="right"))
    if not rank:
        return Estimate(value)
    outside = (rank - 1) * len(values) // count
    return Estimate(value, float(ordered[outside]), float(ordered[-1 - outside]))
