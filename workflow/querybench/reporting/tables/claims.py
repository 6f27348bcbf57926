"""Checks the papers' main claims wherever the run has the attacks for it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import pandas as pd

from querybench.reporting.numbers import count, number, p_value, percent
from querybench.reporting.statistics.paired import LEVEL, Contrast, contrast, holm, sign_contrast
from querybench.reporting.tables.table import Entry, Table
from querybench.store.results import Cell, Results, grouped, panels

HOLDS, FAILS, CLOSE = VERDICTS = ("holds", "does not hold", "too close to call")
BASELINES = ("rgf", "prgf", "bandits", "ppba", "parsimonious", "signhunter", "square")
type Pair = tuple[Cell, Cell]


@dataclass(frozen=True)
class Measure:
    """A value for each image. `better` is 1 if the claim is that the first attack's is higher.

    A run with under the `least_budget` cannot test it.
    """

    values: Callable[[Cell], "pd.Series[float]"]
    better: int
    style: Callable[[float], str] = number
    test: Callable[..., Contrast | None] = contrast
    least_budget: float = 0


def _success(budget: int = 0) -> Measure:
    return Measure(
        lambda c: c.by_image(c.needed() <= (budget or c.budget)), 1, percent, contrast, budget
    )


def _distance(budget: int = 0) -> Measure:
    def values(cell: Cell) -> "pd.Series[float]":
        return cell.by_image(cell.distances([budget or cell.budget])[:, 0])

    return Measure(values, -1, test=sign_contrast, least_budget=budget)


QUERIES = Measure(lambda cell: cell.by_image(cell.cost("paper_queries")), -1)


class _Versus:
    """One attack against its rivals, with their default settings, which are the papers'."""

    def __init__(self, name: str, *rivals: str, where: Callable[[Cell], bool] = bool) -> None:
        self.name, self.rivals, self.where = name, rivals, where

    def __call__(self, cells: list[Cell]) -> Iterator[Pair]:
        for panel in panels([c for c in cells if not c.info.settings and self.where(c)]):
            for first in (cell for cell in panel if cell.traits.name == self.name):
                yield from ((first, cell) for cell in panel if cell.traits.name in self.rivals)


def _differing_in(setting: str, first: str, second: str, cells: list[Cell]) -> Iterator[Pair]:
    """Attacks that differ in this one setting alone."""
    for panel in panels(cells):
        settings = {cell: cell.shards[0].record.settings for cell in panel}
        for a in (cell for cell in panel if settings[cell].get(setting) == first):
            yield from ((a, b) for b in panel if settings[b] == settings[a] | {setting: second})


def _both_modes(cells: list[Cell]) -> Iterator[Pair]:
    label_only = [cell for cell in cells if cell.traits.label_only]
    same = grouped(label_only, lambda c: (c.experiment, c.target, c.attack, c.goal.norm))
    for modes in (grouped(group, lambda c: c.goal.targeted) for group in same.values()):
        if len(modes) == 2:
            yield modes[False][0], modes[True][0]


def _plain(cell: Cell) -> bool:
    return not cell.info.defence


def _untargeted_l2(cell: Cell) -> bool:
    return cell.goal.norm == "l2" and not cell.goal.targeted


CLAIMS: list[tuple[str, str, Measure, Callable[[list[Cell]], Iterator[Pair]]]] = [
    ("SWITCH", "SWITCH succeeds more often than NO SWITCH.",
     _success(), _Versus("switch", "no_switch")),
    ("SWITCH", "SWITCH_RGF succeeds more often than SWITCH.",
     _success(), _Versus("switch_rgf", "switch", where=_plain)),
    ("SWITCH", "SWITCH_RGF needs fewer queries than RGF and P-RGF.",
     QUERIES, _Versus("switch_rgf", "rgf", "prgf", where=_plain)),
    ("SWITCH", "Untargeted under l2, SWITCH needs fewer queries than each baseline.",
     QUERIES, _Versus("switch", *BASELINES, where=_untargeted_l2)),
    ("SWITCH", "Targeted, SWITCH succeeds most often within 1,000 queries.",
     _success(1000), _Versus("switch", *BASELINES, where=lambda c: c.goal.targeted)),
    ("SWITCH", "Behind a defence, SWITCH succeeds more often than SWITCH_RGF.",
     _success(), _Versus("switch", "switch_rgf", where=lambda c: not _plain(c))),
    ("SWITCH", "A surrogate's gradient needs fewer queries than a random direction.",
     QUERIES, partial(_differing_in, "direction", "surrogate", "random")),
    ("LHS-BA", "LHS-BA ends closer than HopSkipJump and Boundary.",
     _distance(), _Versus("lhs_ba", "hopskipjump", "boundary")),
    ("LHS-BA", "LHS-BA is closer than HopSkipJump and Boundary within 1,000 queries.",
     _distance(1000), _Versus("lhs_ba", "hopskipjump", "boundary")),
    ("LHS-BA", "Latin hypercube probes end closer than Gaussian ones, on the same schedule.",
     _distance(), partial(_differing_in, "sampler", "latin", "gaussian")),
    ("LHS-BA", "Untargeted attacks end closer than targeted ones.", _distance(), _both_modes),
]  # fmt: skip


def claim_tables(results: Results) -> list[Table]:
    """The verdicts, and then each comparison behind them."""
    done = [cell for cell in results.cells if cell.done]
    verdicts, details = [], []
    for paper, claim, measure, pairs_in in CLAIMS:
        # Experiments share jobs, and a shared pair is one comparison.
        pairs = {(a.shards[0].folder, b.shards[0].folder): (a, b) for a, b in pairs_in(done)}
        long = [pair for pair in pairs.values() if pair[0].budget >= measure.least_budget]
        tests = {pair: measure.test(*map(measure.values, pair)) for pair in long}
        tested = {pair: found for pair, found in tests.items() if found}
        counts: Counter[str] = Counter()
        for (a, b), found in zip(tested, holm(list(tested.values())), strict=True):
            verdict = (
                CLOSE if found.p >= LEVEL else HOLDS if found.lead == measure.better else FAILS
            )
            counts[verdict] += 1
            wins = (found.higher, found.lower)[:: measure.better]
            values = (
                Entry(measure.style(value), f"{cell.attack}; better on {won:,} of {found.images:,}")
                for value, cell, won in zip(found[:2], (a, b), wins, strict=True)
            )
            where = f"{a.experiment}: {a.target}, {a.threat}"
            details.append(([claim, where], [*values, Entry(verdict, p_value(found.p))]))
        entry = _overall(counts, _absent(pairs_in, tested))
        if pairs and not long:
            entry = Entry(entry.text, f"the budget is under {measure.least_budget:,.0f}")
        verdicts.append(([claim, paper], [entry, *(Entry(count(counts[v])) for v in VERDICTS)]))
    columns = [("", "Verdict"), *(("Comparisons", verdict) for verdict in VERDICTS)]
    title = "Verdicts" if details else "This run tests none of them"
    tables = [
        Table("claims", title, ["Claim", "Paper"], columns, verdicts, NOTES, True, not details)
    ]
    columns = [("", "Claimed better"), ("", "Rival"), ("", "Verdict")]
    each = Table(
        "claims-each", "Each comparison", ["Claim", "Where"], columns, details, NOTES, True, True
    )
    return [*tables, each] if details else tables


def _absent(pairs_in: object, tested: Iterable[Pair]) -> list[str]:
    """The rivals that a claim names, and that an attack did not meet. One has no l2 form."""
    met: dict[Cell, set[str]] = {}
    for first, rival in tested:
        met.setdefault(first, {"parsimonious"} if first.goal.norm == "l2" else set())
        met[first].add(rival.traits.name)
    rivals = pairs_in.rivals if isinstance(pairs_in, _Versus) else ()
    return [name for name in rivals if any(name not in names for names in met.values())]


def _overall(counts: Counter[str], absent: list[str]) -> Entry:
    if not counts:
        return Entry("not tested in this run")
    text = CLOSE if not counts[HOLDS] else HOLDS + " where clear" * bool(counts[CLOSE])
    if counts[FAILS]:
        text = "does not always hold" if counts[HOLDS] else FAILS
    elif absent:
        text = f"tested in part: {text} against the rivals that ran"
    return Entry(
        text, f"not run with default settings: {', '.join(absent)}" * bool(absent), strong=True
    )


NOTES = [
    "Paired tests on the same images, with Holm's correction within each claim. Queries are mean "
    "paper_queries with failures at the budget, and distances are medians. Distances are "
    "tested on who is closer on more images, which medians need not show. A verdict is about "
    "this run's models, images and budget, which may not be the papers'."
]
