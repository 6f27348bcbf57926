"""Tells which kind of data set a path holds, and gives it to that kind's reader."""

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path

from querybench.datasets import lists, tables
from querybench.datasets.arrays import read_npz
from querybench.datasets.folders import folder_contents, read_folder
from querybench.datasets.images import is_image
from querybench.datasets.spec import NO_LABELS, Dataset, DataSpec, FileKeys, no_labels
from querybench.datasets.standard import READERS
from querybench.support.errors import QuerybenchError
from querybench.support.files import files_under

MARKS = {
    "tiny_imagenet": ("wnids.txt", "tiny-imagenet-200.zip"),
    "mnist": ("t10k-images*",),
    "cifar": ("test_batch.bin", "test.bin", "test_batch", "meta", "cifar-10*.tar.gz"),
    "imagenet": ("ILSVRC2012_img_val.tar", "ILSVRC2012_val_00000001.JPEG"),
}
# Where torchvision unpacks its downloads, under the root that it is given.
UNPACKED = ("cifar-10-batches-py", "cifar-100-python", "MNIST/raw", "FashionMNIST/raw", "raw")


def read_part(spec: DataSpec, part: str) -> Dataset | None:
    """The "test" or the "train" images, with the labels that the files give them."""
    paths = [Path(path) for path in spec.paths]
    if spec.hub:
        # A download links to one file of the split, which lies beside the others.
        paths = [paths[0].readlink().parent]
    kind, paths[:1] = _kind(paths[0], spec) if paths else (spec.format, [])
    if kind == "folder":
        return read_folder(paths[0], part, spec)
    if kind == "npz":
        return read_npz(paths[0], part, spec)
    if kind == "tables":
        return tables.read_tables(_table_files(paths[0], part, spec), spec)
    if spec.split not in (None, "test"):
        raise QuerybenchError(f"only its test images can be attacked, not {spec.split!r}")
    found = READERS[str(kind)](paths, part)
    if found and spec.labels == NO_LABELS:
        return replace(found, labels=no_labels(len(found.labels)), basis="none")
    return found


def files_in_use(path: Path, part: str, keys: FileKeys) -> tuple[Path, list[str]]:
    """The files whose content makes a data set what it is, and the folder that they start from."""
    kind, (path,) = _kind(path, keys)
    if kind == "folder":
        if not (found := folder_contents(path, part, keys)):
            return path, []
        own = found.listing and not keys.labels_file
        listing = [os.path.relpath(str(found.listing), found.folder)] if own else []
        return found.folder, [*found.by_file, *listing, *(f"{name}/" for name in found.classes)]
    if kind == "tables":
        return path, [os.path.relpath(file, path) for file in _table_files(path, part, keys)]
    names = files_under(path)
    # ImageNet's training images are never read, and would take an hour to hash.
    validation = [name for name in names if "ILSVRC2012_" in name] if kind == "imagenet" else []
    return path, validation if any("ILSVRC2012_val_" in name for name in validation) else names


def is_one_file(path: Path) -> bool:
    return not path.is_dir() and not (path.is_file() and path.suffix.lower() in lists.ENDINGS)


def _kind(path: Path, keys: FileKeys) -> tuple[str | None, list[Path]]:
    def published(place: Path) -> str | None:
        def fits(mark: str) -> bool:
            return any(map(Path.is_file, place.glob(mark))) if place.is_dir() else place.match(mark)

        return next((kind for kind, marks in MARKS.items() if any(map(fits, marks))), None)

    inside = [path / name for name in UNPACKED if (path / name).is_dir() and published(path / name)]
    if len(inside) > 1:
        raise QuerybenchError(f"it holds several data sets; give one, as in `path: {inside[0]}`")
    path = inside[0] if inside else path
    if kind := keys.format or published(path):
        return kind, [path]
    if is_one_file(path):
        return "tables" if path.suffix in tables.ENDINGS else "npz", [path]
    return "tables" if _holds_tables(path) and not keys.labels_file else "folder", [path]


def _holds_tables(folder: Path) -> bool:
    """Told from the first folders, as there may be many. A README may have a few pictures."""
    files = [name for _, _, some in islice(os.walk(folder), 50) for name in some]
    return any(name.endswith(tables.ENDINGS) for name in files) and sum(map(is_image, files)) < 10


def _table_files(path: Path, part: str, keys: FileKeys) -> list[Path]:
    if path.is_file():
        return [path] * (part == "test")
    # The folder's own name may be that of its split.
    names = [f"{path.name}/{name}" for name in files_under(path)]
    return [path.parent / name for name in tables.split_files(names, part, keys.split)]
