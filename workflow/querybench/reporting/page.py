"""Puts the report together: one HTML file, and each table and figure as files."""

import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from querybench.reporting.aggregate import config_text, write_tables
from querybench.reporting.figures import gallery
from querybench.reporting.figures.drawing import draw
from querybench.reporting.figures.plots import Plot, looks, plots
from querybench.reporting.tables import about, claims, latex, survival
from querybench.reporting.tables.defences import defence_tables
from querybench.reporting.tables.experiment import experiment_tables
from querybench.reporting.tables.paper import paper_tables
from querybench.reporting.tables.table import Table, write_csv
from querybench.store.manifest import publishing
from querybench.store.results import Cell, Results, grouped
from querybench.support.locations import WORKFLOW
from querybench.versions import __version__

CAPTIONS = {
    "success": "Success within each budget, with 95% bands",
    "histogram": "First successes in each tenth of the budget",
    "distance": "Median distance against queries, with 95% bands",
}


@dataclass
class Section:
    """One experiment under one threat. `tags` are what the page's controls narrow by."""

    name: str
    title: str
    note: str | None
    tags: dict[str, str]
    tables: list[Table] = field(default_factory=list)
    plots: dict[str, Plot] = field(default_factory=dict)
    examples: list[gallery.Example] = field(default_factory=list)


class _Names:
    """File names and anchors: plain, short, and distinct even where case is ignored."""

    def __init__(self) -> None:
        self.taken: set[str] = set()

    def new(self, *words: str) -> str:
        plain = (re.sub(r"[^a-z0-9]+", "-", word.lower())[:80].strip("-") for word in words)
        name = stem = "-".join(filter(None, plain))
        while name in self.taken:
            name = f"{stem}-{len(self.taken)}" if name == stem else f"{name}x"
        self.taken.add(name)
        return name


def write_everything(folder: Path, new_plan: Path | None = None, workers: int = 1) -> None:
    write_tables(results := Results(folder, new_plan))
    write_report(results, workers)
    gaps = "" if results.whole else ", with the gaps marked"
    print(f"Report{gaps}: {(folder / 'report.html').resolve()}")


def write_report(results: Results, workers: int = 1) -> None:
    """Write report.html, tables/ and figures/ in the results folder."""
    with publishing(results.folder, results.whole, last=True) as folder:
        _write_files(results, folder, workers)


def _write_files(results: Results, folder: Path, workers: int) -> None:
    for name in ("tables", "figures"):
        (folder / name).mkdir()
    groups = list(grouped(results.cells, lambda cell: (cell.experiment, cell.threat)).values())
    names, look = _Names(), looks(results.cells)
    sections = [_section(results, cells, look, names) for cells in groups]
    with ProcessPoolExecutor(workers) as pool:
        drawing = {
            name: pool.submit(draw, plot, folder / "figures" / name)
            for section in sections
            for name, plot in section.plots.items()
        }
        for section, cells in zip(sections, groups, strict=True):
            section.tables = experiment_tables(cells)
            section.tables[3:3] = paper_tables(results, cells)
            for table in section.tables:
                table.name = names.new(section.name, table.name)
        general = {
            "survival": survival.survival_tables(results) + about.service_tables(results),
            "defences": defence_tables(results),
            "claims": claims.claim_tables(results),
            "attacks": about.attack_tables(results),
            "provenance": about.provenance_tables(results),
        }
        templates = _templates()
        for tables in (*general.values(), *(section.tables for section in sections)):
            for table in tables:
                write_csv(table.frame(), stem := folder / "tables" / f"{table.name}.csv")
                source = templates.get_template("table.tex.j2").render(table=table)
                stem.with_suffix(".tex").write_text(source, encoding="utf-8")
        pictures = {name: gallery.data_address(job.result()) for name, job in drawing.items()}
    page = templates.get_template("report.html.j2").render(
        **general,
        run=results.plan.run,
        unlabelled=all(cell.sampled and cell.sampled.own_labels for cell in results.cells),
        warnings=survival.warnings(results),
        sections=sections,
        pictures=pictures,
        captions=CAPTIONS,
        config=config_text(results),
        version=__version__,
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def _section(results: Results, cells: list[Cell], look: dict[str, Any], names: _Names) -> Section:
    first = cells[0]
    mode = "targeted" if first.goal.targeted else "untargeted"
    tags = {"dataset": first.dataset, "norm": first.goal.norm, "mode": mode}
    title, note = (first.experiment, first.threat), results.plan.experiments[first.experiment].note
    section = Section(names.new(*title), ": ".join(title), note, tags)
    for target, panel in grouped(cells, lambda cell: cell.target).items():
        section.plots |= {names.new(section.name, target, p.kind): p for p in plots(panel, look)}
        section.examples += gallery.examples(results, panel)
    return section


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(WORKFLOW / "report"),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["tex"] = latex.escape
    return templates
