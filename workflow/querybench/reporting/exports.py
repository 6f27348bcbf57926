"""Each table and figure as files, which the page also carries inside itself."""

import textwrap
from functools import cache
from itertools import accumulate
from pathlib import Path

import jinja2

from querybench.reporting.figures import charts
from querybench.reporting.figures.plots import Plot
from querybench.reporting.figures.printing import as_pdf, as_png
from querybench.reporting.figures.scene import RULE, Scene, Stroke, Text
from querybench.reporting.tables import latex
from querybench.reporting.tables.table import Table, as_csv
from querybench.support.locations import WORKFLOW

# By ending.
type Files = dict[str, bytes]
# In points: a letter, a line, and the margin of a table's PDF.
LETTER, LINE, MARGIN = 5.6, 11, 12


@cache
def templates() -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.FileSystemLoader(WORKFLOW / "report"),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    found.filters |= {"tex": latex.escape, "breakable": latex.breakable, "parts": latex.parts}
    return found


def export_table(table: Table, folder: Path) -> Files:
    source = templates().get_template("table.tex.j2").render(table=table)
    files = {"csv": as_csv(table.frame()).encode(), "tex": source.encode()}
    return _written(files | {"pdf": as_pdf(_table_scene(table))}, folder / "tables", table.name)


def export_figure(plot: Plot, scene: Scene, name: str, caption: str, folder: Path) -> Files:
    source = templates().get_template("figure.tex.j2").render(name=name, caption=caption)
    files = {"csv": as_csv(plot.frame()).encode(), "tex": source.encode()}
    files["pdf"] = as_pdf(charts.standing_alone(plot, scene))
    _written(files | {"png": as_png(files["pdf"])}, folder / "figures", name)
    return files


def _written(files: Files, folder: Path, name: str) -> Files:
    for ending, content in files.items():
        (folder / f"{name}.{ending}").write_bytes(content)
    return files


def _table_scene(table: Table) -> Scene:
    """One page, as large as the table is."""
    letters = [int(each) + 3 for each in latex.letters(table)]
    edges = [*accumulate((LETTER * (each + 1) for each in letters), initial=MARGIN)]
    width, y = max(edges[-1] + MARGIN, 360), MARGIN + LINE
    scene = Scene(width, 0, [Text(MARGIN, y, table.title, bold=True)])
    names = [*table.heads, *(": ".join(filter(None, column)) for column in table.columns)]
    rows = [[(name, "", True) for name in names]]
    rows += [
        [*((head, "", False) for head in heads), *((e.text, e.detail, e.strong) for e in entries)]
        for heads, entries in table.rows
    ]
    y += LINE // 2
    for row in rows:
        scene.frame.append(Stroke([(MARGIN, y), (edges[-1], y)], RULE))
        tallest = 1
        for place, (text, detail, bold) in enumerate(row):
            flush = table.prose or place < len(table.heads)
            x = edges[place] + 2 if flush else edges[place + 1] - 2
            lines = [(each, 9.0) for each in _wrapped(text, letters[place])]
            lines += [(each, 7.0) for each in _wrapped(detail, int(1.25 * letters[place]))]
            scene.frame += [
                Text(x, y + LINE * n, each, "start" if flush else "end", size, bold and size > 7)
                for n, (each, size) in enumerate(lines, 1)
            ]
            tallest = max(tallest, len(lines))
        y += LINE * tallest + 4
    scene.frame.append(Stroke([(MARGIN, y), (edges[-1], y)]))
    for note in _wrapped(" ".join(table.notes), int((width - 2 * MARGIN) / 3.7)):
        scene.frame.append(Text(MARGIN, (y := y + LINE), note, size=7.0))
    scene.height = y + MARGIN
    return scene


def _wrapped(text: str, letters: int) -> list[str]:
    return textwrap.wrap(text, letters) if len(text) > letters else [text] * bool(text)
