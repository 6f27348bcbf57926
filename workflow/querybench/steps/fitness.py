"""Whether a model and a data set belong together, as the config has them."""

import math
from collections import Counter
from contextlib import suppress

import numpy as np
from torch import nn

from querybench.core.classes import imagenet, shown
from querybench.core.defence import Client
from querybench.datasets.slips import check_numbering, far_better
from querybench.datasets.splits import Split
from querybench.models.classifier import Classifier
from querybench.steps.predictions import Predictor
from querybench.support.errors import QuerybenchError, at

ACCURACY_IMAGES, NORMALISING_IMAGES = 300, 100
# Fewer images that turn right cannot be three standard errors.
TELLING = 9
# The usual ways to normalise, each with its mean and std.
NORMALISING = {
    "mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]": (
        [0.485, 0.456, 0.406], [0.229, 0.224, 0.225],
    ),
    "mean: 0.5, std: 0.5": ([0.5], [0.5]),
    "range: 255": ([0.0], [1 / 255]),
}  # fmt: skip


def class_names(split: Split, classes: int) -> list[str]:
    return shown(split.dataset.classes or ([*imagenet()] if classes == 1000 else []))


def check_fit(model: Classifier, predictor: Predictor, indices: list[int]) -> None:
    """With wrong labels or preprocessing, only the lucky few would be attacked."""
    target, split, spec = predictor.target, predictor.split, model.spec
    outputs = None if target.label_only else target.classes
    with at(f"model {spec.name!r} on data set {split.name!r}"):
        if outputs and model.classes and len(model.classes) != outputs:
            raise QuerybenchError(
                f"it names {len(model.classes)} classes, but has {outputs} outputs; give the "
                "model `classes`, with a name for each output"
            )
        if not split.labelled and split.class_count > target.classes:
            raise QuerybenchError("it answers with a class that it does not name; give `classes`")
        if not (split.labelled or spec.accuracy):
            _refuse_one_answer(predictor.predictions(indices))
        if not (split.labelled and indices):
            return
        if model.endpoint and model.endpoint.rows and not spec.accuracy:
            predictor.predictions(indices)
            model.endpoint.rows.check_names(split.dataset.labels[indices])
        background = spec.background is None and not model.classes
        check_numbering(split, indices, predictor.predictions, outputs, background)
        if (most := split.dataset.labels.max()) >= target.classes:
            raise QuerybenchError(
                f"the data has labels up to {most}, but the model has {target.classes} classes, "
                "numbered from 0"
            )
        if spec.accuracy:
            return
        keyed = spec.mean or spec.std or spec.range or spec.trained or spec.robustbench
        if not keyed and isinstance(model.network, nn.Module) and not target.guard:
            _check_normalising(predictor, indices[:NORMALISING_IMAGES])
            if model.endpoint:
                # It may have refused those values, which is no reason to stop.
                model.endpoint.rest()
        _refuse_chance(predictor, indices)


def _refuse_one_answer(guesses: list[int]) -> None:
    """A model that sees nothing in the images would keep every decision."""
    if len(guesses) >= 10 and (most := max(Counter(guesses).values())) >= 0.95 * len(guesses):
        raise QuerybenchError(
            f"it gives {most} of {len(guesses)} images the same class, and there are no labels to "
            "show that this is right. Check its `range`, `mean`, `std` and `size`. If the images "
            "really are so alike, declare its `accuracy`"
        )


def check_surrogate_order(model: Classifier, predictor: Predictor, indices: list[int]) -> None:
    """One with no names is taken to have the target's order, but may have the alphabetical one."""
    dataset = predictor.split.dataset
    if model.classes or not dataset.classes:
        return
    guesses, labels = np.array(predictor.predictions(indices)), dataset.labels[indices]
    alphabetical = np.argsort(np.argsort(dataset.classes))[labels]
    if far_better(guesses == alphabetical, guesses == labels):
        raise QuerybenchError(
            f"it gets {(guesses == labels).mean():.1%} right in the target's order of classes, and "
            f"{(guesses == alphabetical).mean():.1%} in alphabetical order. Give it its own order, "
            f"`classes: [{', '.join(sorted(dataset.classes))}]`"
        )


def _check_normalising(predictor: Predictor, indices: list[int]) -> None:
    """A model that lacks its normalisation often loses only some of its accuracy."""
    labels = predictor.split.dataset.labels[indices]
    right = np.array(predictor.predictions(indices)) == labels
    if (~right).sum() < TELLING:
        return
    images, found = predictor.split.images(indices, predictor.geometry), {}
    for keys, values in NORMALISING.items():
        mean, std = (np.array(each, np.float32).reshape(-1, 1, 1) for each in values)
        # Whatever the model makes of values that it does not expect, they are then not its own.
        with suppress(Exception):
            now = right.copy()
            for some in (~right, right):
                changed = (images[some] - mean) / std
                scores = predictor.target.answer(changed, [(Client(0), len(changed))])
                now[some] = scores.argmax(axis=1) == labels[some]
                if now[~right].sum() < TELLING or not right.any():
                    break
            found[keys] = now
    keys, better = max(found.items(), key=lambda item: item[1].sum(), default=("", right))
    gained, lost = (better & ~right).sum(), (right & ~better).sum()
    useful = better.mean() > 1.5 / predictor.target.classes
    if useful and gained - lost >= max(1, 3 * math.sqrt(gained + lost)):
        size = "" if predictor.geometry.size else " (it also has no `size`)"
        raise QuerybenchError(
            f"it gets {right.mean():.0%} of {len(indices)} clean images right, and "
            f"{better.mean():.0%} with `{keys}`, so its preprocessing is in doubt{size}. Give the "
            "model the one that it was trained with, or `range: 1` if it takes plain pixels"
        )


def _refuse_chance(predictor: Predictor, indices: list[int]) -> None:
    labels = Counter(predictor.split.dataset.labels[indices].tolist())
    guesses = Counter(predictor.predictions(indices))
    accuracy, chance = len(predictor.correct(indices)) / len(indices), 1 / predictor.target.classes
    if len(labels) > 1:
        chance = sum(labels[each] * guesses[each] for each in labels) / len(indices) ** 2
    if accuracy < chance + 0.1 * (1 - chance):
        raise QuerybenchError(
            f"it gets {accuracy:.1%} of {len(indices)} clean images right, and chance is "
            f"{chance:.1%}. Check the data set's labels and the order of its `classes`, and the "
            "model's weights, `mean`, `std` and `channels`. If it really is so weak, declare its "
            "`accuracy`."
        )
