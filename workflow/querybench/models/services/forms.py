"""What a service's answers look like, and how each becomes a row for the engine."""

import difflib
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np

from querybench.core.answers import CLASS_NUMBERS, Answers, Kind, settle
from querybench.core.classes import places, shown
from querybench.core.images import Array
from querybench.models.services.replies import NO_CLASS, Name, Reading
from querybench.models.services.transport import MalformedError
from querybench.support.errors import QuerybenchError
from querybench.support.values import Frozen

# Hugging Face calls a class that has no name LABEL_3.
NUMBERED = re.compile(r"(?:label[_ ]?|class[_ ]?)?(\d{1,9})", re.IGNORECASE)
# A float32 sum of probabilities tells no more than this about the rest.
RESOLUTION = 1e-6
# A class that is never named is suspect if it has so many images, or a name so like another.
NAMED_IMAGES, ALIKE = 5, 0.8


class Form(Frozen):
    """`style` is that of each reading. `names` are the data's classes. `step` is the unit to which
    scores are rounded, if they are. `listed` says that scores come with their classes."""

    style: str
    kind: Kind
    classes: int
    names: list[str]
    step: float
    listed: bool
    background: bool

    @classmethod
    def of(
        cls,
        readings: Sequence[Reading],
        names: Sequence[str],
        classes: int,
        labels: Array | None,
        kind: Kind | None,
        background: bool,
    ) -> Self:
        """From those of varied images, the first of which have `labels`."""
        if not (readings := [each for each in readings if each is not NO_CLASS]):
            raise QuerybenchError("all of the service's answers are empty")
        first, values = readings[0], np.concatenate([each.values for each in readings])
        step, listed = _step(values), first.shape == "named scores"
        classes, whole = max(classes, len(names)), bool((values == values.round()).all())
        if first.shape == "a class name":
            kind = "labels"
        elif listed:
            shares = all(_are_shares(each.values, step, 0) for each in readings)
            kind = kind or ("probabilities" if shares else "logits")
        elif len(first.values) == 1 and not (whole and kind in (None, *CLASS_NUMBERS)):
            shares = 0 <= values.min() <= values.max() <= 1
            kind, classes = kind or ("probabilities" if shares else "logits"), 2
        else:
            rows = np.stack([each.values for each in readings])
            if len(rows) > 8 and rows.shape[1] > 2 and not whole and (np.diff(rows) < 0).all():
                raise QuerybenchError(
                    f"the service's {first.style} are always sorted, and no classes come with "
                    "them. Give the model `answer`, the path to its scores or to its label"
                )
            found = settle(rows, labels, classes, kind)
            rounded = (
                not kind and found.kind == "logits" and all(_are_shares(r, step, 1) for r in rows)
            )
            kind = "probabilities" if rounded else found.kind
            classes = found.classes - (background and kind not in CLASS_NUMBERS)
        if listed and kind not in ("logits", "probabilities"):
            raise QuerybenchError(f"answer_kind is {kind!r}, but the service gives named scores")
        if kind == "probabilities" and whole:
            # A model that is always sure shows nothing of its rounding.
            step = 0.01
        step = step if kind in ("logits", "probabilities") else 0.0
        known = {"names": [*names], "step": step, "listed": listed, "background": background}
        return cls.model_validate(known | {"style": first.style, "kind": kind, "classes": classes})

    @property
    def answers(self) -> Answers:
        coarse = max(self.step, RESOLUTION * (self.listed and self.kind == "probabilities"))
        return Answers(self.kind, self.classes, self.listed, coarse)


def _step(values: Array) -> float:
    digits = (n for n in range(7) if (values.astype(float).round(n).astype("f4") == values).all())
    return next((10.0**-n for n in digits), 0.0) if len(values) else 0.0


def _are_shares(row: Array, step: float, least: float) -> bool:
    """Whether they add up to 1 at most, and to `least`, but for rounding."""
    slack = 5e-3 + min(len(row) * step / 2, 0.5)
    return bool(0 <= row.min() <= row.max() < 1.001 and least - slack <= row.sum() <= 1 + slack)


class Rows:
    """Makes rows of readings. `heard` has each name so far with its class, or -1.

    `trusted` says of an unknown name whether it has always come again when asked again.
    """

    def __init__(self, form: Form) -> None:
        self.form = form
        self.heard: dict[Name, int] = {}
        self.trusted: dict[Name, bool] = {}

    def doubted(self, reading: Reading) -> Name | None:
        """An unknown name in first place may be an error, until it has been seen to repeat."""
        best = reading.best
        return best if best and self.heard[best] < 0 and not self.trusted.get(best) else None

    def row(self, reading: Reading) -> Array:
        form, values = self.form, reading.values
        if reading is NO_CLASS:
            if not (form.listed or form.kind == "labels"):
                raise MalformedError("an image's answer is empty")
            lone = reading._replace(values=np.ones(1, np.float32))
            return self._filled(lone) if form.listed else np.array(self._numbers(lone.names), "f4")
        if reading.style != form.style:
            raise MalformedError(f"it has {reading.style}, and earlier replies had {form.style}")
        if reading.shape == "a class name":
            return np.array(self._numbers(reading.names), np.float32)
        if form.kind in CLASS_NUMBERS:
            if (values != values.round()).any():
                raise MalformedError("earlier replies had class numbers, and this has fractions")
            return values - form.background
        if form.kind == "probabilities":
            whole = not form.listed and len(values) > 1
            if values.min() < 0 or values.max() > 1.001 or (whole and values.sum() < 0.4):
                raise MalformedError(
                    "earlier replies had probabilities, and this has not. If they are other "
                    "scores, give the model `answer_kind: logits`"
                )
        if form.listed:
            return self._filled(reading)
        if len(values) == 1:
            values = np.r_[1 - values if form.kind == "probabilities" else 0, values].astype("f4")
        return self._floored(values[form.background :])

    def _floored(self, values: Array) -> Array:
        """The logarithm of a probability that was rounded to 0 would drown all else."""
        return (
            np.maximum(values, self.form.step / 4) if self.form.kind == "probabilities" else values
        )

    def _filled(self, reading: Reading) -> Array:
        """A column for each class, and one for the best of all others. What is not listed is below
        the least that is, and the best of it has at least an even share of what remains."""
        form, values = self.form, self._floored(reading.values)
        numbers = np.array(self._numbers(reading.names))
        least, missing = float(values.min()), max(1, form.classes - len(values))
        if form.kind == "probabilities":
            rest = max(1 - reading.values.sum(dtype=float), form.step / 4, RESOLUTION / 10)
            bound = min(least / 2, rest / missing)
        else:
            bound = -np.logaddexp(0, -least) - math.log(missing + 1)
        row = np.full(form.classes + 1, bound, np.float32)
        np.maximum.at(row, np.where((numbers < 0) | (numbers > form.classes), -1, numbers), values)
        return row

    def _numbers(self, names: Sequence[Name]) -> list[int]:
        if new := sorted({name for name in names if name not in self.heard}, key=str):
            found = places([*map(str, new)], self.form.names)
            for name, place in zip(new, found, strict=True):
                if numbered := place is None and NUMBERED.fullmatch(str(name)):
                    place = int(numbered[1]) - self.form.background
                self.heard[name] = -1 if place is None else place
        return [self.heard[name] for name in names]

    def check_names(self, labels: Array | None) -> None:
        """Of the images so far. Refuse if the service seems to have other names for them."""
        unknown = [str(name) for name, number in self.heard.items() if number < 0]
        known, names = {*self.heard.values()} - {-1}, shown(self.form.names)
        strangers = [repr(name) for name in unknown if name not in NO_CLASS.names]
        counts = Counter([] if labels is None else labels.tolist())
        unheard = [
            number
            for number in sorted(counts.keys() - known)
            if counts[number] >= NAMED_IMAGES
            or (number < len(names) and difflib.get_close_matches(names[number], unknown, 1, ALIKE))
        ]
        if not strangers or (known and not unheard):
            return
        ours = [repr(names[n]) for n in unheard or range(len(names)) if n < len(names)]
        fault = (
            f"never with {', '.join(ours[:6])}" if ours else "the classes here have only numbers"
        )
        raise QuerybenchError(
            f"the service answers with {', '.join(strangers[:6])}, but {fault}. Give `classes`: "
            "the service's name for each class, in the order of the labels"
        )
