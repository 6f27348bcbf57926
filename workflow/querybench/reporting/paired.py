"""Compares two things on the same images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

LEVEL = 0.05


class Contrast(NamedTuple):
    """Two means, or medians, on the `images` that both have. `lead` is 1 if the first is higher.

    `higher` and `lower` count the images on which it is.
    """

    first: float
    second: float
    images: int
    lead: int
    p: float
    higher: int
    lower: int


def contrast(first: "pd.Series[float]", second: "pd.Series[float]") -> Contrast | None:
    """A sign-flip test of the mean difference, in its normal form. Series are indexed by image."""
    a, b = (each.to_numpy() for each in first.align(second, join="inner"))
    return _test(a - b, float(a.mean()), float(b.mean())) if len(a) else None


def sign_contrast(first: "pd.Series[float]", second: "pd.Series[float]") -> Contrast | None:
    """The same test on which of the two is higher, for distances, which may be infinite."""
    a, b = (each.to_numpy() for each in first.align(second, join="inner"))
    signs = (a > b).astype(float) - (a < b)
    return _test(signs, float(np.median(a)), float(np.median(b))) if len(a) else None


def _test(differences: "np.ndarray", first: float, second: float) -> Contrast:
    z = differences.sum() / (math.sqrt(differences @ differences) or 1.0)
    p = math.erfc(abs(z) / math.sqrt(2))
    # With few pairs the normal form is bolder than any flipping of their signs could be.
    p = min(1.0, max(p, 2.0 ** (1 - int(np.count_nonzero(differences)))))
    higher, lower = int((differences > 0).sum()), int((differences < 0).sum())
    return Contrast(first, second, len(differences), int(np.sign(z)), p, higher, lower)


def holm(contrasts: Sequence[Contrast]) -> list[Contrast]:
    """Correct each p for the number of comparisons."""
    corrected, floor = list(contrasts), 0.0
    order = sorted(range(len(contrasts)), key=lambda place: contrasts[place].p)
    for done, place in enumerate(order):
        floor = max(floor, min(1.0, (len(order) - done) * contrasts[place].p))
        corrected[place] = contrasts[place]._replace(p=floor)
    return corrected
