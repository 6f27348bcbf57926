"""The CSVs, and the main table as plain text."""

from typing import Any

import pandas as pd
import yaml

from querybench.files import replacing
from querybench.reporting.measures import measures
from querybench.reporting.stored import Cell, Results, panels
from querybench.reporting.table import number, percent, shown, write_csv

JOB = ["experiment", "target", "attack", "norm", "epsilon", "targeted", "threat"]
INTERNAL = ["place", "crc32", "part", "position", "curve", "seconds", "model_seconds"]
COUNTS = ["iterations", "switches"]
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
    """Write summary.csv, images.csv, timings.csv, summary.txt and config.yaml."""
    folder = results.folder
    done = [cell for cell in results.cells if cell.done]
    write_csv(pd.DataFrame([_summary(cell) for cell in results.cells]), folder / "summary.csv")
    write_csv(_joined([_images(cell) for cell in done]), folder / "images.csv")
    write_csv(_joined([_timings(cell) for cell in done]), folder / "timings.csv")
    (folder / "summary.txt").write_text(_plain_text(results), encoding="utf-8")
    with replacing(folder / "config.yaml") as scratch:
        scratch.write_text(config_text(results), encoding="utf-8")


def config_text(results: Results) -> str:
    """The config that repeats the run."""
    config = results.plan["config"] | {"run": results.plan["run"]}
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _job(cell: Cell) -> dict[str, Any]:
    known = cell.info | cell.goal
    return {name: known[name] for name in JOB}


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=JOB)


def _summary(cell: Cell) -> dict[str, Any]:
    row = _job(cell) | {
        "dataset": cell.dataset,
        "sees": cell.sees,
        "surrogate": " ".join(cell.info["surrogates"]),
        "status": "done" if cell.whole else "seeds missing" if cell.done else "missing",
        "images": cell.info["images"],
        "seeds": len(cell.seeds),
        "budget": cell.budget,
    }
    for name, estimate in measures(cell).items() if cell.done else ():
        row[name] = estimate and estimate.value
        if name in ("success_rate", "mean_queries_all", "median_queries_all", "median_distance"):
            row |= {f"{name}_{end}": getattr(estimate, end) for end in ("low", "high")}
    return row


def _images(cell: Cell) -> pd.DataFrame:
    rows = cell.rows.drop(columns=[*INTERNAL, "seed"], errors="ignore")
    observed = [name for name in rows if name in COUNTS or "_beats_" in str(name)]
    rows = rows.astype(dict.fromkeys(observed, "Int64"))
    files = cell.sample["files"]
    names = [files[position] for position in cell.rows["position"]] if files else None
    job = pd.DataFrame(_job(cell) | {"seed": cell.rows["seed"], "file": names})
    return pd.concat([job, rows], axis=1)


def _timings(cell: Cell) -> pd.DataFrame:
    rows = cell.rows.assign(queries_sent=cell.rows["queries"] - cell.rows["skipped_queries"])
    sums = rows.groupby("seed")[["queries_sent", "seconds", "model_seconds"]].sum().reset_index()
    return pd.concat([pd.DataFrame(_job(cell), sums.index), sums], axis=1)


def _plain_text(results: Results) -> str:
    parts = []
    for cells in panels(results.cells):
        first = cells[0]
        table = pd.DataFrame(
            [_printed(cell) for cell in cells],
            [cell.attack + " (white box)" * (cell.sees == "white box") for cell in cells],
        )
        heading = f"{first.experiment}: {first.target}, {first.threat}, budget {first.budget:,}"
        parts.append(f"{heading}\n{table.fillna('').to_string(col_space=8)}")
    key = KEY + DISTANCE_KEY * any(cell.traits["label_only"] for cell in results.cells)
    return "\n" + "\n\n".join([*parts, key]) + "\n"


def _printed(cell: Cell) -> dict[str, str]:
    if not cell.done:
        return {"images": "missing"}
    found = measures(cell)
    texts = {
        heading: shown(found[name], style).text
        for heading, (name, style) in PRINTED.items()
        if name in found
    }
    return {"images": str(cell.info["images"])} | texts
