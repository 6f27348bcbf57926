"""A few examples for each target and threat, and a picture of what the threat allows."""

import base64
import io
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from querybench.core.images import Array
from querybench.core.noise import Noise
from querybench.core.regions import SPARSE, region_around
from querybench.core.threat import Threat
from querybench.reporting.figures.sheet import as_picture
from querybench.reporting.numbers import number
from querybench.reporting.statistics.verdicts import Verdict
from querybench.store.images import ImageFile
from querybench.store.results import Cell, Results

UNBROKEN, LONGEST_SIDE = 3, 224


class Picture(NamedTuple):
    """`told` is for those who cannot see it."""

    address: str
    caption: str
    told: str


@dataclass(frozen=True)
class Example:
    title: str
    caption: str
    pictures: list[Picture]


def data_address(content: bytes, kind: str = "image/png") -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def as_address(image: Array) -> str:
    picture = as_picture(image)
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    file = io.BytesIO()
    picture.save(file, "PNG")
    return data_address(file.getvalue())


def examples(results: Results, verdict: Verdict) -> list[Example]:
    """By the fewest queries that any black-box attack needed, under any seed."""
    if not (cells := [cell for cell in verdict.black_box + verdict.beside if cell.done]):
        return []
    tries = pd.concat(
        pd.DataFrame(
            {"image": c.images, "needed": c.needed(), "cell": n, "row": range(len(c.images))}
        )
        for n, c in enumerate(cells)
    )
    best = tries.sort_values("needed", kind="stable").drop_duplicates("image")
    broken = best[np.isfinite(best["needed"]) & (best["needed"] > 0)]
    places = {len(broken) // 2: "Typical", len(broken) - 1: "Hardest", 0: "Easiest"}
    found = [
        _example(results, cells[int(row["cell"])], int(row["row"]), title)
        for place, title in (sorted(places.items()) if len(broken) else ())
        for row in [broken.iloc[place]]
    ]
    weak = {image for cell in verdict.white_box if cell.done for image in cell.images[cell.won]}
    held = best[np.isinf(best["needed"])].assign(weak=lambda rows: rows["image"].isin(weak))
    held = held.sort_values("weak", kind="stable")
    pictures = [
        _clean(results, cells[int(cell)], cells[int(cell)].rows.iloc[int(row)], named=True)
        for cell, row in held[["cell", "row"]][:UNBROKEN].to_numpy()
    ]
    caption = f"{len(held):,} of {len(best):,} images withstood every black-box attack on "
    caption += cells[0].target + ", under every seed" * (len(cells[0].seeds) > 1)
    if held["weak"].any():
        caption += f". The white-box reference broke {held['weak'].sum():,} of them"
    return found + [Example("Never broken", caption, pictures)] * bool(pictures)


def _name(cell: Cell, row: Any) -> str:
    return cell.sample.files[row["position"]] if cell.sample.files else f"image {row['image']}"


def _class(cell: Cell, row: Any, column: str, which: int) -> str:
    """With the target's confidence in it, if it gives scores."""
    known = row.get("confidences")
    sure = known[which] if isinstance(known, list) else None
    return cell.class_name(row[column]) + ("" if sure is None else f" ({sure:.0%} sure)")


def _clean(results: Results, cell: Cell, row: Any, named: bool = False) -> Picture:
    image = ImageFile.beside(results.path(cell.info.sample)).read(row["position"])
    name, label = _name(cell, row), _class(cell, row, "label", 0)
    caption = f"{label}; {PurePath(name).name}" if named else f"original: {label}"
    return Picture(as_address(image), caption, f"{name}: {label}")


def _example(results: Results, cell: Cell, number_of_row: int, title: str) -> Example:
    row = cell.rows.iloc[number_of_row]
    clean = ImageFile.beside(results.path(cell.info.sample)).read(row["position"])
    adversarial = ImageFile(cell.shards[row["part"]].folder / "examples.npy").read(row["place"])
    change, name = adversarial - clean, _name(cell, row)
    factor = number(0.5 / (float(np.abs(change).max()) or 1.0))
    first, taken_for = row["first_success"], _class(cell, row, "adversarial_class", 1)
    caption = f"{name}, broken by {cell.attack} on {cell.target} at query {first:,}; "
    caption += f"distance {number(row['distance'])}"
    if cell.traits.label_only and row["curve"][-1][0] != first:
        caption += f", reached at query {row['curve'][-1][0]:,}"
    enlarged = as_address(0.5 + factor.value * change)
    pictures = [
        _clean(results, cell, row),
        Picture(enlarged, f"the change, {factor} times as strong", f"the change to {name}"),
        Picture(as_address(adversarial), f"taken for: {taken_for}", f"{name} changed: {taken_for}"),
    ]
    return Example(title, caption, pictures)


def of_that_size(results: Results, cell: Cell) -> list[Picture]:
    """An image, and the same with a random change that is as large as the threat allows."""
    path = results.path(cell.info.sample).with_name("images.npy")
    if not (cell.sampled and path.exists()):
        return []
    image = ImageFile(path).read(0)
    changed = as_address(_randomly_changed(image, cell.goal))
    return [
        Picture(as_address(image), "original", "one of the images, unchanged"),
        Picture(changed, "with that change", "the same with a random change of that size"),
    ]


def _randomly_changed(image: Array, threat: Threat) -> Array:
    noise, size = Noise(0), int(threat.epsilon)
    signs = noise.signs(*image.shape)
    if threat.norm not in SPARSE:
        ball = region_around(image, threat.norm, threat.epsilon)
        return ball.project(image + threat.epsilon * ball.steepest(signs))
    rows, columns = np.indices(image.shape[1:])
    scattered = noise.rng.permutation(rows.size).reshape(rows.shape) < size
    return np.where(
        scattered if threat.norm == "l0" else np.maximum(rows, columns) < size, signs > 0, image
    )


def meaning(threat: Threat, budget: int) -> str:
    """The threat and the budget, in plain words."""
    size, levels = threat.epsilon, number(255 * threat.epsilon)
    change = {
        "linf": f"change each colour value by up to {levels} of its 255 levels",
        "l2": f"change the image by up to {size:g} in all, as the root of the summed squares of "
        "changes to values from 0 to 1",
        "l0": f"repaint any {size:g} pixels",
        "patch": f"repaint one square of {size:g} pixels a side",
    }[threat.norm]
    goal = "a class of their choice" if threat.targeted else "any wrong class"
    asking = f"may ask the model {budget:,} times an image"
    return f"The attacker may {change}, and {asking}, to get {goal}."
