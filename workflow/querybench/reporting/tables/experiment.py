"""The tables of one experiment under one threat."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from querybench.reporting.numbers import count, number, p_value, percent, queries_within
from querybench.reporting.statistics import intervals
from querybench.reporting.statistics import measures as measured
from querybench.reporting.statistics.paired import LEVEL, contrast, holm
from querybench.reporting.tables.table import (
    DASH,
    Entry,
    Table,
    attacks_by_targets,
    shown,  # fmt: skip
)
from querybench.store.results import Cell, grouped

DISTANCE_BUDGETS = (100, 500, 1000, 5000, 10_000, 20_000)
COUNTER = (
    "Queries are counted up to the first that succeeded (first_success), without the first look at "
    "the clean image. Small figures are 95% intervals."
)
RANKS = (
    "Attacks on scores and on labels are ranked apart. Each is compared with the first on the same "
    "images, by a paired test with Holm's correction."
)


def measure(name: str, style: Callable[[float], str] = number) -> Callable[[Cell], Entry]:
    return lambda cell: shown(measured.measures(cell).get(name), style)


def median_queries(cell: Cell, counter: str = "first_success") -> Entry:
    """Over all images. Where most of them held, it is more than the budget."""
    return shown(
        intervals.median(cell.needed(counter), cell.images), partial(queries_within, cell.budget)
    )


def experiment_tables(cells: Sequence[Cell], beside: Sequence[Cell] = ()) -> list[Table]:
    """The main ones first. The jobs `beside` these count in their targets' verdicts."""
    tables = [_with_failures(cells), _distances(cells), _over_successes(cells), _costs(cells)]
    tables += [_seeds(cells), _target_pairs(cells)]
    panels = grouped(filter(lambda cell: cell.done, cells), lambda cell: cell.target)
    return [table for table in tables if table] + [
        _classes(each, beside) for each in panels.values()
    ]


def _sizes(cells: Sequence[Cell]) -> str:
    counts = {cell.sees: cell.info.images for cell in cells}
    images = f"{max(counts.values()):,} images"
    if min(counts.values()) != max(counts.values()):
        images += f" (the first {counts['labels']:,} for label-only attacks)"
    gaps = [f"{cell.attack} on {cell.target}" for cell in cells if cell.done and not cell.whole]
    lacking = f" Some seeds or images are missing for {', '.join(gaps)}." if gaps else ""
    if (seeds := len(cells[0].info.jobs)) > 1:
        images += f", each with {seeds} seeds"
    return f"{images}; budget {cells[0].budget:,}.{lacking}"


def _ranks(
    cells: Sequence[Cell], rank: Callable[[Sequence[Cell]], dict[Cell, measured.Rank]]
) -> Callable[[Cell], Entry]:
    ranked = [cell for cell in cells if cell.done and cell.sees != "white box"]
    fields = grouped(ranked, lambda cell: (cell.target, cell.sees)).values()
    ranks = {cell: found for field in fields for cell, found in rank(field).items()}

    def entry(cell: Cell) -> Entry:
        if not (found := ranks.get(cell)):
            return Entry(DASH, "reference")
        if rank is measured.by_queries and not cell.won.any():
            return Entry(DASH, "no success")
        if found.p is None:
            return Entry(count(1), "alone")
        if found.place == 1:
            return Entry(
                count(1), "clearly ahead" if found.clear else "not clearly ahead", strong=True
            )
        verdict = p_value(found.p) if found.clear else f"too close, {p_value(found.p)}"
        return Entry(count(found.place), verdict)

    return entry


def _query_blocks(suffix: str) -> dict[str, Callable[[Cell], Entry]]:
    queries = {f"{n.title()} queries": measure(f"{n}_queries{suffix}") for n in ("mean", "median")}
    return {"Success rate": measure("success_rate", percent)} | queries


def _with_failures(cells: Sequence[Cell]) -> Table:
    blocks = _query_blocks("_all") | {"Median queries": median_queries}
    blocks["Rank by mean"] = _ranks(cells, measured.by_queries)
    title = "Queries, with failures at the budget"
    notes = [_sizes(cells), "A failed attack counts as the whole budget.", COUNTER, RANKS]
    return attacks_by_targets("queries", title, cells, blocks, notes)


def _over_successes(cells: Sequence[Cell]) -> Table:
    blocks = _query_blocks("")
    caution = "Do not rank by this table: an attack that nearly always fails looks cheap in it."
    notes = [_sizes(cells), COUNTER, caution]
    return attacks_by_targets("successes", "Queries, over successes", cells, blocks, notes)


def _distances(cells: Sequence[Cell]) -> Table | None:
    if not (cells := [cell for cell in cells if cell.traits.label_only]):
        return None

    def after(budget: int, cell: Cell) -> Entry:
        return shown(intervals.median(cell.distances([budget])[:, 0], cell.images))

    budgets = [*(b for b in DISTANCE_BUDGETS if b < cells[0].budget), cells[0].budget]
    blocks: dict[str, Callable[[Cell], Entry]] = {
        f"{b:,} queries": partial(after, b) for b in budgets
    }
    blocks["Rank at the budget"] = _ranks(cells, measured.by_distance)
    counter = (
        "All that the attack sent count as queries. An image with no adversarial query yet is at "
        "infinite distance. Small figures are 95% intervals."
    )
    title = f"Median {cells[0].goal.norm} distance of label-only attacks"
    return attacks_by_targets("distance", title, cells, blocks, [_sizes(cells), counter, RANKS])


def _costs(cells: Sequence[Cell]) -> Table:
    def time(cell: Cell) -> Entry:
        seconds = cell.rows["seconds"].sum()
        sent = (cell.rows["queries"] - cell.rows["skipped_queries"]).sum()
        rate = (("queries a second", sent / seconds),)
        return Entry(
            number(seconds / len(cell.rows)), f"{number(sent / seconds)} queries/s", more=rate
        )

    blocks = {
        "Mean queries": measure("mean_queries_all"),
        "Surrogate passes": measure("mean_surrogate_passes"),
        "Seconds an image": time,
        "Float success": measure("success_rate", percent),
        "8-bit success": measure("success_rate_8bit", percent),
    }
    notes = [
        "Queries have failures at the budget. Passes are the mean for an image. An 8-bit success "
        "still holds, inside the ball, when the example is rounded as a PNG would store it.",
        COUNTER,
    ]
    if any(cell.random or (cell.done and cell.rows["lucky"].any()) for cell in cells):
        blocks["Lucky, not confirmed"] = measure("lucky_rate", percent)
    return attacks_by_targets("costs", "Other costs, and 8-bit success", cells, blocks, notes)


def _seeds(cells: Sequence[Cell]) -> Table | None:
    if all(len(cell.seeds) < 2 for cell in cells):
        return None

    def spread(
        values: Callable[[Cell], np.ndarray], style: Callable[[float], str], cell: Cell
    ) -> Entry:
        mean, deviation = measured.over_seeds(cell, values(cell))
        if len(cell.seeds) < 2:
            return Entry(style(mean), "one seed")
        more = ("deviation", deviation), ("seeds", len(cell.seeds))
        return Entry(style(mean), f"\N{PLUS-MINUS SIGN} {style(deviation)}", more=more)

    blocks = {
        "Success rate": partial(spread, lambda cell: cell.won, percent),
        "Mean queries": partial(spread, Cell.cost, number),
    }
    seeds = ", ".join(str(job.seed) for job in cells[0].info.jobs)
    note = f"The sample standard deviation, over seeds {seeds}. Failures count at the budget."
    return attacks_by_targets(
        "seeds", "Mean and standard deviation over seeds", cells, blocks, [note]
    )


def _target_pairs(cells: Sequence[Cell]) -> Table | None:
    done = [cell for cell in cells if cell.done and cell.sees != "white box"]
    panels, budget = grouped(done, lambda cell: cell.target), cells[0].budget
    pairs, contrasts = [], []
    for pair in itertools.combinations(panels, 2):
        shared = set.intersection(*({cell.attack for cell in panels[each]} for each in pair))
        if not shared:
            continue
        needed = [
            measured.together([c for c in panels[each] if c.attack in shared]) for each in pair
        ]
        costs = [each.clip(upper=budget).groupby(level=1).mean() for each in needed]
        broken = [(each <= budget).astype(float).groupby(level=1).mean() for each in needed]
        if (queries := contrast(*costs)) and (shares := contrast(*broken)):
            pairs.append((pair, shares))
            contrasts.append(queries)
    rows = []
    for (pair, shares), queries in zip(pairs, holm(contrasts), strict=True):
        harder = pair[queries.lead < 0] if queries.p < LEVEL else "too close to call"
        texts = [count(queries.images), *map(percent, shares[:2]), *map(number, queries[:2])]
        rows.append((list(pair), [*map(Entry, texts), Entry(harder, p_value(queries.p))]))
    columns = [("", "Images"), *itertools.product(("Broken", "Mean queries"), "AB")]
    note = (
        "On the attacked images that both get right, with the black-box attacks that ran on both. "
        "Queries are those of the quickest attack on each image, with failures at the budget. "
        "A paired test, with Holm's correction."
    )
    columns.append(("", "Harder to break"))
    table = Table("targets", "Targets compared", ["Target A", "Target B"], columns, rows, [note])
    return table if rows else None


def _classes(cells: Sequence[Cell], beside: Sequence[Cell]) -> Table:
    widest = max(cells, key=lambda cell: cell.info.images)
    rates = {c.attack: pd.Series(c.won).groupby(c.rows["label"]).mean().to_dict() for c in cells}
    counted = [*cells, *(cell for cell in beside if cell.target == widest.target and cell.done)]
    if len(black_box := [cell for cell in counted if cell.sees != "white box"]) > 1:
        broken = np.isfinite(measured.together(black_box).reindex(widest.keys).to_numpy())
        together = pd.Series(broken).groupby(widest.rows["label"]).mean().to_dict()
        rates = {"any black-box attack": together} | rates
    sizes: dict[Any, int] = widest.rows.groupby("label")["image"].nunique().to_dict()
    rows = []
    for label, size in sizes.items():
        shares = (
            Entry(percent(each[label])) if label in each else Entry() for each in rates.values()
        )
        rows.append(([str(label), widest.class_name(label)], [Entry(count(size)), *shares]))
    columns = [("", "Images"), *(("Success rate", name) for name in rates)]
    name, title = f"classes-{widest.target}", f"Success by true class: {widest.target}"
    notes = [
        _sizes(cells),
        "'Any' includes the safety net and smaller epsilons, as the verdict does.",
    ]
    return Table(name, title, ["Class", "Name"], columns, rows, notes, folded=True)
