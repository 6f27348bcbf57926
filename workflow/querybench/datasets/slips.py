"""Known ways in which class numbers go wrong. A free mapping would suit any model on few images."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from querybench.core.classes import WORDNET_ID, shown
from querybench.core.images import Array
from querybench.datasets.classes import numbered
from querybench.datasets.splits import Split
from querybench.support.errors import QuerybenchError

CAUSES = {
    "natural": "the model was trained with the classes in natural order, as timm sorts them",
    "sorted": "the model was trained with the classes in alphabetical order, as torchvision's",
    "listed": "the model was trained with the classes in the order in which they first appear",
    "imagenet": "the classes are some of ImageNet's, by WordNet id or name",
}
LAST_CLASS_IMAGES = 16
type Predict = Callable[[Sequence[int]], list[int]]


def check_numbering(
    split: Split, indices: Sequence[int], predict: Predict, outputs: int | None, background: bool
) -> None:
    """`outputs` is None if the model gives labels. `background` is whether it may have one."""
    guesses = np.array(predict(indices))
    right = guesses == split.dataset.labels[indices]
    # A model that has a background class hardly ever answers with it.
    slips = [*_slips(split, outputs, background and bool((guesses == 0).mean() < 0.02))]
    found = [(guesses == labels[indices], labels, cause) for labels, cause in slips]
    better, labels, cause = max(found, key=lambda each: each[0].sum(), default=(right, right, ""))
    if far_better(better, right):
        index = indices[int((better & ~right).argmax())]
        image = files[index] if (files := split.dataset.files) else f"image {index}"
        raise QuerybenchError(
            f"the model gets {right.mean():.1%} of {len(indices)} clean images right, and would "
            f"get {better.mean():.1%} if {cause}. For example, {image} is numbered "
            f"{split.dataset.labels[index]}, and the model answers {labels[index]}"
        )
    if split.dataset.basis == "assumed":
        _check_count(split, predict, outputs)


def far_better(better: Array, right: Array) -> bool:
    """Of the images that are right one way and the other."""
    return int((better & ~right).sum()) > max(1, 2 * int((right & ~better).sum()))


def _slips(split: Split, outputs: int | None, background: bool) -> Iterator[tuple[Array, str]]:
    """Each image's label under each slip, and the line of config that gives it."""
    spec, dataset, found = split.spec, split.dataset, split.found
    changes: list[tuple[dict[str, Any], str]] = []
    if not spec.classes and dataset.basis != "model":
        orders = ["sorted", "natural", "listed"][: 3 if found.basis == "assumed" else 2]
        wordnet = WORDNET_ID.fullmatch((found.classes or [""])[0])
        orders += ["imagenet"] * bool(found.classes and (outputs == 1000 or wordnet))
        changes += [
            ({"classes": order}, f"{CAUSES[order]}: give the data set `classes: {order}`")
            for order in orders
        ]
    if spec.classes and split.model_classes:
        changes.append(({"classes": None}, "its own class names were used: remove `classes`"))
    if spec.first_label is None and dataset.basis == "numbers":
        cure = "the labels count from 1: give the data set `first_label: 1`"
        changes.insert(0, ({"first_label": 1}, cure))
    for change, cause in changes:
        with suppress(QuerybenchError):
            yield numbered(found, spec.model_copy(update=change), split.model_classes).labels, cause
    # Where the order is only assumed, a missing first class looks the same.
    background &= dataset.basis != "assumed" or outputs == 1001
    if background and (outputs is None or outputs > dataset.labels.max() + 1):
        cause = "its first output is a background class: give the model `background: true`"
        yield dataset.labels + 1, cause


def _check_count(split: Split, predict: Predict, outputs: int | None) -> None:
    """A missing class shifts the last one's number, so that one shows whether any is missing."""
    labels, names = split.dataset.labels, shown(split.dataset.classes or ())
    if outputs == len(names):
        return
    last = split.order[labels[split.order] == labels[split.order].max()][:LAST_CLASS_IMAGES]
    guesses = np.array(predict(last.tolist()))
    fits = outputs is None or outputs > labels.max()
    wrong = guesses > labels[last] if outputs is None else guesses != labels[last]
    if fits and wrong.mean() <= 0.5:
        return
    if len(names) == 1 and all(name.count("/") > 1 for name in split.dataset.files or [""]):
        inner = f"{split.spec.paths[0]}/{names[0]}"
        raise QuerybenchError(f"the class folders seem to lie one level down: `path: {inner}`")
    one_more = outputs in (None, len(names) + 1) and bool((guesses == labels[last] + 1).any())
    counts = np.bincount(labels, minlength=len(names))
    rarest = f"the rarest is {names[counts.argmin()]!r}, with {counts.min()} images"
    wordnet = outputs == 1000 and WORDNET_ID.fullmatch((split.dataset.classes or [""])[0])
    cure = "`classes`: all of the model's, in its order"
    raise QuerybenchError(
        f"the data has {len(names)} classes ({', '.join(names[:6])}{'...' * (len(names) > 6)}), "
        f"but the model has {outputs or 'more'}, so their numbers are in doubt"
        + (f". Look for a typo or a stray folder; {rarest}" if not fits else "")
        + f". Give the data set {'`classes: imagenet`' if wordnet else cure}"
        + ", or `labels: none` if it has no labels" * (len(names) == 1)
        + ". If the first output is no class, give the model `background: true`" * one_more
    )
