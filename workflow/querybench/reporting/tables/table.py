"""A table as text, ready for HTML, LaTeX and CSV."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from numbers import Real
from pathlib import Path

import pandas as pd

from querybench.reporting.numbers import Written, number
from querybench.reporting.statistics.intervals import Estimate
from querybench.store.results import Cell, grouped
from querybench.support.files import replacing

FORMULA = re.compile(r"(?!-[\d.]+$)(\s*[=+\-@]|[\t\r])")
DASH = "\N{EN DASH}"


@dataclass(frozen=True)
class Entry:
    """A value, with an interval or a remark under it. `more` names the numbers in that."""

    text: str = DASH
    detail: str = ""
    strong: bool = False
    more: tuple[tuple[str, float], ...] = ()

    def parts(self) -> dict[str, object]:
        """For a CSV, by what is added to its column's name. A number is given as one."""
        value = self.text.value if isinstance(self.text, Written) else self.text
        note = {" (note)": self.detail} if self.detail and not self.more else {}
        more = {f" ({name})": each for name, each in self.more}
        return {"": None if value == DASH else value, **more, **note}


MISSING = Entry("missing")


@dataclass
class Table:
    """Each row has a text for each of `heads`, and an entry for each (block, name) of `columns`.

    `prose` sets entries flush left, and `folded` hides the table on the page until it is opened.
    """

    name: str
    title: str
    heads: list[str]
    columns: list[tuple[str, str]]
    rows: list[tuple[list[str], list[Entry]]]
    notes: list[str] = field(default_factory=list)
    prose: bool = False
    folded: bool = False

    @property
    def blocks(self) -> list[tuple[str, int]]:
        """The upper headings, with the number of columns under each."""
        return [(block, len([*run])) for block, run in groupby(self.columns, lambda c: c[0])]

    def frame(self) -> pd.DataFrame:
        """Intervals and remarks get their own columns, so that a column of numbers has no text."""
        names = list(self.heads)
        series: list[list[object]] = [[h[n] for h, _ in self.rows] for n in range(len(self.heads))]
        for place, column in enumerate(self.columns):
            rows = [entries[place].parts() for _, entries in self.rows]
            if any(isinstance(row[""], Real) for row in rows):
                for row in (row for row in rows if isinstance(row[""], str)):
                    row[" (note)"] = "; ".join(
                        map(str, filter(None, [row[""], row.get(" (note)")]))
                    )
                    row[""] = None
            for suffix in dict.fromkeys(key for row in rows for key in row):
                names.append(": ".join(filter(None, column)) + suffix)
                series.append([row.get(suffix) for row in rows])
        return pd.DataFrame(dict(enumerate(series))).set_axis(names, axis=1)


def attacks_by_targets(
    name: str,
    title: str,
    cells: Sequence[Cell],
    blocks: Mapping[str, Callable[[Cell], Entry]],
    notes: list[str],
) -> Table:
    """The papers' layout: attacks down, and the targets across under each heading."""
    targets = list(grouped(cells, lambda cell: cell.target))
    kinds = grouped(cells, lambda cell: cell.sees)
    heads, rows = ["Attack", "Sees"][: 1 + (len(kinds) > 1)], []
    for sees, kind in kinds.items():
        for attack, row in grouped(kind, lambda cell: cell.attack).items():
            by_target = {cell.target: cell for cell in row}
            entries = [
                Entry() if cell is None else entry(cell) if cell.done else MISSING
                for entry in blocks.values()
                for cell in map(by_target.get, targets)
            ]
            rows.append(([attack, sees][: len(heads)], entries))
    columns = [(block, target) for block in blocks for target in targets]
    return Table(name, title, heads, columns, rows, notes)


def shown(estimate: Estimate | None, style: Callable[[float], str] = number) -> Entry:
    if estimate is None:
        return Entry()
    value, low, high = estimate
    if low is None or high is None:
        return Entry(style(value))
    # A unit is written once, after the upper end.
    interval = f"{style(low).removesuffix('%')}{DASH}{style(high)}"
    interval = style(low) if style(low) == style(high) else interval
    return Entry(style(value), interval, more=(("low", low), ("high", high)))


def as_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def as_text(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value

    frame = frame.set_axis([as_text(str(name)) for name in frame.columns], axis=1)
    for place, kind in enumerate(frame.dtypes):
        if pd.api.types.is_string_dtype(kind):
            texts = frame.iloc[:, place]
            if risky := {
                each: as_text(each) for each in texts.unique() if as_text(each) is not each
            }:
                frame.isetitem(place, texts.replace(risky).array)
    return frame.to_csv(index=False, lineterminator="\n")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_text(as_csv(frame), encoding="utf-8", newline="")
