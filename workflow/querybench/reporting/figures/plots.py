"""What each figure shows, as plain data that another process can draw."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal, NamedTuple

import numpy as np

from querybench.core.images import Array
from querybench.reporting.statistics import intervals
from querybench.store.results import Cell

type Values = tuple[Array, Array, Array | None]
POINTS = 80
BINS = 10
# From the colour-blind-safe sets of Okabe and Ito, and of Paul Tol.
COLOURS = (
    "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#56B4E9", "#E69F00", "#332288", "#999933",
    "#882255", "#44AA99", "#000000", "#AA4499", "#117733", "#777777", "#661100", "#6699CC",
    "#CC6677", "#AA7700", "#004949",
)  # fmt: skip
MARKERS = "osD^vP<>Xh*pd"
DASHES = ("-", "--", "-.", ":")
# Built-in attacks look the same in every report.
USUAL = (
    "switch", "switch_rgf", "square", "no_switch", "rgf", "prgf", "bandits", "ppba",
    "parsimonious", "signhunter", "scout", "gfcs", "simba_ods", "pgd",
    "lhs_ba", "hopskipjump", "boundary", "cgba", "scout_label",
    "apgd", "nes", "zo_signsgd", "spsa", "simba", "sparse_rs", "bases", "pbo", "transfer",
    "transfer_square", "rays", "adba", "sign_flip", "opt", "sign_opt", "prior_opt", "surfree",
    "geoda", "evolutionary",
)  # fmt: skip


class Look(NamedTuple):
    colour: str
    marker: str
    dash: str


class Line(NamedTuple):
    """One attack's values, with the ends of their band if they have one."""

    label: str
    look: Look
    x: Array
    y: Array
    band: Array | None = None


@dataclass(frozen=True)
class Plot:
    kind: Literal["success", "histogram", "distance"]
    title: str
    y_label: str
    budget: int
    lines: list[Line]


def looks(cells: Iterable[Cell]) -> dict[str, Look]:
    """One look for each attack's label."""
    labels = dict.fromkeys(cell.attack for cell in cells)
    free = (n for n in count() if n >= len(USUAL) or USUAL[n] not in labels)
    slots = {label: USUAL.index(label) if label in USUAL else next(free) for label in labels}
    return {label: _look(number) for label, number in slots.items()}


def _look(n: int) -> Look:
    return Look(COLOURS[n % len(COLOURS)], MARKERS[n % len(MARKERS)], DASHES[n // 7 % len(DASHES)])


def plots(cells: Sequence[Cell], look: dict[str, Look]) -> list[Plot]:
    """The figures of one target under one threat."""
    if not (cells := [cell for cell in cells if cell.done]):
        return []
    first, label_only = cells[0], [cell for cell in cells if cell.traits.label_only]
    budgets = np.unique(np.geomspace(1, first.budget, POINTS).round())
    title = f"{first.target}: {first.threat}"

    def lines(some: Sequence[Cell], values: Callable[[Cell, Array], Values]) -> list[Line]:
        return [Line(_label(cell), look[cell.attack], *values(cell, budgets)) for cell in some]

    found = [
        Plot("success", title, "Success rate", first.budget, lines(cells, success_curve)),
        Plot("histogram", title, "Share of images", first.budget, lines(cells, histogram)),
    ]
    if label_only:
        y_label = f"Median {first.goal.norm} distance"
        found.append(
            Plot("distance", title, y_label, first.budget, lines(label_only, distance_curve))
        )
    return found


def _label(cell: Cell) -> str:
    return cell.attack + {"white box": " (white box)", "labels": " (labels)"}.get(cell.sees, "")


def success_curve(cell: Cell, budgets: Array) -> Values:
    """The share of successes within each budget, in its band."""
    rates = np.searchsorted(np.sort(cell.needed()), budgets, side="right") / len(cell.rows)
    images = len(np.unique(cell.images))
    return budgets, rates, np.array([intervals.share_bounds(r * images, images) for r in rates]).T


def histogram(cell: Cell, budgets: Array) -> Values:
    """The share of images whose first success falls in each tenth of the budget."""
    tenths = np.ceil(cell.needed()[cell.won] * BINS / cell.budget).clip(1).astype(int) - 1
    starts = np.arange(BINS) * cell.budget / BINS
    return starts, np.bincount(tenths, minlength=BINS) / len(cell.rows), None


def distance_curve(cell: Cell, budgets: Array) -> Values:
    """The median distance at each budget, in its band."""
    medians = [intervals.median(column, cell.images) for column in cell.distances(budgets).T]
    value, *band = np.array(medians, dtype=float).T
    return budgets, value, np.array(band)
