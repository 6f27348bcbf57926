"""What each defence costs, what it refuses, and what is left of it once attacks adapt."""

from collections.abc import Sequence

from querybench.reporting.numbers import Written, number, percent
from querybench.reporting.statistics.verdicts import Verdict, survival, verdicts
from querybench.reporting.tables.table import DASH, MISSING, Entry, Table, shown
from querybench.store.results import Cell, Results

COLUMNS = [
    ("Clean accuracy", "measured"),
    ("Clean accuracy", "cost"),
    ("Refused", "clean images"),
    ("Refused", "plain queries"),
    ("Refused", "adaptive queries"),
    ("Accuracy left by", "plain attacks"),
    ("Accuracy left by", "adaptive attacks"),
    ("Accuracy left by", "all, with the safety net"),
    ("Accuracy left by", "white box"),
]
NOTE = (
    "The cost is how many points of clean accuracy the defence takes from the model. Refused are "
    "the clean images when one client sends them in turn, and the share of the attacks' queries; "
    "under that stands the median query at which refusals began, if any did. Plain and adaptive "
    "attacks are the listed black-box ones, without and with a counter to a defence."
)


def defence_tables(results: Results) -> list[Table]:
    """A model that has a defended form is also shown undefended, if it was attacked so."""
    defended = {cell.info.model for cell in results.cells if cell.info.defence}
    rows = []
    for verdict in verdicts(results, by_sample=True):
        if (first := verdict.cells[0]).info.model in defended:
            threat = first.threat.replace(", untargeted", "")
            rows.append(([first.target, f"{first.dataset}, {threat}"], _row(verdict)))
    table = Table("defences", "Defences", ["Target", "Threat"], COLUMNS, rows, [NOTE])
    return [table] * bool(rows)


def _row(verdict: Verdict) -> list[Entry]:
    if not (sample := verdict.cells[0].sampled):
        return [MISSING] * len(COLUMNS)
    count, clean = len(sample.unfiltered), verdict.clean_accuracy
    cost = flagged = Entry()
    if sample.undefended is not None:
        lost = (sample.undefended - sample.correct) / count
        cost = Entry(Written(f"{100 * lost:.1f}", lost), "points")
    if sample.refused is not None:
        flagged = Entry(Written(f"{sample.refused:,}", sample.refused), f"of {count:,}")
    kinds = [
        [cell for cell in verdict.black_box if bool(cell.traits.adapted) == adaptive]
        for adaptive in (False, True)
    ]
    figures = [*map(survival, kinds), verdict.left if verdict.nets else None, verdict.reference]
    return [
        Entry(DASH if clean is None else percent(clean)),
        Entry() if clean is None else cost,
        flagged,
        *map(_refused, kinds),
        *(shown(each and each.accuracy, percent) for each in figures),
    ]


def _refused(cells: Sequence[Cell]) -> Entry:
    tables = [cell.rows for cell in cells if cell.done and "refused" in cell.rows]
    if not (sent := sum(rows["queries"].sum() for rows in tables)):
        return Entry()
    firsts = sorted(each for rows in tables for each in rows["first_refused"].dropna())
    first = f"first at query {number(firsts[len(firsts) // 2])}" if firsts else ""
    return Entry(percent(sum(rows["refused"].sum() for rows in tables) / sent), first)
