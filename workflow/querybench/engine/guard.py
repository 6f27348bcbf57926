"""Runs a list of defences in front of a model, and reads what comes out of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from querybench.core.answers import SMALLEST_PROBABILITY, Answers, Kind
from querybench.core.defence import Client, Defence, Filter, Row, Sender
from querybench.core.images import Array, described
from querybench.support.errors import QuerybenchError
from querybench.support.usercode import blamed

# From images to the model's output. It is told whose they are, where that is known.
type Model = Callable[[Tensor, list[Row] | None], Tensor]


class Guard:
    """The first defence is the first to see a query. A refused one has NaN for its scores.

    `kind` is that of the defences' output, which may not be the model's. The first output sets it.
    """

    def __init__(self, defences: Sequence[Defence]) -> None:
        self.defences = defences
        self.filter = only if isinstance(only := defences[0], Filter) and not defences[1:] else None
        self.kind: Kind | None = None
        self._blanks: dict[int, Tensor] = {}

    def run(self, images: Tensor, model: Model, rows: list[Row], level: int = 0) -> Any:
        def rest(given: Any, senders: Sequence[Sender] | None = None) -> Tensor:
            given = _as_batch(given, images)
            own = _whose(len(given), rows if senders is None else [each.row for each in senders])
            if own is None and level + 1 == len(self.defences):
                return model(given, None)
            if own is None:
                raise QuerybenchError(
                    f"a defence that stands before another gave `model` {len(given)} images for "
                    f"{len(rows)} queries. Give it each one's client too: model(images, clients)"
                )
            return self._unrefused(given, model, own, level + 1)

        with blamed("the defence, a function of (images, model, clients), failed"):
            return self.defences[level](images, rest, [Sender(row, level) for row in rows])

    def _unrefused(self, images: Tensor, model: Model, rows: list[Row], level: int) -> Tensor:
        """A query that has been refused goes no further, and gets zeros."""

        def onward(some: Tensor, whose: list[Row]) -> Tensor:
            if level == len(self.defences):
                return model(some, whose)
            return torch.as_tensor(self.run(some, model, whose, level), device=images.device)

        kept = [place for place, row in enumerate(rows) if not row.refused]
        if level not in self._blanks:
            output = onward(images, rows)
            self._blanks[level] = torch.zeros_like(output[:1])
            return output
        if rows and len(kept) == len(rows):
            return onward(images, rows)
        output = self._blanks[level].repeat_interleave(len(rows), dim=0)
        if kept:
            output[kept] = onward(images[kept], [rows[place] for place in kept]).to(output)
        return output

    def scores(
        self, images: Tensor, model: Model, clients: Sequence[Client], answers: Answers
    ) -> Array:
        rows = [*map(Row, range(len(clients)), clients)]
        with torch.no_grad():
            output = _as_rows(self.run(images, model, rows), len(rows))
        answered = np.array([not row.refused for row in rows])
        scores = np.full((len(rows), answers.width), np.nan)
        if answered.any():
            scores[answered] = self._read(output[answered], answers)
        return scores

    def _read(self, output: Array, answers: Answers) -> Array:
        """Behind a model that gives scores, labels are scores too, of 1 and 0."""
        if output.dtype.kind == "f" and np.isnan(output).any():
            raise QuerybenchError("the defence returned NaN for a query that it did not refuse")
        if answers.label_only:
            return answers.scores(output)
        if output.shape[1] == 1 and (output == output.round()).all():
            known = output == np.arange(answers.width)
            return np.where(known.any(axis=1, keepdims=True), known, np.nan)
        if output.shape[1] != answers.width:
            raise QuerybenchError(
                f"the defence returned {output.shape[1]} scores for each image, but the model has "
                f"{answers.width}. Return them all in their places, or else one class number"
            )
        if not self.kind:
            self.kind = "probabilities" if 0 <= output.min() <= output.max() <= 1 else "logits"
        # Probabilities that a defence has changed need not sum to 1, or even stay positive.
        if self.kind == "probabilities":
            shifted = output - np.minimum(output.min(axis=1, keepdims=True), 0)
            return np.log(shifted.astype(np.float64).clip(SMALLEST_PROBABILITY, 1e30))
        return replace(answers, kind="logits").scores(output)


def _whose(count: int, rows: list[Row]) -> list[Row] | None:
    """A defence may pass on all rows, or just those that it has not refused."""
    unrefused = [row for row in rows if not row.refused]
    return next((some for some in (rows, unrefused) if len(some) == count), None)


def _as_batch(given: Any, like: Tensor) -> Tensor:
    if getattr(given, "ndim", 0) != 4:
        raise QuerybenchError(
            f"a defence gave `model` {described(given)}, not N x C x H x W images"
        )
    return torch.as_tensor(given).to(like)


def _as_rows(output: Any, count: int) -> Array:
    if not isinstance(output, Tensor | np.ndarray) or not output.ndim or len(output) != count:
        raise QuerybenchError(
            f"the defence returned {described(output)} for {count} images. It must return a tensor "
            "with a row for each, also for those that it refuses"
        )
    tensor = torch.as_tensor(output).detach().cpu().reshape(count, -1)
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
