"""The figures of one cell, and of several attacks together."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from querybench.reporting.statistics import intervals
from querybench.reporting.statistics.intervals import Estimate
from querybench.reporting.statistics.paired import LEVEL, Contrast, contrast, holm, sign_contrast
from querybench.store.results import Cell

BEATS = [f"{a}_beats_{b}" for a in ("unprojected", "backward") for b in ("last", "forward")]
SWITCH_RATIOS = {"switch_ratio": ("switches", "iterations")} | {n: (n, "switches") for n in BEATS}


@cache
def measures(cell: Cell) -> dict[str, Estimate | None]:
    """By the names of summary.csv's columns. Those ending in `_all` put failures at the budget."""
    rows, won, images = cell.rows, cell.won, cell.images
    found: dict[str, Estimate | None] = {"success_rate": intervals.share(won, images)}
    for name, counter in (("queries", "first_success"), ("paper_queries", "paper_queries")):
        cost = cell.cost(counter)
        # No table shows an interval for the papers' way of counting.
        most = cell.budget if name == "queries" else None
        parts = {"": won, "_all": np.ones_like(won)}
        for suffix, some in parts.items():
            found[f"mean_{name}{suffix}"] = intervals.mean(cost[some], images[some], most)
        for suffix, some in parts.items():
            found[f"median_{name}{suffix}"] = intervals.median(cost[some], images[some])
    found["success_rate_8bit"] = intervals.share(won & rows["success_8bit"].to_numpy(), images)
    found["lucky_rate"] = intervals.share(rows["lucky"].to_numpy(), images)
    found["mean_surrogate_passes"] = intervals.mean(rows["surrogate_passes"].to_numpy(), images)
    if cell.traits.label_only:
        found["median_distance"] = intervals.median(cell.distances([cell.budget])[:, 0], images)
    if "switches" in rows:
        for name, (part, whole) in SWITCH_RATIOS.items():
            total = rows[whole].sum()
            found[name] = Estimate(rows[part].sum() / total) if total else None
    for name in ("cosine_last", "cosine_mean") if "cosine_last" in rows else ():
        known = rows[name].notna().to_numpy()
        cosines = rows[name].to_numpy(float, na_value=0)[known]
        found[name] = Estimate(float(cosines.mean())) if known.any() else None
    return found


def over_seeds(cell: Cell, values: "np.ndarray") -> tuple[float, float]:
    """The mean and the standard deviation of the seeds' means."""
    means = pd.Series(values, dtype=float).groupby(cell.rows["seed"].to_numpy()).mean()
    return means.mean(), means.std()


def together(cells: Sequence[Cell]) -> "pd.Series[float]":
    """The fewest queries that any of the attacks needed, by seed and image."""
    needed = [pd.Series(cell.needed(), cell.keys) for cell in cells]
    return pd.concat(needed).groupby(level=[0, 1]).min()


class Rank(NamedTuple):
    """A place, and the corrected comparison with the first; the first has that with the closest."""

    place: int
    p: float | None

    @property
    def clear(self) -> bool:
        return self.p is not None and self.p < LEVEL


def by_queries(cells: Sequence[Cell]) -> dict[Cell, Rank]:
    """Rank by mean queries, with failures at the budget."""
    costs = {cell: cell.by_image(cell.cost()) for cell in cells}
    return _ranked(costs, {cell: cost.mean() for cell, cost in costs.items()}, contrast)


def by_distance(cells: Sequence[Cell]) -> dict[Cell, Rank]:
    """Rank by median distance at the budget, with failures at infinity."""
    final = {cell: cell.distances([cell.budget])[:, 0] for cell in cells}
    medians = {cell: float(np.median(distances)) for cell, distances in final.items()}
    return _ranked({c: c.by_image(values) for c, values in final.items()}, medians, sign_contrast)


def _ranked(
    values: dict[Cell, "pd.Series[float]"],
    scores: dict[Cell, float],
    test: Callable[["pd.Series[float]", "pd.Series[float]"], Contrast | None],
) -> dict[Cell, Rank]:
    best, *others = sorted(scores, key=scores.__getitem__)
    tested = {other: test(values[other], values[best]) for other in others}
    contrasts = holm([c for other in others if (c := tested[other])])
    corrected = iter(each.p if each.lead > 0 else 1.0 for each in contrasts)
    # Two attacks may have tested no image in common.
    ps = [next(corrected) if tested[other] else 1.0 for other in others]
    ranks = {best: Rank(1, max(ps, default=None))}
    for cell, p in zip(others, ps, strict=True):
        ranks[cell] = Rank(1 + sum(score < scores[cell] for score in scores.values()), p)
    return ranks
