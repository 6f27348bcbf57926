"""What each figure shows, as numbers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import cycle, pairwise
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from querybench.core.images import Array
from querybench.reporting.statistics import intervals
from querybench.reporting.statistics.verdicts import Verdict
from querybench.store.results import Cell

type Values = tuple[Array, Array, Array | None]
# Curves are worked out at these times each power of ten, and histograms cut at those.
STEPS, CUTS, FINE_CUTS = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 3), (1, 2, 5)
# From the colour-blind-safe sets of Okabe and Ito, and of Paul Tol.
COLOURS = (
    "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#000000", "#E69F00", "#56B4E9", "#882255",
    "#999933",
)  # fmt: skip
DASHES = ((), (6, 3), (1.5, 2), (7, 2, 1.5, 2), (12, 3))


class Look(NamedTuple):
    colour: str
    dash: tuple[float, ...] = ()


class Line(NamedTuple):
    """One attack's values, with the ends of their band if they have one.

    `by_budget` has what the reader's budget changes, for each of the plot's `budgets`.
    """

    name: str
    label: str
    look: Look
    x: Array
    y: Array
    band: Array | None = None
    by_budget: Array | None = None


@dataclass(frozen=True)
class Plot:
    """A histogram's x are the ends of its bins, and its last bin, at infinity, the failures."""

    kind: Literal["success", "histogram", "distance", "epsilon"]
    title: str
    x_label: str
    y_label: str
    budgets: list[int]
    lines: list[Line] = field(default_factory=list)
    x_names: list[str] = field(default_factory=list)

    def frame(self) -> pd.DataFrame:
        rows = [
            (line.label, x, y, *([] if line.band is None else line.band[:, n].tolist()))
            for line in self.lines
            for n, (x, y) in enumerate(zip(line.x.tolist(), line.y.tolist(), strict=True))
        ]
        table = pd.DataFrame(rows)
        x_label = "Queries up to" if self.kind == "histogram" else self.x_label
        return table.set_axis(
            ["Line", x_label, self.y_label, "low", "high"][: table.shape[1]], axis=1
        )


def round_budgets(budget: int, steps: Sequence[float] = STEPS) -> list[int]:
    """Those up to a budget, and itself."""
    found = (step * 10**power for power in range(len(str(budget))) for step in steps)
    return [*(int(each) for each in found if each % 1 == 0 and each < budget), budget]


def looks(cells: Iterable[Cell]) -> dict[str, Look]:
    """One look for each attack's label. The first few differ the most."""
    unlike = cycle(Look(colour, dash) for dash in DASHES for colour in COLOURS)
    return dict(zip(dict.fromkeys(cell.attack for cell in cells), unlike, strict=False))


def plots(cells: Sequence[Cell], look: dict[str, Look]) -> list[Plot]:
    """The figures of one target under one threat."""
    if not (cells := [cell for cell in cells if cell.done]):
        return []
    first, label_only = cells[0], [cell for cell in cells if cell.traits.label_only]
    budgets, title = round_budgets(first.budget), f"{first.target}: {first.threat}"

    def lines(some: Sequence[Cell], values: Callable[[Cell, Array], Values]) -> list[Line]:
        return [
            Line(c.attack, _label(c), look[c.attack], *values(c, np.array(budgets))) for c in some
        ]

    curves = lines(cells, success_curve)
    bars = [
        bar._replace(by_budget=1 - curve.y)
        for bar, curve in zip(lines(cells, histogram), curves, strict=True)
    ]
    found = [
        Plot("success", title, "Queries", "Success rate", budgets, curves),
        Plot("histogram", title, "Queries to the first success", "Share of images", budgets, bars),
    ]
    if label_only:
        y_label, distances = f"Median {first.goal.norm} distance", lines(label_only, distance_curve)
        found.append(Plot("distance", title, "Queries", y_label, budgets, distances))
    return found


def _label(cell: Cell) -> str:
    return cell.attack + {"white box": " (white box)", "labels": " (labels)"}.get(cell.sees, "")


def _within(cell: Cell, budgets: Sequence[int] | Array) -> Array:
    return np.searchsorted(np.sort(cell.needed()), budgets, side="right") / len(cell.rows)


def success_curve(cell: Cell, budgets: Array) -> Values:
    """The share of successes within each budget, in its band."""
    rates, images = _within(cell, budgets), len(np.unique(cell.images))
    return budgets, rates, np.array([intervals.share_bounds(r * images, images) for r in rates]).T


def histogram(cell: Cell, budgets: Array) -> Values:
    """Bins grow by a factor, as most images take few queries and some take very many."""
    ends = round_budgets(cell.budget, CUTS if cell.budget > 200 else FINE_CUTS)
    return np.array([*ends, np.inf]), np.diff([0, *_within(cell, ends), 1]), None


def bin_names(ends: Array) -> list[tuple[str, str]]:
    """On two lines."""
    spans = pairwise([0, *map(int, ends[:-1])])
    named = [
        ("", f"{b:,}") if a + 1 == b else (f"{a + 1:,}\N{EN DASH}", f"{b:,}") for a, b in spans
    ]
    return [*named, ("", "failed")]


def distance_curve(cell: Cell, budgets: Array) -> Values:
    """The median distance at each budget, in its band."""
    medians = [intervals.median(column, cell.images) for column in cell.distances(budgets).T]
    value, *band = np.array(medians, dtype=float).T
    return budgets, value, np.array(band)


def against_epsilon(sweep: Sequence[Verdict]) -> Plot | None:
    """Of one target at several radii. At a radius of 0, the clean accuracy is left."""
    if len(sweep := [verdict for verdict in sweep if verdict.left]) < 2:
        return None
    first, last = sweep[0].cells[0], sweep[-1]
    clean, budgets = last.clean_accuracy or 1.0, round_budgets(first.budget)
    goal = "targeted" if first.goal.targeted else "untargeted"
    what = "Decisions that hold" if last.unlabelled else "Accuracy left"
    plot = Plot("epsilon", f"{first.target}: {goal}", f"Epsilon ({first.goal.norm})", what, budgets)
    plot.x_names.extend(["0", *(v.cells[0].threat.split(",")[0].split()[1] for v in sweep)])
    seen = len(first.sample.unfiltered)
    start = clean, *((1.0, 1.0) if last.unlabelled else intervals.share_bounds(clean * seen, seen))

    def line(name: str, look: Look, found: list[tuple[Verdict, intervals.Estimate]]) -> Line:
        x = np.array([0, *(verdict.cells[0].goal.epsilon for verdict, _ in found)])
        y, *band = np.array([start, *(estimate for _, estimate in found)]).T
        return Line("", name, look, x, y, np.array(band))

    black = line(
        "all black-box attacks", Look(COLOURS[0]), [(v, v.left.accuracy) for v in sweep if v.left]
    )
    within = [
        [clean, *(s.accuracy.value for v in sweep if (s := v.left_within(b)))] for b in budgets
    ]
    plot.lines.append(black._replace(by_budget=np.array(within)))
    if white := [(v, v.reference.accuracy) for v in sweep if v.reference]:
        plot.lines.append(line("white-box reference", Look(COLOURS[1], DASHES[1]), white))
    return plot
