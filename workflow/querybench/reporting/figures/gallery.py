"""A few examples for each target and threat."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from querybench.core.images import Array
from querybench.reporting.figures.sheet import as_picture
from querybench.reporting.numbers import number
from querybench.store.images import ImageFile
from querybench.store.results import Cell, Results, grouped

EXAMPLES = 3
LONGEST_SIDE = 224


@dataclass(frozen=True)
class Example:
    """`pictures` pairs a data address with its caption."""

    caption: str
    pictures: list[tuple[str, str]]


def data_address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def examples(results: Results, cells: Sequence[Cell]) -> list[Example]:
    """The first successes, on different images, of the cheapest attacks of each kind in turn."""
    able = [cell for cell in cells if cell.done and cell.sees != "white box" and cell.won.any()]
    kinds = grouped(sorted(able, key=lambda cell: cell.cost().mean()), lambda cell: cell.sees)
    order = sorted(able, key=lambda cell: kinds[cell.sees].index(cell))
    found: dict[int, Example] = {}
    for cell in islice(cycle(order), EXAMPLES):
        fresh = (
            cell.won & ~np.isin(cell.images, list(found)) & (cell.rows["queries"] > 0).to_numpy()
        )
        if fresh.any():
            found[int(cell.images[fresh.argmax()])] = _example(results, cell, int(fresh.argmax()))
    return list(found.values())


def _example(results: Results, cell: Cell, number_of_row: int) -> Example:
    row = cell.rows.iloc[number_of_row]
    clean = ImageFile.beside(results.path(cell.info.sample)).read(row["position"])
    adversarial = ImageFile(cell.shards[row["part"]].folder / "examples.npy").read(row["place"])
    change = adversarial - clean
    factor = 0.5 / (float(np.abs(change).max()) or 1.0)
    files = cell.sample.files
    name = files[row["position"]] if files else f"image {row['image']}"
    queries = row["queries" if cell.traits.label_only else "first_success"]
    return Example(
        f"{cell.attack} on {cell.target}, {name}: distance {number(row['distance'])} "
        f"after {queries:,} {'query' if queries == 1 else 'queries'}",
        [
            (as_address(clean), f"clean: {cell.class_name(row['label'])}"),
            (as_address(0.5 + factor * change), f"change \N{MULTIPLICATION SIGN} {number(factor)}"),
            (as_address(adversarial), f"taken for: {cell.class_name(row['adversarial_class'])}"),
        ],
    )


def as_address(image: Array) -> str:
    picture = as_picture(image)
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    file = io.BytesIO()
    picture.save(file, "PNG")
    return data_address(file.getvalue())
