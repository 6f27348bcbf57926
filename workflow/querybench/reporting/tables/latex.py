"""Text as LaTeX, and tables cut to fit a page."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from querybench.reporting.numbers import Written
from querybench.reporting.tables.table import Entry, Table

# In small letters: a line of LaTeX's `article`, a column's margins, and the most for some texts.
LINE, MARGINS = 78, 1.4
LONGEST_TEXT, LONGEST_PROSE, LONGEST_WORD, LINES_A_PART = 11, 24, 14, 36
SMALL = 0.8
# What pdfLaTeX can set with no package: these letters, and others with these accents.
LETTERS, ACCENTS = (
    "ßæœøłÆŒØŁ",
    "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
)

SPECIAL = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*-'"}
    | dict.fromkeys(map(chr, [*range(32), 127]), " ")
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"{`}",
        "\N{EN DASH}": "--",
        "\N{PLUS-MINUS SIGN}": r"$\pm$",
        "\N{INFINITY}": r"$\infty$",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
    }
)


def _is_foreign(letter: str) -> bool:
    accented = letter < "\u0180" and unicodedata.normalize("NFD", letter)[-1] in ACCENTS
    return not (letter.isascii() or accented or letter in LETTERS or ord(letter) in SPECIAL)


def _letter(match: re.Match[str]) -> str:
    """XeLaTeX and LuaLaTeX take any letter. pdfLaTeX would stop, so it gets the letter's code."""
    code = rf"{{\tiny U+{ord(match[0]):04X}}}"
    return (
        rf"\ifdefined\Umathcode {match[0]}\else{code}\fi{{}}" if _is_foreign(match[0]) else match[0]
    )


def escape(text: str) -> str:
    """Braces also keep `--` from joining, and `[` or `*` from being read as part of `\\\\`."""
    return re.sub(r"[^ -~]", _letter, unicodedata.normalize("NFC", text).translate(SPECIAL))


@lru_cache(maxsize=4096)
def _pieces(text: str) -> list[str]:
    """A line may end after a mark or a foreign letter, or anywhere in a very long word."""
    word = "[0-9A-Za-z\u00c0-\u017f]"
    return re.findall(rf"{word}{{1,{LONGEST_WORD}}}[ -/:-@_]?|.", text, re.DOTALL)


def breakable(text: str) -> str:
    *first, last = _pieces(text) or [""]
    return "".join(escape(n) + r"\allowbreak{}" * (n[-1] != " ") for n in first) + escape(last)


@lru_cache(maxsize=4096)
def _size(text: str) -> float:
    """In small letters, of which a capital takes more."""
    return sum(
        6 if _is_foreign(n) else 2.1 if n in "MW" else 1.6 if n.isupper() or n in "mw%" else 1
        for n in text
    )


def _width(text: str, wrap: float) -> float:
    """A text of over `wrap` letters goes on several lines."""
    return max([min(_size(text), wrap), *map(_size, _pieces(text))]) + 0.5


def letters(table: Table) -> list[float]:
    """The width of each head and column."""
    wrap = LONGEST_PROSE if table.prose else LONGEST_TEXT

    def entry(each: Entry) -> float:
        text = _size(each.text) + 1 if isinstance(each.text, Written) else _width(each.text, wrap)
        detail = _size(each.detail) if each.more else _width(each.detail, wrap)
        return max(text * (1 + 0.15 * each.strong), SMALL * detail)

    heads = [
        max(_width(text, wrap) for text in (name, *(row[n] for row, _ in table.rows)))
        for n, name in enumerate(table.heads)
    ]
    return heads + [
        max(*(_width(name, 0) for name in names), *(entry(row[n]) for _, row in table.rows))
        for n, names in enumerate(table.columns)
    ]


def parts(table: Table) -> Iterator[tuple[Table, list[float]]]:
    """Tables that each fit a page, with their columns' shares of a line. Each has the heads."""
    widths, count = letters(table), len(table.heads)
    spare, groups = LINE - sum(widths[:count]) - MARGINS * count, [list[int]()]

    def fit(*columns: int) -> bool:
        return sum(widths[count + each] + MARGINS for each in columns) <= spare

    for name, run in itertools.groupby(range(len(table.columns)), lambda n: table.columns[n][0]):
        # Columns under one heading stay together where they can.
        block = [*run]
        for piece in [block] if name and fit(*block) else [[each] for each in block]:
            groups += [[]] * bool(groups[-1] and not fit(*groups[-1], *piece))
            groups[-1] += piece
    for group in groups:
        own = [*widths[:count], *(widths[count + each] for each in group)]
        room = min(1.0, (LINE - MARGINS * len(own)) / sum(own)) / LINE
        rows = [(heads, [entries[each] for each in group]) for heads, entries in table.rows]
        texts = ([*heads, *(e.text + e.detail for e in entries)] for heads, entries in rows)
        tallest = max((2 + len(t) // w for row in texts for t, w in zip(row, own, strict=True)))
        for some in itertools.batched(rows, max(1, int(LINES_A_PART // tallest))):
            part = replace(table, columns=[table.columns[each] for each in group], rows=[*some])
            yield part, [round(width * room, 3) for width in own]
