"""The CSVs, and the main table as plain text."""

import shutil
import textwrap
from typing import Any

import pandas as pd
import yaml

from querybench.reporting.numbers import number, percent
from querybench.reporting.statistics.measures import measures
from querybench.reporting.statistics.verdicts import Verdict, verdicts
from querybench.reporting.tables.about import services
from querybench.reporting.tables.experiment import median_queries
from querybench.reporting.tables.table import shown, write_csv
from querybench.store.manifest import publishing
from querybench.store.results import Cell, Results
from querybench.support.secrets import concealed

JOB = ["experiment", "target", "attack", "norm", "epsilon", "targeted", "threat"]
INTERNAL = [
    "place",
    "crc32",
    "part",
    "position",
    "curve",
    "confidences",
    "seconds",
    "model_seconds",
]
COUNTS = ["iterations", "switches", "refused", "first_refused"]
PRINTED = {
    "success": ("success_rate", percent),
    "mean": ("mean_queries", number),
    "median": ("median_queries", number),
    "mean*": ("mean_queries_all", number),
    "median*": ("median_queries_all", number),
    "distance": ("median_distance", number),
}
KEY = "mean, median: queries to the first success, over successes. *: with failures at the budget."
DISTANCE_KEY = "\ndistance: the median that a label-only attack reached."


def write_tables(results: Results) -> None:
    """Write the CSVs, summary.txt, config.yaml and plan.json."""
    finished = [cell for cell in results.cells if cell.seeds]
    tables = {
        "verdict": pd.DataFrame([verdict.row() for verdict in verdicts(results)]),
        "summary": pd.DataFrame([_summary(cell) for cell in results.cells]),
        "images": _joined([_images(cell) for cell in finished]),
        "safety_net": _joined([_images(n).query("~untested") for n in results.nets if n.seeds]),
        "timings": _joined([_timings(cell) for cell in finished]),
    }
    with publishing(results.folder, results.whole, last=False) as folder:
        for name, table in tables.items():
            write_csv(table, folder / f"{name}.csv")
        (folder / "summary.txt").write_text(_plain_text(results), encoding="utf-8")
        (folder / "config.yaml").write_text(config_text(results), encoding="utf-8")
        shutil.copyfile(results.plan_file, folder / "plan.json")


def config_text(results: Results) -> str:
    """The config that repeats the run. A plan of format 1 may hold secrets."""
    config = concealed(results.plan.config)[0] | {"run": results.plan.run}
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _job(cell: Cell) -> dict[str, Any]:
    known = dict(cell.info) | dict(cell.goal)
    return {name: known[name] for name in JOB}


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=JOB)


def _status(cell: Cell) -> str:
    if cell.cut_short:
        return "unfinished"
    return "done" if cell.whole else "seeds missing" if cell.seeds else "missing"


def _summary(cell: Cell) -> dict[str, Any]:
    row = _job(cell) | {
        "dataset": cell.dataset,
        "sees": cell.sees,
        "surrogate": " ".join(cell.info.surrogates),
        "status": _status(cell),
        "images": cell.tested,
        "untested": cell.untested,
        "unfinished": len({image for _, image in cell.unfinished}),
        "seeds": len(cell.seeds),
        "budget": cell.budget,
    }
    for name, estimate in measures(cell).items() if cell.done else ():
        row[name] = estimate and estimate.value
        if name in ("success_rate", "mean_queries_all", "median_queries_all", "median_distance"):
            row |= {f"{name}_{end}": getattr(estimate, end) for end in ("low", "high")}
    if cell.done:
        row["median_beyond_budget"] = median_queries(cell).text.startswith(">")
    return row


def _images(cell: Cell) -> pd.DataFrame:
    rows = cell.all_rows.drop(columns=[*INTERNAL, "seed"], errors="ignore")
    observed = [name for name in rows if name in COUNTS or "_beats_" in str(name)]
    rows = rows.astype(dict.fromkeys(observed, "Int64"))
    files = cell.sample.files
    names = [files[position] for position in cell.all_rows["position"]] if files else None
    job = pd.DataFrame(_job(cell) | {"seed": cell.all_rows["seed"], "file": names})
    return pd.concat([job, rows], axis=1)


def _timings(cell: Cell) -> pd.DataFrame:
    rows = cell.all_rows.assign(queries_sent=lambda r: r["queries"] - r["skipped_queries"])
    sums = rows.groupby("seed")[["queries_sent", "seconds", "model_seconds"]].sum().reset_index()
    return pd.concat([pd.DataFrame(_job(cell), sums.index), sums], axis=1)


def _plain_text(results: Results) -> str:
    parts = []
    for verdict in verdicts(results):
        cells, first = verdict.cells, verdict.cells[0]
        table = pd.DataFrame(
            [_printed(cell) for cell in cells],
            [cell.attack + " (white box)" * (cell.sees == "white box") for cell in cells],
        )
        heading = f"{first.experiment}: {first.target}, {first.threat}, budget {first.budget:,}"
        parts.append(f"{heading}\n{table.fillna('').to_string(col_space=8)}\n{_headline(verdict)}")
    key = KEY + DISTANCE_KEY * any(cell.traits.label_only for cell in results.cells)
    parts += [
        f"Sent to {names}: {counts.sent:,} images in all, of which {counts.checks:,} were checks "
        f"and {counts.resent:,} were sent again."
        for names, _, counts in services(results)
    ]
    return "\n" + "\n\n".join([*parts, key]) + "\n"


def _headline(verdict: Verdict) -> str:
    figures = {
        "clean": verdict.clean_accuracy,
        "after the black-box attacks": verdict.left and verdict.left.accuracy.value,
        "after the white-box reference": verdict.reference and verdict.reference.accuracy.value,
    }
    known = [f"{percent(value)} {name}" for name, value in figures.items() if value is not None]
    what = "Decisions that hold (no labels)" if verdict.unlabelled else "Accuracy"
    line = f"{what}: {', '.join(known) or 'unknown'}."
    line += " Some results are missing." * (verdict.row()["status"] == "partial")
    if any(cell.cut_short for cell in verdict.cells + verdict.nets):
        line += "\nUnfinished images do not count as having withstood."
    if any(cell.random for cell in verdict.cells):
        line += "\nThe target answers at random, so only confirmed successes count."
    remarks = filter(None, [verdict.remark(), *verdict.doubts()])
    return "\n".join([line, *(textwrap.fill(remark, 100) for remark in remarks)])


def _printed(cell: Cell) -> dict[str, str]:
    if not cell.done:
        return {"images": "untested" if cell.whole else _status(cell)}
    found = measures(cell)
    texts = {k: shown(found[n], style).text for k, (n, style) in PRINTED.items() if n in found}
    texts["median*"] = median_queries(cell).text
    return {"images": f"{cell.tested}" + f" of {cell.info.images}" * cell.cut_short} | texts
