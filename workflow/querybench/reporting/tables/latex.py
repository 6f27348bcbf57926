"""Text as LaTeX, and tables cut to fit a page."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from querybench.reporting.tables.table import Table

# In small letters: a line of LaTeX's `article`, a column's margins, and the most for some texts.
LINE, MARGINS = 66, 3
LONGEST_HEAD, LONGEST_PROSE, LONGEST_WORD, LINES_A_PART = 20, 26, 9, 36

SPECIAL = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*-'"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"{`}",
        "\n": " ",
        "\N{EN DASH}": "--",
        "\N{PLUS-MINUS SIGN}": r"$\pm$",
        "\N{INFINITY}": r"$\infty$",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
    }
)


def escape(text: str) -> str:
    """Braces also keep `--` from joining, and `[` or `*` from being read as part of `\\\\`."""
    return text.translate(SPECIAL)


def breakable(text: str) -> str:
    """A long name may be broken after a mark, or else anywhere."""
    pieces = re.findall(
        rf"\w{{1,{LONGEST_WORD}}}?(?:_|\b)\W?|\w{{{LONGEST_WORD}}}|.", text, re.DOTALL
    )
    return "".join(escape(piece) + r"\allowbreak{}" * (not piece.endswith(" ")) for piece in pieces)


def _size(text: str) -> float:
    """Capitals are wider."""
    return len(text) + 0.6 * sum(map(str.isupper, text))


def letters(table: Table) -> list[float]:
    """The width of each head and column. A longer text is wrapped."""
    heads = [
        min(max(map(_size, (name, *(row[n] for row, _ in table.rows)))), LONGEST_HEAD)
        for n, name in enumerate(table.heads)
    ]
    columns = []
    for n, names in enumerate(table.columns):
        sizes = (max(len(row[n].text) + 1, 0.75 * len(row[n].detail)) for _, row in table.rows)
        word = max(_size(each) for name in names for each in name.split() or [""])
        columns.append(min(max(*sizes, min(word + 1, 12), 5), LONGEST_PROSE))
    return [*heads, *columns]


def parts(table: Table) -> Iterator[tuple[Table, list[float]]]:
    """Tables that each fit a page, with their columns' shares of a line. Each has the heads."""
    widths, count = letters(table), len(table.heads)
    fixed, groups = sum(widths[:count]) + MARGINS * count, [list[int]()]
    for column in range(len(table.columns)):
        taken = sum(widths[count + each] + MARGINS for each in (*groups[-1], column))
        groups += [[]] * bool(groups[-1] and fixed + taken > LINE)
        groups[-1].append(column)
    for group in groups:
        own = [*widths[:count], *(widths[count + each] for each in group)]
        room = min(1.0, (LINE - MARGINS * len(own)) / sum(own)) / LINE
        rows = [(heads, [entries[each] for each in group]) for heads, entries in table.rows]
        texts = ([*heads, *(e.text + e.detail for e in entries)] for heads, entries in rows)
        tallest = max((2 + len(t) // w for row in texts for t, w in zip(row, own, strict=True)))
        for some in itertools.batched(rows, max(1, int(LINES_A_PART // tallest))):
            part = replace(table, columns=[table.columns[each] for each in group], rows=[*some])
            yield part, [round(width * room, 3) for width in own]
