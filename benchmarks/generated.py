"""A results folder of made-up rows, for timing and testing the report. No model is run."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from querybench.core.images import Geometry
from querybench.planning.plan import Plan
from querybench.store.images import ImageFile
from querybench.store.plan import PlannedCell
from querybench.store.records import Accuracy, AttackSpec, Hashes, RunAs, Sample, ShardResult

type Needed = Callable[[PlannedCell, int], Any]
CLASSES = {"cifar100": 100, "tiny_imagenet": 200, "imagenet": 1000}


def random_needs(cell: PlannedCell, seed: int) -> Any:
    rng = np.random.default_rng([seed, *cell.attack.encode(), *cell.target.encode()])
    return np.ceil(rng.lognormal(rng.uniform(2, 8), 1.5, cell.images))


def write_results(config: Mapping[str, Any], needed: Needed = random_needs) -> Plan:
    """Fill results/ here. `needed` gives each image's queries, or None for a missing job."""
    plan = Plan(config)
    plan.stored.write(Path("results/plan.json"))
    specs = {step.folder: step.spec for step in plan.steps.of(AttackSpec)}
    for cell in plan.references + plan.nets + plan.cells:
        experiment = plan.config.experiments[cell.experiment]
        classes = CLASSES.get(experiment.dataset, 10)
        _write_sample(Path(cell.sample), experiment.images, classes)
        for path in cell.surrogates.values():
            _measured(experiment.images).write(Path(path))
        for job in cell.jobs:
            if (needs := needed(cell, job.seed)) is not None:
                _write_job(
                    cell, folder := Path("results", job.folder), specs[folder], needs, classes
                )
    return plan


def _measured(images: int) -> Accuracy:
    return Accuracy(unfiltered=list(range(5 * images)), correct=4 * images, weights_sha256="0" * 64)


def _write_images(path: Path, count: int, seed: int) -> None:
    shown = np.random.default_rng(seed).random((min(count, 8), 3, 32, 32))
    ImageFile.create(path, count, (3, 32, 32)).write(0, shown)


def _write_sample(path: Path, images: int, classes: int) -> None:
    if path.exists():
        return
    Sample(
        **_measured(images).model_dump(),
        indices=[*range(images)],
        labels=[place % classes for place in range(images)],
        files=None,
        shape=(3, 32, 32),
        geometry=Geometry(),
        images_sha256="1" * 64,
        classes=classes,
        class_names=[f"class {n}" for n in range(classes)],
        present=[*range(classes)],
        random=False,
        labels_only=False,
        flat_share=None,
    ).write(path)
    _write_images(path.with_name("images.npy"), images, 0)


def _write_job(cell: PlannedCell, job: Path, spec: AttackSpec, needs: Any, classes: int) -> None:
    folder = job / "part-1-of-1"
    surrogates = ["0" * 64] * len(cell.surrogates)
    ShardResult(
        spec=spec,
        settings=cell.settings,
        hashes=Hashes(
            target="0" * 64, defence=None, surrogates=surrogates, images="1" * 64, starts=None
        ),
        random=False,
        target=RunAs(backend="plain", batch_size=1),
        surrogate=None,
        versions={"rows": "generated"},
        device="none",
        device_type="cpu",
        visible_devices=None,
        threads=1,
    ).write(folder / "result.json")
    _write_images(folder / "examples.npy", len(needs), 1)
    rows = (_row(cell, place, float(need), classes) for place, need in enumerate(needs))
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def _row(cell: PlannedCell, place: int, need: float, classes: int) -> dict[str, Any]:
    budget, epsilon, won = cell.budget, cell.goal.epsilon, need <= cell.budget
    first, other = int(need) if won else None, (place + 1) % classes
    row: dict[str, Any] = {"place": place, "image": place, "label": place % classes, "success": won}
    row |= {"target_class": other if cell.goal.targeted else None, "skipped_queries": 0}
    row |= {"queries": first or budget, "first_success": first, "paper_queries": first}
    row |= {"distance": epsilon if won else None, "adversarial_class": other if won else None}
    row |= {"surrogate_passes": len(cell.surrogates) * (first or budget), "confirmed": won}
    row |= {"success_8bit": won and place % 2 == 0, "seconds": 1.0, "model_seconds": 0.9}
    row |= {"lucky": False, "untested": False}
    if cell.traits.label_only:
        steps = np.unique(np.geomspace(1, budget, 60 * bool(np.isfinite(need))).round())
        row["curve"] = [[int(query), epsilon * (need / query) ** 0.5] for query in steps]
    return row
