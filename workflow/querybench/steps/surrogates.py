"""Checks that a surrogate fits its target, and measures its clean accuracy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from querybench.core.images import Geometry
from querybench.datasets.splits import Split
from querybench.engine.models import open_models
from querybench.engine.target import Known
from querybench.models.classifier import Classifier
from querybench.planning.specs import CheckSpec
from querybench.steps.fingerprints import load_planned
from querybench.steps.fitness import ACCURACY_IMAGES, check_surrogate_order
from querybench.steps.predictions import Predictor
from querybench.steps.sampling import sampled_split
from querybench.store.records import Accuracy, Sample
from querybench.support.errors import QuerybenchError, at


def check_surrogate(spec: CheckSpec, output: Path) -> None:
    sample = Sample.read(spec.sample)
    model = load_planned(spec.model).align(sample.answer_names)
    split, indices = sampled_split(spec.dataset, sample), sample.unfiltered[:ACCURACY_IMAGES]
    target = sample.geometry, sample.shape, sample.classes, sample.labels_only
    with guiding(model, split, *target) as predictor:
        check_surrogate_order(model, predictor, indices)
        correct = len(predictor.correct(indices))
    Accuracy(unfiltered=indices, correct=correct, weights_sha256=model.weights).write(output)


@contextmanager
def guiding(
    model: Classifier,
    split: Split,
    geometry: Geometry,
    shape: tuple[int, ...],
    classes: int,
    labels_only: bool,
) -> Iterator[Predictor]:
    """Open a surrogate on the images of a target, which the last four arguments describe."""
    geometry = replace(geometry, size=(shape[1], shape[2]), channels=shape[0])
    probe = split.images(split.order[:2], geometry)
    with at(f"surrogate {model.spec.name!r}"):
        if model.geometry.size not in (None, geometry.size):
            raise QuerybenchError(
                f"it takes images of size {model.geometry.size}, but the target takes "
                f"{geometry.size}; give both the same `size`"
            )
        with open_models(model, [model], Known(probe, classes)) as models:
            own = models.target.classes
            # A target that gives only labels may have more classes than the data shows.
            if own < classes or (own > classes and not labels_only):
                raise QuerybenchError(f"it has {own} classes, but the target has {classes}")
            models.surrogate(None)
            yield Predictor(models.target, split, geometry, model.weights)
