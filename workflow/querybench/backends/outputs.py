"""Gets one row for each image out of a model, however it is called and whatever it returns."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from querybench.backends.runtime import Network
from querybench.core.answers import CLASS_NUMBERS, Kind, are_probabilities
from querybench.core.images import Array
from querybench.support.errors import QuerybenchError, unknown

# A part with one of these names is the answer. `max` and `topk` give `indices`.
NAMES = ("logits", "scores", "probabilities", "probs", "indices")
# The logit of a class that a model lacks, below its least.
ABSENT = 30.0
BY_NAME = "the model answers with class names; return scores in a fixed order, or class numbers"
type Calling = Literal["batch", "batch of one", "image"]


class _MisfitError(QuerybenchError):
    """The output is not a row for each image."""


class Reader(nn.Module):
    """The network as a function from a batch to a matrix. `settle` finds out how.

    It may say which `answer_part` to take, that its first output is `answer_background`, and
    which `answer_columns` are the target's classes.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.training = network, False
        self.calling: Calling = "batch"
        self.part: str | None = None
        self.single: Kind | None = None
        self.background = bool(getattr(network, "answer_background", False))
        self.columns: list[int] | None = getattr(network, "answer_columns", None)
        self.probabilities = self.settled = False
        self._shown: list[int] = []

    def forward(self, images: Tensor) -> Tensor:
        rows = self._rows(images, self.part)
        if self.single:
            first = 1 - rows if self.single == "probabilities" else torch.zeros_like(rows)
            rows = torch.cat([first, rows], dim=1)
        if not (self.background or self.columns):
            return rows
        if not rows.is_floating_point() or rows.shape[1] == 1:
            return self._renumbered(rows)
        if self.background:
            rows = rows[:, 1:]
        if self.columns:
            least = rows.detach().amin(dim=1, keepdim=True)
            absent = 0 * least if self.probabilities else least - ABSENT
            rows = torch.cat([rows, absent], dim=1)[:, self.columns]
        if self.probabilities:
            rows = rows / rows.sum(dim=1, keepdim=True).clamp_min(1e-37)
        return rows

    def _renumbered(self, labels: Tensor) -> Tensor:
        labels = labels.long() - int(self.background)
        if not self.columns:
            return labels
        found = labels[..., None] == labels.new_tensor(self.columns)
        return torch.where(found.any(dim=-1), found.int().argmax(dim=-1), -1)

    def _rows(self, images: Tensor, part: str | None) -> Tensor:
        if self.calling == "batch":
            return _as_rows(_part(self._call(images), part), images.shape[0])
        given = images.split(1) if self.calling == "batch of one" else images.unbind()
        return torch.cat([_as_rows(_part(self._call(each), part), 1) for each in given])

    def settle(
        self, images: Tensor, most: int, classes: int, labels: Array | None, kind: Kind | None
    ) -> int:
        """From varied images, at `most` so many at once. Returns how many the network was shown.

        The first of them have `labels`, of which there are `classes`.
        """
        if self.settled:
            return 0
        failures = []
        for calling in get_args(Calling.__value__):
            self.calling = calling
            try:
                with torch.no_grad():
                    self._settle(images, most, classes, labels, kind)
            except Exception as error:
                if type(error) is QuerybenchError:
                    raise
                failures.append(error)
            else:
                self.settled = True
                return sum(self._shown)
        raise failures[0]

    def _call(self, given: Tensor) -> Any:
        if self.settled:
            return self.network(given)
        self._shown.append(1 if self.calling == "image" else len(given))
        return self.network(given.clone())

    def _settle(
        self, images: Tensor, most: int, classes: int, labels: Array | None, kind: Kind | None
    ) -> None:
        def over(count: int, part: str | None) -> Array:
            batches = images[:count].split(most)
            return torch.cat([self._rows(batch, part) for batch in batches]).cpu().numpy()

        few = images[: min(2, most) if self.calling == "batch" else 1]
        output = self._call(few[0] if self.calling == "image" else few)
        parts, self.part = _parts(output, len(few)), None
        if parts is not None:
            usable = _usable(parts, len(few))
            given = getattr(self.network, "answer_part", None)
            self.part = _named(parts, usable, given or _ranked(parts, usable, len(few)))
            if self.part is None:
                count = len(images) if labels is None else max(len(labels), 2)
                self.part = _likeliest(
                    {name: over(count, name) for name in usable}, classes, labels
                )
        rows = _as_rows(_part(output, self.part), len(few))
        # A function for one image may take a batch in silence, and answer for the first alone.
        if len(few) > 1 and over(1, self.part).shape[1] != rows.shape[1]:
            raise _misfit(_part(output, self.part), len(few))
        if rows.is_floating_point() and kind not in CLASS_NUMBERS:
            if rows.shape[1] == 1:
                self.single = kind or _single_kind(over(len(images), self.part))
            self.probabilities = self.single == "probabilities" or are_probabilities(
                rows.cpu().numpy()
            )


def _single_kind(values: Array) -> Kind | None:
    """One number for each image is a label, or the score of the second of two classes."""
    if (values == values.round()).all():
        return None
    return "probabilities" if 0 <= values.min() <= values.max() <= 1 else "logits"


def _parts(output: Any, rows: int) -> dict[str, Any] | None:
    """By name or place. A list is one only if it is no list of rows."""
    if isinstance(output, Tensor | np.ndarray):
        return None
    if isinstance(output, Mapping):
        if len(output) > 1 and all(
            isinstance(each, float | np.floating) for each in output.values()
        ):
            raise QuerybenchError(BY_NAME)
        return {str(name): each for name, each in output.items()}
    if names := getattr(output, "_fields", None) or [n for n in NAMES if hasattr(output, n)]:
        return {name: getattr(output, name) for name in names}
    shapes = [np.shape(each) for each in output if hasattr(each, "shape")] if output else []
    batches = any(len(shape) > 1 and shape[0] == rows for shape in shapes)
    if isinstance(output, tuple) or (isinstance(output, list) and batches):
        return {str(place): each for place, each in enumerate(output)}
    return None


def _part(output: Any, name: str | None) -> Any:
    if name is None:
        return output
    if isinstance(output, Mapping):
        return next(each for key, each in output.items() if str(key) == name)
    return output[int(name)] if name.isdecimal() else getattr(output, name)


def _as_rows(output: Any, rows: int) -> Tensor:
    """Axes of length one come and go. 16-bit scores are widened."""
    if not isinstance(output, Tensor) and (output := np.asarray(output)).dtype.kind in "US":
        raise QuerybenchError(BY_NAME)
    tensor = output if isinstance(output, Tensor) else torch.tensor(output)
    if tensor.dtype in (torch.float16, torch.bfloat16):
        tensor = tensor.float()
    whole = tensor.ndim > 0 and tensor.shape[0] == rows
    if whole and tensor.ndim == 2:
        return tensor
    if not (whole or rows == 1) or sum(size > 1 for size in tensor.shape[int(whole) :]) > 1:
        raise _misfit(tensor, rows)
    return tensor.reshape(rows, -1)


def _misfit(output: Any, rows: int) -> _MisfitError:
    shape = tuple(np.shape(output))
    return _MisfitError(f"the model returned shape {shape} for {rows} images, not a row for each")


def _usable(parts: dict[str, Any], rows: int) -> list[str]:
    usable = []
    for name, each in parts.items():
        with suppress(TypeError, ValueError, RuntimeError):
            _as_rows(each, rows)
            usable.append(name)
    if not usable:
        raise _MisfitError(f"none of the model's outputs ({', '.join(parts)}) has a row an image")
    return usable


def _ranked(parts: dict[str, Any], usable: list[str], rows: int) -> str | None:
    """Sorted scores beside class numbers are the top few, and say nothing by their place."""
    found = {name: _as_rows(parts[name], rows) for name in usable}
    falling = [r.shape for r in found.values() if r.is_floating_point() and (r.diff() <= 0).all()]
    whole = (n for n, r in found.items() if not r.is_floating_point() and r.shape[1] > 1)
    return next((name for name in whole if found[name].shape in falling), None)


def _named(parts: dict[str, Any], usable: list[str], given: str | None) -> str | None:
    if given is None:
        named = (name for usual in NAMES for name in usable if name.lower() == usual)
        return usable[0] if len(usable) == 1 else next(named, None)
    if given not in parts and given.isdecimal() and int(given) < len(parts):
        return [*parts][int(given)]
    if given not in parts:
        raise QuerybenchError(unknown("output", given, parts))
    return given


def _likeliest(found: dict[str, Array], classes: int, labels: Array | None) -> str:
    """Scores have a column for each class, or else mostly pick the labels. Logits come first."""
    scores = {n: rows for n, rows in found.items() if rows.dtype.kind == "f" and rows.shape[1] > 1}
    picks = {name: rows.argmax(axis=1) for name, rows in scores.items()}
    known = np.empty(0) if labels is None else labels
    right = [n for n in picks if (picks[n][: len(known)] == known).sum() > len(known) / 2]
    widths = {scores[name].shape[1] for name in right} or {classes}
    likely = [name for name, rows in scores.items() if rows.shape[1] in widths]
    likely = likely or [name for name in found if found[name].shape[1] == 1 and classes == 2]
    likely = likely or [*scores]
    if likely and all(name in picks and (picks[name] == picks[likely[0]]).all() for name in likely):
        return min(likely, key=lambda name: are_probabilities(scores[name]))
    if len(likely) == 1:
        return likely[0]
    shapes = ", ".join(f"{name} with {rows.shape[1]} columns" for name, rows in found.items())
    raise QuerybenchError(
        f"the model has several outputs that may be its scores: {shapes}. Give the model "
        f"`output: {[*likely, *found][0]}` or the like, or return the scores alone"
    )
