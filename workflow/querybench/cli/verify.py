"""`querybench verify`: looks at saved examples with the plain model, and none of the attack."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from querybench.cli.reopening import with_targets
from querybench.config.load import storable
from querybench.core.defence import Client
from querybench.core.regions import Ball, region_around
from querybench.engine.confirming import ROUNDING, majority
from querybench.engine.target import Target
from querybench.store.images import ImageFile
from querybench.store.results import Cell, Results
from querybench.support.errors import QuerybenchError

SHOWN = 5


def verify(folder: Path, config: dict[str, Any]) -> None:
    """Print a line for each result, and raise if any example is not what its row says."""
    storable(config)  # Only a config has the secrets that its models were built with.
    cells = (results := Results(folder.resolve())).jobs
    total = sum(_verify_cell(*each) for each in with_targets(results, cells))
    if missing := sum(not cell.whole for cell in cells):
        print(f"{missing} results are missing, and were not checked.")
    if total:
        raise QuerybenchError(f"{total} examples are not what their rows say")
    print("All examples hold.")


def _verify_cell(cell: Cell, images: ImageFile, target: Target) -> int:
    examples = cache(lambda part: ImageFile(cell.shards[part].folder / "examples.npy"))
    faults, wavering = [], 0
    for row, won in zip(cell.rows.to_dict("records"), cell.won, strict=True):
        ball = region_around(images.read(row["position"]), cell.goal.norm, cell.goal.epsilon)
        example = examples(row["part"]).read(row["place"])
        fault = _geometry_fault(row, ball, example, cell.budget)
        claimed = won if target.random else not np.isnan(row["distance"])
        if not fault and claimed and not _is_adversarial(row, example, target):
            wavering += target.random
            fault = None if target.random else "it is not adversarial"
        faults += [f"image {row['image']}: {fault}"] if fault else []
    # Any one majority of a random target can turn, but most must stand.
    if 2 * wavering > max(cell.won.sum(), 5):
        faults.append(f"{wavering} confirmed examples lost their majority")
    verdict = f"{len(faults)} FAULTS" if faults else "ok"
    verdict += f" ({wavering} lost a fresh vote of the random target)" if wavering else ""
    print(f"{cell.target}, {cell.threat}, {cell.attack}: {len(cell.rows):,} rows, {verdict}")
    for fault in faults[:SHOWN]:
        print(f"  {fault}")
    return len(faults)


def _geometry_fault(row: dict[Any, Any], ball: Ball, example: Any, budget: int) -> str | None:
    distance = ball.distance(example)
    if not (example.min() >= 0 and example.max() <= 1):
        return "its pixels are not in [0, 1]"
    if row["success"] and not ball.allows(distance):
        return f"it is outside the threat, at distance {distance:.6g}"
    if not np.isclose(distance, np.nan_to_num(row["distance"]), rtol=1e-6, atol=1e-9):
        return f"its distance is {distance:.6g}, not {np.nan_to_num(row['distance']):.6g}"
    if row["queries"] > budget:
        return f"it took {row['queries']} queries, which is over the budget"
    return None


def _is_adversarial(row: dict[Any, Any], example: Any, target: Target) -> bool:
    votes = target.votes
    scores = target.unpadded(np.stack([example] * votes), Client(row["image"], 3))
    # A score-based example may lie so near the boundary that another batch size rounds it back.
    near_top = scores >= scores.max(axis=1, keepdims=True) - ROUNDING * np.abs(scores).max()
    if row["target_class"] is None:
        return bool(majority(np.delete(near_top, row["label"], axis=1).any(axis=1)) == 1)
    return bool(majority(near_top[:, row["target_class"]]) == 1)
