"""Opens a data set, and gives its images in the one seeded order."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from querybench.core.fitting import fit
from querybench.core.images import Array, Geometry
from querybench.datasets.classes import numbered
from querybench.datasets.formats import read_part
from querybench.datasets.images import full_range, scaled
from querybench.datasets.spec import Dataset, DataSpec
from querybench.support.errors import QuerybenchError, at

RANGE_IMAGES = 32


@dataclass
class Split:
    """Part of a data set, as it was `found`, and as `dataset` with a model's class numbers.

    `order` holds the indices of its images. `ranges` has black and white for each type of value.
    """

    spec: DataSpec
    found: Dataset
    dataset: Dataset
    order: Array
    model_classes: Sequence[str] | None = None
    ranges: dict[np.dtype[Any], tuple[float, float]] = field(default_factory=dict)
    _first: tuple[int, tuple[int, ...]] | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def labelled(self) -> bool:
        return self.dataset.basis != "none"

    @property
    def prepared(self) -> bool:
        """Arrays are usually saved after resizing and cropping, and files before."""
        return self.dataset.arrays if self.spec.prepared is None else self.spec.prepared

    @property
    def class_count(self) -> int:
        return max(len(self.dataset.classes or ()), int(self.dataset.labels.max()) + 1)

    def with_answers(self, answers: Sequence[int]) -> "Split":
        """Of a data set with no labels, its first images, labelled with a model's answers."""
        labels, order = self.dataset.labels.copy(), self.order[: len(answers)]
        labels[order] = answers
        dataset = replace(self.dataset, labels=labels)
        return replace(self, dataset=dataset, order=order[labels[order] >= 0])

    def images(self, indices: Any, geometry: Geometry) -> Array:
        """A float32 N x C x H x W stack, at the model's size, or else the data set's."""
        geometry, prepared = replace(geometry, size=geometry.size or self.spec.size), self.prepared
        with at(f"data set {self.name!r}"):
            images = [fit(self._pixels(index), geometry, prepared) for index in indices]
            for index, image in zip(indices, images, strict=True):
                if not geometry.size:
                    self._check_size(index, image.shape[1:])
        return np.stack(images)

    def _pixels(self, index: int) -> Array:
        """One scale serves all images of a type, as each one's own would change its contrast."""
        image = self.dataset.read(index)
        if image.dtype == np.uint8 and not self.dataset.arrays:
            return image
        if (kind := image.dtype) not in self.ranges:
            self.ranges[kind] = self._range(image)
        low, high = self.ranges[kind]
        with at(self._named(index)):
            if not self.spec.range and (image.min() < low - 1e-5 or image.max() > high + 1e-5):
                raise QuerybenchError(
                    f"it runs from {image.min():g} to {image.max():g}, unlike the first images, "
                    f"whose white is {high:,}; give the data set `range: [BLACK, WHITE]`"
                )
            return scaled(image, low, high)

    def _range(self, image: Array) -> tuple[float, float]:
        if self.spec.range:
            return self.spec.range
        first = (self.dataset.read(index) for index in self.order[:RANGE_IMAGES])
        alike = (each for some in ([image], first) for each in some if each.dtype == image.dtype)
        return full_range(np.array([(each.min(), each.max()) for each in alike]))

    def _named(self, index: int) -> str:
        return files[index] if (files := self.dataset.files) else f"image {index}"

    def _check_size(self, index: int, size: tuple[int, ...]) -> None:
        first, first_size = self._first = self._first or (index, size)
        if size != first_size:
            raise QuerybenchError(
                f"the images differ in size ({self._named(first)} is {first_size}, "
                f"{self._named(index)} is {size}); give the model or the data set a `size` to "
                "resize them to"
            )


def open_split(spec: DataSpec, part: str, model_classes: Sequence[str] | None = None) -> Split:
    """The images to attack ("test"), or those to train on ("train"), which never overlap."""
    with at(f"data set {spec.name!r} ({spec.hub or ', '.join(spec.paths) or spec.format})"):
        found = read_part(spec, "test" if spec.holdout else part)
        if found is None and part == "train":
            raise QuerybenchError(
                "it has no training split; add `holdout: 0.5` to the data set, to keep half of "
                "its images for training and away from the attacks"
            )
        if found is None or not len(found.labels):
            raise QuerybenchError("found no test images")
        if found.basis == "none" and part == "train":
            raise QuerybenchError("it has no labels to train on")
        dataset = numbered(found, spec, model_classes)
    # Unlike the newer generators, RandomState promises the same order in every NumPy release.
    order = np.random.RandomState(spec.order_seed).permutation(len(dataset.labels))
    if spec.holdout:
        attacked = len(order) - round(spec.holdout * len(order))
        order = order[:attacked] if part == "test" else order[attacked:]
    return Split(spec, found, dataset, order, model_classes)
