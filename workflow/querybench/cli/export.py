"""`querybench export`: the examples as PNG files, each read back and shown to the plain model."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from querybench.cli.reopening import with_targets
from querybench.config.load import storable
from querybench.core.defence import Client
from querybench.core.images import Array
from querybench.core.regions import region_around
from querybench.engine.confirming import majority, unfooled
from querybench.engine.rounding import roundings
from querybench.engine.target import Target
from querybench.reporting.tables.table import write_csv
from querybench.store.images import ImageFile
from querybench.store.manifest import Manifest
from querybench.store.results import Cell, Results
from querybench.support.errors import QuerybenchError
from querybench.support.files import files_under

COLUMNS = [
    "file", "original", "label", "adversarial_class", "label_name", "adversarial_name", "distance",
    "experiment", "target", "threat", "attack", "stage", "seed", "image", "source",
]  # fmt: skip


def export(folder: Path, config: dict[str, Any]) -> None:
    """Replaces what an earlier export wrote, and nothing else."""
    storable(config)  # Only a config has the secrets that its models were built with.
    results, successes = Results(folder.resolve()), 0
    rows: list[dict[str, Any]] = []
    jobs = with_targets(results, results.nets + results.cells)
    with tempfile.TemporaryDirectory() as scratch, closing(jobs):
        for cell, images, target in jobs:
            successes += cell.won.sum()
            rows += _exported(cell, images, target, Path(scratch))
        write_csv(pd.DataFrame(rows, columns=COLUMNS), Path(scratch, "examples.csv"))
        manifest, names = Manifest(results.folder / "examples"), files_under(Path(scratch))
        manifest.put(Path(scratch), names)
        manifest.remove(("",), but=names)
        manifest.save()
    print(f"Wrote {len(rows):,} examples, each confirmed from its file.")
    if lost := successes - len(rows):
        print(f"Left out {lost:,} that do not fool the model as 8-bit images.")
    print(f"List: {manifest.folder / 'examples.csv'}")


def _exported(
    cell: Cell, images: ImageFile, target: Target, folder: Path
) -> Iterator[dict[str, Any]]:
    about = cell.info.model_dump(include={"experiment", "target", "threat", "attack"})
    for row in cell.rows[cell.won].to_dict("records"):
        shard, clean = cell.shards[row["part"]].folder, images.read(row["position"])
        region = region_around(clean, cell.goal.norm, cell.goal.epsilon)
        file = f"{shard.parent.name}/{row['image']}.png"
        original = f"originals/{images.path.parent.name}/{row['image']}.png"
        example = ImageFile(shard / "examples.npy").read(row["place"])
        for rounded in roundings(region, example, target.random):
            saved = _saved(rounded, folder / file)
            taken_for = _fooled_into(target, saved, row)
            if taken_for is not None and region.allows(distance := region.distance(saved)):
                _saved(clean, folder / original)
                names = [*map(cell.class_name, (row["label"], taken_for))]
                found = [file, original, row["label"], taken_for, *names, distance]
                source = cell.sample.files and cell.sample.files[row["position"]]
                yield row | about | dict(zip(COLUMNS, found, strict=False)) | {"source": source}  # type: ignore[misc]
                break
            (folder / file).unlink()


def _saved(image: Array, path: Path) -> Array:
    """Write it, and return what the file holds."""
    if len(image) > 4:
        raise QuerybenchError(
            f"a PNG file holds up to 4 channels, and the images have {len(image)}"
        )
    pixels = np.rint(255 * image).astype(np.uint8).transpose(1, 2, 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels[..., 0] if len(image) == 1 else pixels).save(path)
    with Image.open(path) as file:
        return (
            np.atleast_3d(np.asarray(file)).transpose(2, 0, 1).astype(np.float32, order="C") / 255
        )


def _fooled_into(target: Target, image: Array, row: dict[Any, Any]) -> int | None:
    """The class that it is taken for, if that meets the goal; at random, by most answers."""
    scores = target.unpadded(np.stack([image] * target.votes), Client(row["image"], 3))
    votes, aim = unfooled(scores, row["label"]).argmax(axis=1), row["target_class"]
    fooled = votes != row["label"] if aim is None else votes == aim
    return int(np.bincount(votes[fooled]).argmax()) if majority(fooled) == 1 else None
