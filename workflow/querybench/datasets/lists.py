"""Lists of images and their labels: CSVs and plain text."""

import csv
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from querybench.datasets import headings
from querybench.datasets.images import has_image_ending, is_image
from querybench.datasets.spec import FileKeys
from querybench.support.errors import QuerybenchError
from querybench.support.files import files_under

ENDINGS = (".csv", ".tsv", ".txt", ".lst")
# The data must begin within so many lines, and so many rows show which column holds the files.
LOOKED_AT = 200
type Row = list[str]


class Listed(NamedTuple):
    """Each file's label, or "" if there are none. `columns` are the classes of a one-hot table,
    and `others` those of the other splits."""

    by_file: dict[str, str]
    columns: Sequence[str]
    others: Sequence[str]


class _Finder:
    """Finds a file by its path from the folder or the list, or else by its name or its id."""

    def __init__(self, folder: Path, beside: Path) -> None:
        self.folder, self.starts = folder, [os.path.relpath(at, folder) for at in (beside, Path())]

    @cached_property
    def _index(self) -> dict[str, str]:
        """A key that fits several files has "", unless it is one's whole path."""
        names = [name for name in files_under(self.folder) if is_image(name)]
        index: dict[str, str] = {}
        for base in (True, False):
            found: dict[str, str] = {}
            for name in names:
                key = name.rpartition("/")[2] if base else name
                # A spreadsheet drops the zeros in front of a number.
                stem = key.rpartition(".")[0]
                for each in {key, stem, str(int(stem)) if stem.isdecimal() else stem}:
                    found[each] = "" if each in found else name
            index |= found
        return index

    def __call__(self, cell: str) -> str | None:
        name = cell.replace("\\", "/")
        if has_image_ending(name):
            for start in ("", *self.starts):
                path = os.path.normpath(os.path.join(start, name))  # noqa: PTH118
                if os.path.isfile(os.path.join(self.folder, path)):  # noqa: PTH113, PTH118
                    return path
        # A path from another machine is known by its file's name.
        elsewhere = re.match(r"/|[A-Za-z]:/", name)
        return self._index.get(name.rpartition("/")[2] if elsewhere else name) or None

    def fault(self, cell: str) -> str:
        if cell in self._index:
            return f"{cell!r} fits several files in {self.folder}; give their own folder as `path`"
        return f"there is no file {cell!r} in {self.folder}"


def read_list(path: Path, folder: Path, part: str, keys: FileKeys) -> Listed | None:
    """None if the list has no training split."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise QuerybenchError("this is not UTF-8 text; save it as 'CSV UTF-8'") from error
    find = _Finder(folder, path.parent)
    first, cut = _start(lines, find)

    def numbered() -> Iterator[tuple[int, Row]]:
        rows = ([cell.strip() for cell in row] for row in cut(lines))
        return ((line, row) for line, row in enumerate(rows, 1) if any(row))

    top = [*islice(numbered(), 2 * LOOKED_AT)]
    first, head = _head([each for each in top if each[0] < first], first, dict(top)[first])
    some = [row for line, row in top if line >= first]
    width = max(map(len, some))

    def body() -> Iterator[tuple[int, Row]]:
        return ((n, row + [""] * (width - len(row))) for n, row in numbered() if n >= first)

    head = (head + [""] * width)[:width] if head else []
    column = _file_column(head, some, width, find, keys.columns.file)
    label_of, classes = _label_reader(head, body, width, column, keys.columns.label)
    if not (wanted := _split_filter(head, body, part, keys.split)):
        return None
    by_file: dict[str, str] = {}
    others: dict[str, None] = {}
    for line, row in body():
        if not wanted(row):
            others[_plain_number(label_of(row)) if label_of else ""] = None
            continue
        if not (name := find(row[column])):
            raise QuerybenchError(f"line {line}: {find.fault(row[column])}")
        label = _plain_number(label_of(row)) if label_of else Path(row[column]).parent.name
        if label_of and not label:
            raise QuerybenchError(f"line {line}: {name} has no label")
        if by_file.setdefault(name, label) != label:
            raise QuerybenchError(f"line {line}: {name} is listed twice, with different labels")
    if not label_of and (len(found := set(by_file.values())) < 2 or "" in found):
        by_file = dict.fromkeys(by_file, "")
    return Listed(by_file, classes, [*filter(None, others)])


def _by_spaces(lines: Iterable[str]) -> Iterator[Row]:
    return (line.split() for line in lines)


def _after_the_ending(lines: Iterable[str]) -> Iterator[Row]:
    """Both a file's name and its label may hold spaces."""
    return (re.split(r"(?<=\.\w{3})\s+|(?<=\.\w{4})\s+", line, maxsplit=1) for line in lines)


def _start(lines: list[str], find: _Finder) -> tuple[int, Callable[..., Iterator[Row]]]:
    """The number of the first line that names an image, and the way to cut lines into cells."""
    marks = [partial(csv.reader, delimiter=mark, skipinitialspace=True) for mark in ",;\t|"]
    cuts: list[Callable[..., Iterator[Row]]] = [*marks, _after_the_ending, _by_spaces]

    def merit(cut: Callable[..., Iterator[Row]], line: str) -> tuple[int, int]:
        cells = [cell.strip() for cell in next(cut([line]), [])]
        # A title may hold a number that happens to be an id.
        ids = cells[:1] if cut is _by_spaces else cells
        found = any(find(cell) for cell in cells if cell in ids or has_image_ending(cell))
        return 2 * found or any(map(_is_file_name, cells)), len(cells) * (cut in marks)

    for number, line in enumerate(lines[:LOOKED_AT], 1):
        if merit(cut := max(cuts, key=partial(merit, line=line)), line)[0]:
            return number, cut
    raise QuerybenchError(f"no row names an image file in {find.folder}, by its path or its id")


def _is_file_name(cell: str) -> bool:
    return has_image_ending(cell) and "://" not in cell


def _head(above: list[tuple[int, Row]], first: int, example: Row) -> tuple[int, Row]:
    """The first line of data, and the headings. An id with no file must not pass for a heading."""
    alike = [(line, row) for line, row in above if sum(map(bool, row)) >= min(2, len(example))]
    known = [(n, row) for n, row in alike if headings.usual(row, headings.LABELS) is not None]
    if not alike:
        return first, []
    if any(map(_is_file_name, example)):
        return first, (known or alike)[-1][1]
    line, head = (known or [each for each in alike if len(each[1]) == len(example)] or alike)[0]
    return line + 1, head


def _split_filter(
    head: Row, body: Callable[[], Iterator[tuple[int, Row]]], part: str, chosen: str | None
) -> Callable[[Row], bool] | None:
    column = headings.usual(head, ("split", "set", "subset", "partition", "dataset"))
    splits = set() if column is None else {row[column] for _, row in body()}
    if column is None or not (
        chosen or (len(splits) > 1 and any(map(headings.split_word, splits)))
    ):
        return (lambda row: True) if part == "test" else None
    split = headings.choose_split(splits, part, chosen)
    return (lambda row: row[column] == split) if split else None


def _file_column(head: Row, rows: list[Row], width: int, find: _Finder, given: str | None) -> int:
    if given:
        return headings.named(head, given, width)

    def merit(column: int) -> tuple[bool, int]:
        cells = {row[column] for row in rows if column < len(row)}
        if named := any(map(_is_file_name, cells)):
            return named, sum(bool(find(cell)) for cell in cells)
        return named, 0 if with_endings else len({*map(find, cells)} - {None})

    with_endings = any(map(_is_file_name, rows[0]))
    merits = [*map(merit, range(width))]
    best = [column for column in range(width) if merits[column] == max(merits)]
    if len(best) == 1 or not head:
        return best[0]
    if (place := headings.usual([head[column] for column in best], headings.FILES)) is None:
        raise headings.in_doubt("file", [head[column] or str(column + 1) for column in best])
    return best[place]


def _label_reader(
    head: Row,
    body: Callable[[], Iterator[tuple[int, Row]]],
    width: int,
    file_column: int,
    given: str | None,
) -> tuple[Callable[[Row], str] | None, list[str]]:
    """How to get a row's label, if there are any; and the classes, if each has a column."""
    column = headings.named(head, given, width) if given else headings.usual(head, headings.LABELS)
    # Among letters, a column for each class has one headed Y.
    if column is None or (not given and len(head[column]) == 1):
        values: list[set[str]] = [set() for _ in range(width)]
        for _, row in body():
            for seen, cell in zip(values, row, strict=False):
                seen.update([_plain_number(cell)] * (len(seen) < 3))
        others = [n for n in range(width) if n != file_column and any(values[n])]
        # pandas saves its row numbers under no heading.
        others = [n for n in others if not head or head[n]] or others
        marks = [n for n in others if head and values[n] <= {"0", "1"}]
        if len(marks) > 1:
            return _one_hot(head, marks, body()), [head[n] for n in marks]
        if column is None and len(others) > 1:
            names = [(head and head[n]) or str(n + 1) for n in others]
            raise headings.in_doubt("label", names)
        column = next(iter(others), None) if column is None else column
    return (None if column is None else lambda row: row[column]), []


def _one_hot(head: Row, marks: list[int], rows: Iterator[tuple[int, Row]]) -> Callable[[Row], str]:
    def marked(row: Row) -> list[str]:
        return [head[n] for n in marks if _plain_number(row[n]) == "1"]

    for line, row in rows:
        if len(found := marked(row)) != 1:
            raise QuerybenchError(
                f"line {line} has a 1 for {len(found)} classes, and each image needs one class. To "
                f"use one column alone, give the data set `columns: {{label: {head[marks[0]]}}}`"
            )
    return lambda row: marked(row)[0]


def _plain_number(label: str) -> str:
    """Spreadsheets also write 3 as 3.0, 3,00 or 3.0E+00."""
    if label.isdecimal() or not re.fullmatch(r"\d+([.,]\d*|([.,]\d*)?[eE]\+\d\d?)", label):
        return label
    number = float(label.replace(",", "."))
    return str(int(number)) if number.is_integer() else label
