"""Settles what kind of answer a model gives, and reads each answer as float64 logits."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from querybench.core.images import Array
from querybench.support.errors import QuerybenchError, unknown

type Kind = Literal["logits", "probabilities", "labels", "ranked classes", "one-hot rows"]
CLASS_NUMBERS, SMALLEST_PROBABILITY = ("labels", "ranked classes"), 1e-45
# Below e to this power, float32 holds too few digits of a probability to compare.
FAINTEST = -80.0
# Shares of the largest score: by which a second pass may differ, and another way of computing it.
REPEATED, RECOMPUTED = 2e-5, 1e-4


@dataclass
class Answers:
    """How to read a model's output. `classes` may grow if the output does not show it.

    `listed` scores came with their classes' names. `step` is the unit to which they are rounded.
    """

    kind: Kind
    classes: int
    listed: bool = False
    step: float = 0.0

    @property
    def label_only(self) -> bool:
        return self.kind not in ("logits", "probabilities")

    @property
    def width(self) -> int:
        """Scores in a row. Classes beyond those of the data, a refusal for one, share one more."""
        return self.classes + (self.label_only or self.listed)

    def scores(self, output: Array) -> Array:
        """A label becomes a row with a 1 for its class."""
        if output.dtype.kind == "f" and not np.isfinite(output).all():
            if np.isnan(output).any():
                raise QuerybenchError("the target returned NaN for a valid image")
            output = output.astype(np.float64).clip(-1e30, 1e30)
        if self.kind == "logits":
            return output.astype(np.float64)
        if self.kind == "probabilities":
            if output.min() < -1e-3:
                raise QuerybenchError(
                    "the target's first answers looked like probabilities, but a later one is "
                    "not; give the model `answer_kind: logits`"
                )
            return np.log(np.maximum(output.astype(np.float64), SMALLEST_PROBABILITY))
        rows = output.reshape(len(output), -1)
        labels = rows.argmax(axis=1) if self.kind == "one-hot rows" else rows[:, 0].round()
        labels = np.where((labels < 0) | (labels > self.classes), self.classes, labels)
        return (labels[:, None] == np.arange(self.width)).astype(np.float64)

    def alike(self, scores: Array, reference: Array, share: float = RECOMPUTED) -> bool:
        """Whether two sets of scores differ by no more than rounding."""
        if self.step and scores.shape == reference.shape:
            given = np.exp if self.kind == "probabilities" else np.asarray
            near = np.abs(given(scores) - given(reference)) <= 1.01 * self.step
            scores = np.where(near, reference, scores)
        if self.kind == "probabilities":
            scores, reference = np.maximum(scores, FAINTEST), np.maximum(reference, FAINTEST)
        return agree(scores, reference, share)


def declared_kind(network: object) -> Kind | None:
    """A model that says what it answers, in its `answer_kind`, is not guessed at."""
    kinds = get_args(Kind.__value__)
    if (kind := getattr(network, "answer_kind", None)) not in (None, *kinds):
        raise QuerybenchError(unknown("answer_kind", kind, kinds))
    return kind


def settle(output: Array, labels: Array | None, classes: int, kind: Kind | None = None) -> Answers:
    """From the output for varied images, the first of which have `labels`.

    `classes` is the number that the data shows. `kind` is given if it is known.
    """
    rows = output.reshape(len(output), -1)
    if np.isnan(rows).any():
        raise QuerybenchError("the target returned NaN for a valid image")
    whole = rows.dtype.kind in "iub" or bool((rows == rows.round()).all())
    misfit = not whole if kind in CLASS_NUMBERS else kind and whole and rows.shape[1] == 1
    if misfit or (kind == "probabilities" and not 0 <= rows.min() <= rows.max() < 1.001):
        raise QuerybenchError(f"answer_kind is {kind!r}, but the target returns {rows[0, :5]}")
    kind = kind or _kind(rows, labels, whole)
    return Answers(kind, classes if kind in CLASS_NUMBERS else rows.shape[1])


def _kind(rows: Array, labels: Array | None, whole: bool) -> Kind:
    if rows.shape[1] == 1:
        return "labels"
    ordered = np.sort(rows, axis=1).astype(np.float64)
    same_values = (ordered == ordered[0]).all() and (ordered[0, :-1] == ordered[0, 0]).all()
    one_hot = same_values and (rows != rows[0]).any()
    if one_hot and rows.shape[1] > 2:
        return "one-hot rows"
    if whole and ordered.min() >= 0 and np.diff(ordered).all() and _are_ranked(rows, labels):
        return "ranked classes"
    return "one-hot rows" if one_hot else "probabilities" if are_probabilities(rows) else "logits"


def _are_ranked(rows: Array, labels: Array | None) -> bool:
    """Distinct whole numbers are the top classes, or else scores. The labels tell which."""
    labels = np.empty(0) if labels is None else labels
    clean = rows[: len(labels)]
    as_ranks, as_scores = (clean[:, 0] == labels).sum(), (clean.argmax(axis=1) == labels).sum()
    if as_ranks == as_scores:
        raise QuerybenchError(
            f"the target returns whole numbers, such as {rows[0, :5].tolist()}, which may be "
            "scores or the top classes. If they are classes, return the first alone; if they are "
            "scores, add 0.5 to them"
        )
    return bool(as_ranks > as_scores)


def as_kind(kind: Kind | None) -> str:
    """For messages: how labels come, if not as they are."""
    return "" if kind in ("labels", None) else f" (as {kind})"


def are_probabilities(scores: Array) -> bool:
    return bool((scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-3))


def agree(scores: Array, reference: Array, share: float = REPEATED) -> bool:
    """Whether two outputs differ by no more than float32's rounding."""
    tolerance = share * np.abs(reference).max(initial=0, where=np.abs(reference) < 1e30)
    return scores.shape == reference.shape and np.allclose(scores, reference, 0, tolerance)
