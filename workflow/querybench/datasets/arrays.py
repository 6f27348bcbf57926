"""Users' .npz files."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from querybench.core.images import Array, as_classes
from querybench.datasets import headings
from querybench.datasets.spec import NO_LABELS, Dataset, DataSpec, by_names, no_labels
from querybench.support.errors import QuerybenchError

IMAGES = ("x", "images", "image", "imgs", "data", "arr0")
LABELS = (*headings.LABELS, "arr1")


def read_npz(path: Path, part: str, spec: DataSpec) -> Dataset | None:
    """None if the file has no training split."""
    if not zipfile.is_zipfile(path):
        raise QuerybenchError("this is not an .npz file; save one with numpy.savez(x=..., y=...)")
    with np.load(path) as file:
        try:
            if not (keys := _keys(file.files, part, spec)):
                return None
            images, labels = file[keys[0]], file[keys[1]] if keys[1] else None
            classes = [str(c) for c in file["classes"].astype(str)] if "classes" in file else None
        except QuerybenchError:
            raise
        except (ValueError, zipfile.BadZipFile) as error:
            raise QuerybenchError(
                f"cannot read it as arrays of numbers and strings, and never unpickle: {error}"
            ) from error
    if images.ndim not in (3, 4) or not images.size or images.dtype.kind not in "uifb":
        raise QuerybenchError(f"x should hold N images, but is {images.dtype} of {images.shape}")
    read, notes = _channels_last(images, spec.layout).__getitem__, [f"the array {keys[0]}"]
    found = Dataset(no_labels(len(images)), read, classes, None, "none", notes=notes, arrays=True)
    if labels is None:
        return found
    if labels.dtype.kind in "US" and labels.size == len(images):
        numbers, names = by_names(labels.astype(str).ravel().tolist(), classes or ())
        return replace(
            found, labels=numbers, classes=names, basis="numbers" if classes else "assumed"
        )
    return replace(found, labels=as_classes(labels, len(images), str(keys[1])), basis="numbers")


def _keys(names: Sequence[str], part: str, spec: DataSpec) -> tuple[str, str | None] | None:
    """The arrays of images and labels: `x` and `y`, `x_test`, `test_images` and the like."""
    splits: dict[str, dict[str, str]] = {}
    for name in names:
        word = headings.split_word(name) or ""
        splits.setdefault(word, {})[name] = re.sub(word, "", name.lower())
    if part == "test" and (given := spec.columns.file):
        image = names[headings.named(names, given, len(names))]
        own = splits[headings.split_word(image) or ""]
    else:
        found = {word: headings.usual([*own.values()], IMAGES) for word, own in splits.items()}
        usable = {word: place for word, place in found.items() if place is not None}
        if not usable:
            raise QuerybenchError(
                f"expected arrays x and y, but found {', '.join(names)}; name yours, as in "
                f"`columns: {{file: {names[0]}, label: {names[-1]}}}`"
            )
        whole = "" in usable and part == "test" and not spec.split
        split = "" if whole else headings.choose_split(usable.keys() - {""}, part, spec.split)
        if split is None:
            return None
        image = [*(own := splits[split])][usable[split]]
    others = [name for name in own if name not in (image, "classes")]
    if part == "test" and (given := spec.columns.label):
        return image, names[headings.named(names, given, len(names))]
    if spec.labels == NO_LABELS or not others:
        return image, None
    if (place := headings.usual([own[name] for name in others], LABELS)) is None:
        raise headings.in_doubt("label", others)
    return image, others[place]


def _channels_last(images: Array, layout: str | None) -> Array:
    if images.ndim == 3:
        return images[..., None]
    first, last = images.shape[1] <= 4, images.shape[3] <= 4
    if layout is None and first == last:
        raise QuerybenchError(
            f"cannot tell which axis of {images.shape} holds the channels; "
            "give the data set `layout: nchw` or `layout: nhwc`"
        )
    return images.transpose(0, 2, 3, 1) if (layout == "nchw" if layout else first) else images
