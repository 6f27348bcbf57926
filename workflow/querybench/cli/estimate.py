"""`querybench estimate`: tries a few images of each job, and scales up."""

import math
import subprocess
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from querybench.attacks.registry import find_attack
from querybench.backends.devices import default_device, device_name, is_gpu
from querybench.config.schema import Model
from querybench.planning.plan import Plan
from querybench.planning.specs import TrainSpec
from querybench.steps.forecasting import forecast, most_sent
from querybench.store.layout import latest_fingerprints
from querybench.store.records import AttackSpec, Sample
from querybench.support.errors import QuerybenchError
from querybench.support.ledger import ledger_path, read_counts
from querybench.support.locations import RESULTS

QUICK_EPOCHS = 40
ROW_BYTES, CURVE_BYTES = 450, 8000
# Snakemake, the CSVs and the report take about as long as so many jobs take to start.
REPORT_STARTS = 4


def estimate(
    config: Mapping[str, Any], snakemake: list[str], images: int, seconds: float, train: bool
) -> None:
    """Download, sample and check as a run would, so that none of that work is lost; then try."""
    plan = Plan(config)
    if not train:
        _refuse_long_training(plan)
    if subprocess.run([*snakemake, "--quiet", "all", "--until", "preflight"]).returncode:
        raise QuerybenchError("could not prepare the models and images; see above")
    plan = Plan(config, latest_fingerprints(), plan)
    waiting = {Path(path).parts[2] for path in plan.results if not Path(path).exists()}
    lines, launch = [], _launch_seconds()
    left: dict[tuple[str, str], float] = {}
    to_services: dict[str, int] = Counter()
    print(f"{'expected':>9} {'at most':>9} {'disk':>10}  job")
    for step in plan.steps.of(AttackSpec):
        if (name := step.folder.name) not in waiting:
            continue
        times = 0.0, 0.0
        searches = not any(folder.name in waiting for folder in plan.sweeps.earlier(name))
        if (model := step.spec.target.model).url:
            shards = plan.steps.shards[step.folder]
            to_services[model.name] += most_sent(step.spec, shards, searches)
            print(f"{'-':>9} {'-':>9} {tqdm.format_sizeof(_disk(step.spec), 'B'):>10} ", name)
            continue
        if searches:
            found = forecast(step.spec, max(1, images), seconds)
            starts = launch * plan.steps.shards[step.folder]
            panel = step.spec.sample, step.spec.threat.title
            # A safety net gets the hardest images, if any.
            expected = left.get(panel, 1) * found.worst if step.spec.net else found.seconds
            if find_attack(step.spec.attack, step.spec.external).gradients != "target":
                left[panel] = min(left.get(panel, 1), found.left)
            times = starts + expected, starts + found.worst
        lines.append((*times, _disk(step.spec)))
        _show(*lines[-1], name)
    where = f"{len(lines)} jobs left, one at a time on {device_name(default_device())}"
    report = REPORT_STARTS * launch
    expected, worst, disk = map(sum, zip((report, report, 0), *lines, strict=True))
    _show(expected, worst, disk, f"{where}, and the report")
    shared = " Divide by the number of GPUs." * is_gpu(default_device())
    print(f"The most is if every image took the whole budget.{shared}")
    for name, images in to_services.items():
        print(_requests(name, plan.config.models[name], images))


def _requests(name: str, model: Model, most: int) -> str:
    """Each request holds at least one image."""
    sent = read_counts(ledger_path(RESULTS, model.url or "")).sent
    text = f"{name} is a service, so its jobs were not tried and are not in that total. "
    text += f"{sent:,} images have been sent to it. The rest of the run sends at most {most:,} "
    text += "more, in at most as many requests, besides any that fail and go again."
    if model.max_queries and most > (left := max(0, model.max_queries - sent)):
        text += f" `max_queries` stops it after {(most := left):,}, failed ones included."
    if model.rate:
        text += f" At its `rate`, so many requests take {tqdm.format_interval(most / model.rate)}."
    return textwrap.fill(text, 100)


def _launch_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import os, torch; os._exit(0)"], check=True)
    return time.perf_counter() - start


def _disk(spec: AttackSpec) -> int:
    row = ROW_BYTES + CURVE_BYTES * find_attack(spec.attack, spec.external).label_only
    return spec.images * (4 * math.prod(Sample.read(spec.sample).shape) + row)


def _refuse_long_training(plan: Plan) -> None:
    long = (step for step in plan.steps.of(TrainSpec) if step.spec.recipe.epochs > QUICK_EPOCHS)
    left = (step for step in long if not (step.folder / "weights.safetensors").exists())
    names = [f"{s.folder.name.rpartition('-')[0]} ({s.spec.recipe.epochs} epochs)" for s in left]
    if names:
        raise QuerybenchError(
            f"attacks cannot be tried until these are trained, which may take long: "
            f"{', '.join(names)}. Add --train to do that now."
        )


def _show(expected: float, worst: float, disk: float, name: str) -> None:
    times = (f"{tqdm.format_interval(each):>9}" for each in (expected, worst))
    print(*times, f"{tqdm.format_sizeof(disk, 'B'):>10} ", name, flush=True)
