"""SWITCH's ablation tables, and our figures beside those of the paper."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import pandas as pd

from querybench.reporting.numbers import Written, number, percent
from querybench.reporting.statistics.measures import measures
from querybench.reporting.tables.experiment import COUNTER, measure, median_queries
from querybench.reporting.tables.table import DASH, Entry, Table, attacks_by_targets, shown
from querybench.store.results import Cell, Results, grouped
from querybench.support.locations import WORKFLOW

BUDGET = 10_000
IMAGES = 1000
type Row = dict[Any, Any]
type Style = Callable[[float], str]


@cache
def paper_figures() -> pd.DataFrame:
    """A row for each attack and target of SWITCH's Tables 2 to 8 and 16 to 20."""
    return pd.read_csv(WORKFLOW / "report" / "papers" / "switch.csv", dtype={"tables": str})


@cache
def _by_case() -> dict[Any, list[Row]]:
    rows = paper_figures().fillna({"defence": ""}).to_dict("records")
    case = itemgetter("dataset", "norm", "targeted", "attack", "defence")
    return grouped(rows, lambda row: (*case(row), row["tables"] == "3"))


def matches(results: Results, cell: Cell, column: str, ablation: bool = False) -> list[Row]:
    """The paper's rows for this cell's target or, if it has none, for its undefended targets."""
    goal, plan, settings = cell.goal, results.plan, dict(cell.info.settings)
    case = plan.experiments[cell.experiment].paper, goal.norm, goal.targeted, cell.traits.name
    rows = _by_case().get((*case, cell.info.defence_kind or "", ablation), [])
    if ablation:
        names = [plan.models[name].paper_name for name in cell.info.surrogates]
        names = ["Random"] if settings.pop("direction", None) == "random" else names
        rows = [row for row in rows if [row["surrogate"]] == names]
    if settings or goal.quantize or goal.source_classes or goal.target_class != "next":
        return []
    rows = [row for row in rows if math.isclose(goal.epsilon, row["epsilon"], rel_tol=1e-3)]
    rows = [row for row in rows if not math.isnan(row[column])]
    return [row for row in rows if row["target"] == plan.models[cell.info.model].paper_name] or rows


def _beside(
    results: Results, name: str, style: Style, column: str | None = None, ablation: bool = False
) -> Callable[[Cell], Entry]:
    def entry(cell: Cell) -> Entry:
        theirs = [row[column or name] for row in matches(results, cell, column or name, ablation)]
        ends = dict.fromkeys(map(style, (min(theirs), max(theirs)))) if theirs else ()
        ours = shown(measures(cell).get(name), style).text
        if name == "median_paper_queries_all":
            ours = median_queries(cell, "paper_queries").text
        more = (("paper low", min(theirs)), ("paper high", max(theirs))) if ends else ()
        return Entry(ours, f"paper {DASH.join(ends)}" if ends else "", more=more)

    return entry


def paper_tables(results: Results, cells: Sequence[Cell]) -> list[Table]:
    """For one experiment under one threat."""
    tables = [_switching(results, cells), _cosines(results, cells), _comparison(results, cells)]
    return [table for table in tables if table]


def _having(cells: Sequence[Cell], name: str) -> list[Cell]:
    attacks = {cell.attack for cell in cells if cell.done and name in measures(cell)}
    return [cell for cell in cells if cell.attack in attacks]


def _switching(results: Results, cells: Sequence[Cell]) -> Table | None:
    if not (cells := [c for c in _having(cells, "switch_ratio") if c.traits.name != "no_switch"]):
        return None
    blocks = {
        "Switch ratio": _beside(results, "switch_ratio", percent),
        "Switched beats last": _beside(results, "unprojected_beats_last", percent),
        "Switched beats forward": _beside(results, "unprojected_beats_forward", percent),
        "Backward beats last": measure("backward_beats_last", percent),
        "Backward beats forward": measure("backward_beats_forward", percent),
    }
    note = (
        "Shares of all iterations of all images, so failed images weigh most; no query counter is "
        "involved. A switch is an iteration whose forward step lowers the loss. 'Switched' is the "
        "step finally taken, before projection, as in the paper. 'Backward' is the backward step "
        "as it was queried."
    )
    notes = [note, *_differences(results, cells, "switch_ratio")]
    return attacks_by_targets("switching", "Switching (SWITCH's Table 2)", cells, blocks, notes)


def _cosine(value: float) -> Written:
    return Written(f"{value:.3f}", value)


def _cosines(results: Results, cells: Sequence[Cell]) -> Table | None:
    if not (cells := _having(cells, "cosine_last")):
        return None
    blocks = {
        "Success rate": _beside(results, "success_rate", percent, ablation=True),
        "Mean queries": _beside(results, "mean_queries", number, ablation=True),
        "Last cosine": _beside(results, "cosine_last", _cosine, ablation=True),
        "Mean cosine": measure("cosine_mean", _cosine),
    }
    note = (
        "Queries are over successes. Cosines are between the attack's direction and the target's "
        "true gradient: absolute and at the last iteration, as in the paper, or signed, over all."
    )
    notes = [note, COUNTER.partition(" Small")[0]]
    notes += _differences(results, cells, "cosine_last", True)
    return attacks_by_targets("cosines", "Surrogates (SWITCH's Table 3)", cells, blocks, notes)


def _comparison(results: Results, cells: Sequence[Cell]) -> Table | None:
    cells = [cell for cell in cells if matches(results, cell, "success_rate")]
    if not cells or _having(cells, "cosine_last"):
        return None
    blocks = {"Success rate": _beside(results, "success_rate", percent)}
    for suffix, where in (("", "over successes"), ("_all", "failures at the budget")):
        for statistic in ("mean", "median"):
            ours, theirs = f"{statistic}_paper_queries{suffix}", f"{statistic}_queries{suffix}"
            blocks[f"{statistic.title()}, {where}"] = _beside(results, ours, number, theirs)
    listed = (row["tables"] for cell in cells for row in matches(results, cell, "success_rate"))
    numbers = set(" ".join(listed).split())
    notes = [
        "Queries are counted as the paper counts them (paper_queries).",
        *_differences(results, cells, "success_rate"),
    ]
    if any(cell.traits.name in ("bandits", "switch_rgf") for cell in cells):
        notes.append(
            "The budget limits all queries, also those that the paper does not count. In "
            "paper_queries, Bandits thus has two thirds of it, and SWITCH_RGF 52/53 or more."
        )
    if any(cell.traits.name == "ppba" for cell in cells):
        notes.append(
            "PPBA's steps are 0.001 (l2) and 0.01 (linf), the reverse of the paper's Table 14."
        )
    title = f"Ours beside SWITCH's Table {' and '.join(sorted(numbers, key=int))}"
    return attacks_by_targets("paper", title, cells, blocks, notes)


def _differences(
    results: Results, cells: Sequence[Cell], column: str, ablation: bool = False
) -> list[str]:
    """How this run is unlike the paper's, if any cell is set beside it."""
    found = {c: rows for c in cells if (rows := matches(results, c, column, ablation))}
    if not found:
        return []
    models = results.plan.models
    notes = [
        f"The images are {cells[0].info.images:,} of our own draw, not the paper's {IMAGES:,}."
    ]
    if cells[0].budget != BUDGET:
        notes.append(f"The budget is {cells[0].budget:,}, and the paper's is {BUDGET:,}.")
    for cell, rows in found.items():
        if models[cell.info.model].paper_name not in {row["target"] for row in rows}:
            notes.append(
                f"{cell.target} is not in the paper, so the range of its targets is shown."
            )
        for name in (cell.info.model, *cell.info.surrogates):
            unsure = f"Its weights ({models[name].weights}) may not be the paper's."
            notes.append(f"{name}: {models[name].note or unsure}")
    return list(dict.fromkeys(notes))
