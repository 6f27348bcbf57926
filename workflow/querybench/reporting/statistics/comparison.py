"""Two runs' surviving accuracy, on the images that both looked at."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from querybench.reporting.statistics.intervals import Estimate
from querybench.reporting.statistics.measures import together
from querybench.reporting.statistics.verdicts import Verdict
from querybench.store.records import Sample
from querybench.support.errors import QuerybenchError


class Comparison(NamedTuple):
    """`change` is the new accuracy less the old, with a 95% interval."""

    old: float
    new: float
    change: Estimate
    images: int
    budget: int


def compared(old: Verdict, new: Verdict) -> Comparison:
    """The interval is Bonett and Price's, which adds one image that moved each way."""
    _check_same_data(old.cells[0].sample, new.cells[0].sample)
    budget = min(max(cell.budget for cell in each.black_box) for each in (old, new))
    before, after = _withstood(old, budget).align(_withstood(new, budget), join="inner")
    if not len(before):
        raise QuerybenchError("the two runs have no image in common")
    changes = np.r_[after - before, 1, -1]
    middle, reach = changes.mean(), 1.96 * changes.std() / math.sqrt(len(changes))
    change = Estimate(
        float((after - before).mean()), max(middle - reach, -1), min(middle + reach, 1)
    )
    return Comparison(before.mean(), after.mean(), change, len(before), budget)


def _check_same_data(old: Sample, new: Sample) -> None:
    def known(sample: Sample) -> dict[int, object]:
        labels = [None] * len(sample.indices) if sample.own_labels else sample.labels
        return dict(zip(sample.indices, labels, strict=True))

    def files(sample: Sample) -> dict[int, object]:
        return dict(zip(sample.indices, sample.files or (), strict=False))

    pairs = (known(old), known(new)), (files(old), files(new))
    if any(a[image] != b[image] for a, b in pairs for image in a.keys() & b.keys()):
        raise QuerybenchError("the two runs were made on different images, or with other labels")


def _withstood(verdict: Verdict, budget: int) -> "pd.Series[float]":
    """By image, the share of seeds. The sample passed over the images that were misclassified."""
    sample = verdict.cells[0].sample
    cells = [cell for cell in verdict.black_box + verdict.beside if cell.done]
    needed = together(cells)
    misled = needed.index.isin([key for cell in cells for key in cell.misled])
    held = ((needed > budget) & ~misled).astype(float).groupby(level=1).mean()
    chosen = {*sample.indices}
    last = max((n for n, image in enumerate(sample.unfiltered) if image in held.index), default=-1)
    wrong = [image for image in sample.unfiltered[: last + 1] if image not in chosen]
    return pd.concat([held[held.index.isin(sample.unfiltered)], pd.Series(0.0, wrong)])
