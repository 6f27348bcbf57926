"""Puts the report together: one HTML file, and each table and figure as files."""

import json
import math
import re
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from querybench.reporting.aggregate import config_text, write_tables
from querybench.reporting.exports import Files, export_figure, export_table, templates
from querybench.reporting.figures import charts, gallery
from querybench.reporting.figures.plots import Plot, against_epsilon, looks, plots, round_budgets
from querybench.reporting.figures.scene import Scene
from querybench.reporting.statistics.verdicts import verdicts
from querybench.reporting.tables import about, claims, survival
from querybench.reporting.tables.defences import defence_tables
from querybench.reporting.tables.experiment import experiment_tables
from querybench.reporting.tables.paper import paper_tables
from querybench.reporting.tables.table import Table
from querybench.store.manifest import publishing
from querybench.store.results import Cell, Results, grouped
from querybench.versions import __version__

CAPTIONS = {
    "success": "Success within each budget",
    "histogram": "How many queries the images took",
    "distance": "Median distance against queries",
    "epsilon": "What is left at each epsilon",
}
KINDS = {
    "csv": "text/csv;charset=utf-8",
    "tex": "text/x-tex;charset=utf-8",
    "pdf": "application/pdf",
}


@dataclass
class Figure:
    name: str
    plot: Plot
    scene: Scene

    @property
    def caption(self) -> str:
        return f"{CAPTIONS[self.plot.kind]}. {self.plot.title}"

    @property
    def facts(self) -> str:
        """For the page's script, as JSON. A value that is not known is null."""

        def listed(values: Any) -> Any:
            if values is None or np.ndim(values) > 1:
                return values if values is None else [*map(listed, values)]
            return [float(f"{each:.6g}") if math.isfinite(each) else None for each in values]

        lines = [{"y": listed(n.y), "byBudget": listed(n.by_budget)} for n in self.plot.lines]
        x = [each if math.isfinite(each) else None for each in self.plot.lines[0].x.tolist()]
        own: dict[str, Any] = {
            "kind": self.plot.kind,
            "budgets": self.plot.budgets,
            "lines": lines,
            "x": x,
        }
        own["names"] = self.plot.x_names
        return json.dumps(own | self.scene.facts, separators=(",", ":"))


@dataclass
class Section:
    """One experiment under one threat. `tags` are what the page's controls narrow by."""

    name: str
    title: str
    note: str | None
    tags: dict[str, str]
    meaning: str
    size: list[gallery.Picture]
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    examples: list[gallery.Example] = field(default_factory=list)


class _Exports:
    """Gives each table and figure a name for its files and anchors: plain, short, and distinct even
    where case is ignored. Their files are made by other processes meanwhile."""

    def __init__(self, pool: ProcessPoolExecutor, folder: Path) -> None:
        self.pool, self.folder = pool, folder
        self.taken: set[str] = set()
        self.files: dict[str, Future[Files]] = {}

    def name(self, *words: str) -> str:
        plain = (re.sub(r"[^a-z0-9]+", "-", word.lower())[:80].strip("-") for word in words)
        name = stem = "-".join(filter(None, plain))
        while name in self.taken:
            name = f"{stem}-{len(self.taken)}" if name == stem else f"{name}x"
        self.taken.add(name)
        return name

    def tables(self, tables: list[Table], within: str = "") -> list[Table]:
        for table in tables:
            table.name = self.name(within, table.name)
            self.files[table.name] = self.pool.submit(export_table, table, self.folder)
        return tables

    def figure(self, plot: Plot, *words: str) -> Figure:
        figure = Figure(name := self.name(*words, plot.kind), plot, charts.laid_out(plot))
        given = plot, figure.scene, name, figure.caption, self.folder
        self.files[name] = self.pool.submit(export_figure, *given)
        return figure

    def addresses(self, name: str) -> dict[str, str]:
        files = self.files[name].result().items()
        return {ending: gallery.data_address(content, KINDS[ending]) for ending, content in files}


def write_everything(folder: Path, new_plan: Path | None = None, workers: int = 1) -> None:
    write_tables(results := Results(folder, new_plan))
    write_report(results, workers)
    gaps = "" if results.whole else ", with the gaps marked"
    print(f"Report{gaps}: {(folder / 'report.html').resolve()}")


def write_report(results: Results, workers: int = 1) -> None:
    """Write report.html, tables/ and figures/ in the results folder."""
    with publishing(results.folder, results.whole, last=True) as folder:
        for name in ("tables", "figures"):
            (folder / name).mkdir()
        with ProcessPoolExecutor(workers) as pool:
            page = _page(results, _Exports(pool, folder))
        (folder / "report.html").write_text(page, encoding="utf-8")


def _page(results: Results, exports: _Exports) -> str:
    general = {
        "survival": survival.survival_tables(results) + about.service_tables(results),
        "defences": defence_tables(results),
        "claims": claims.claim_tables(results),
        "attacks": about.attack_tables(results),
        "provenance": about.provenance_tables(results),
    }
    general = {name: exports.tables(tables) for name, tables in general.items()}
    groups, look = grouped(results.cells, lambda c: (c.experiment, c.threat)), looks(results.cells)
    config = config_text(results)
    return (
        templates()
        .get_template("report.html.j2")
        .render(
            **general,
            run=results.plan.run,
            unlabelled=all(cell.sampled and cell.sampled.own_labels for cell in results.cells),
            warnings=survival.warnings(results),
            sweeps=_sweeps(results, exports),
            sections=[_section(results, cells, look, exports) for cells in groups.values()],
            looks=look,
            budgets=sorted({b for cell in results.cells for b in round_budgets(cell.budget)}),
            addresses=exports.addresses,
            command=results.command,
            config=config,
            config_address=gallery.data_address(config.encode(), "text/yaml;charset=utf-8"),
            version=__version__,
        )
    )


def _sweeps(results: Results, exports: _Exports) -> list[Figure]:
    every = verdicts(results)
    inner = {id(each) for verdict in every for each in verdict.smaller}
    return [
        exports.figure(plot, first.experiment, first.target, first.goal.norm)
        for verdict in every
        for first in verdict.cells[:1]
        if id(verdict) not in inner and (plot := against_epsilon([*verdict.smaller, verdict]))
    ]


def _section(
    results: Results, cells: list[Cell], look: dict[str, Any], exports: _Exports
) -> Section:
    first = cells[0]
    mode = "targeted" if first.goal.targeted else "untargeted"
    tags = {"dataset": first.dataset, "norm": first.goal.norm, "mode": mode}
    title, note = (first.experiment, first.threat), results.plan.experiments[first.experiment].note
    threat = gallery.meaning(first.goal, first.budget), gallery.of_that_size(results, first)
    section = Section(exports.name(*title), ": ".join(title), note, tags, *threat)
    own = [each for each in verdicts(results) if each.cells[0] in cells]
    for verdict in own:
        figures, target = plots(verdict.cells, look), verdict.cells[0].target
        section.figures += [exports.figure(each, section.name, target) for each in figures]
        section.examples += gallery.examples(results, verdict)
    tables = experiment_tables(cells, [cell for verdict in own for cell in verdict.beside])
    tables[3:3] = paper_tables(results, cells)
    section.tables = exports.tables(tables, section.name)
    return section
