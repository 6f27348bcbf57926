"""Judges one image's queries, and keeps its best example. Only what is confirmed counts."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from querybench.core.images import Array
from querybench.core.regions import clip
from querybench.engine.confirming import Confirmer
from querybench.engine.rounding import roundings
from querybench.engine.scheduler import Calls


@dataclass
class Outcome:
    """One image's result. `curve` lists each new smallest distance with its query number.

    `confidences` are the target's in its class for the clean image, and for the example.
    """

    image: int
    label: int
    target_class: int | None
    example: Array
    success: bool = False
    queries: int = 0
    skipped_queries: int = 0
    first_success: int | None = None
    paper_queries: int | None = None
    distance: float | None = None
    surrogate_passes: int = 0
    confirmed: bool = False
    success_8bit: bool = False
    adversarial_class: int | None = None
    lucky: bool = False
    untested: bool = False
    correct: bool = True
    confidences: tuple[float | None, float | None] = None, None
    curve: list[tuple[int, float]] = field(default_factory=list)
    observed: dict[str, Any] = field(default_factory=dict)

    def row(self) -> dict[str, Any]:
        """The columns of the per-image table."""
        apart = ("example", "correct", "confidences", "curve", "observed")
        return {key: value for key, value in vars(self).items() if key not in apart} | self.observed


# An adversarial query's row, distance, and number as we and as its attack's paper count.
type Hit = tuple[int, float, int, int]


def as_sent(images: Array) -> Array:
    return clip(images.astype(np.float32, copy=False))


class _Find(NamedTuple):
    """A hit that may be the example."""

    image: Array
    distance: float
    number: int
    paper_number: int
    taken_for: int | None = None


class Scorer:
    """A success is confirmed at once. So is each closer example on a random target; on any
    other, a label-only attack's closest example is confirmed at the end."""

    def __init__(
        self, outcome: Outcome, confirmer: Confirmer, label_only: bool, quantize: bool
    ) -> None:
        self.outcome, self.confirmer, self.task = outcome, confirmer, confirmer.task
        self.label_only, self.quantize, self.random = label_only, quantize, confirmer.target.random
        self._confirmed: _Find | None = None
        self._unconfirmed: _Find | None = None

    def judge_clean(self, scores: Array) -> Calls[None]:
        self.outcome.confidences = self.confirmer.confidence(scores), None
        if self.task.is_adversarial(scores.argmax()):
            yield from self._test(_Find(self.task.image, 0.0, 0, 0), scores)

    def see(self, stack: Array, scores: Array | None, hits: list[Hit], queries: int) -> Calls[None]:
        """`queries` have been sent, these among them. `scores` are given if they should repeat."""
        outcome, region = self.outcome, self.task.region
        for row, distance, number, on_paper in hits:
            urgent = region.allows(distance) and not outcome.success
            closer = self.label_only and (outcome.distance is None or distance < outcome.distance)
            if not (urgent or closer):
                continue
            self._unconfirmed = find = _Find(as_sent(stack[row]), distance, number, on_paper)
            outcome.lucky |= urgent
            if not (urgent or self.random):
                self._keep(find)
            elif self.confirmer.may_test(queries, urgent):
                yield from self._test(find, None if scores is None else scores[row])
                # A stack of probes lies around one point, and so the rest would fare alike.
                if self.label_only and self.random and (outcome.success or not urgent):
                    break

    def _test(self, find: _Find, scores: Array | None = None) -> Calls[bool]:
        if (taken_for := (yield from self.confirmer.confirm(find.image, scores))) is not None:
            self._keep(find._replace(taken_for=taken_for))
        elif not self.random:
            self._unconfirmed = None
        return taken_for is not None

    def _keep(self, find: _Find) -> None:
        outcome = self.outcome
        while outcome.curve and outcome.curve[-1][0] >= find.number:
            outcome.curve.pop()
        outcome.curve.append((find.number, find.distance))
        outcome.example, outcome.distance = find.image, find.distance
        outcome.adversarial_class = find.taken_for
        if find.taken_for is not None:
            self._confirmed, self._unconfirmed = find, None
            if self.task.region.allows(find.distance) and not outcome.success:
                outcome.success = outcome.confirmed = True
                outcome.first_success, outcome.paper_queries = find.number, find.paper_number

    def finish(self) -> Calls[None]:
        outcome = self.outcome
        if self.label_only and self.random and self._unconfirmed:
            yield from self._step_back(self._unconfirmed)
        elif self.label_only and not self.random and outcome.queries and outcome.curve:
            yield from self._settle()
        outcome.lucky = bool(outcome.lucky and not outcome.success)
        if outcome.success:
            outcome.confidences = (
                outcome.confidences[0],
                self.confirmer.confidence(self.confirmer.scores),
            )
            outcome.success_8bit = not outcome.queries or (yield from self._holds_in_8_bits())
        outcome.example = np.asarray(outcome.example)
        outcome.untested = not (outcome.success or (outcome.queries and self.task.tested))

    def _holds_in_8_bits(self) -> Calls[bool]:
        example, region = np.asarray(self.outcome.example), self.task.ball
        for rounded in roundings(region, example, self.random):
            # An example that is on the grid but for float32's last bit has just been confirmed.
            same = np.abs(rounded - example).max() <= 1e-7
            if same or (yield from self.confirmer.confirm(rounded)) is not None:
                return True
        return False

    def _step_back(self, last: _Find) -> Calls[None]:
        """The attack ended where the target wavers, so look just beyond that."""
        region, best = self.task.region, self.outcome.distance
        for image in self.confirmer.further_out(last.image):
            image = region.on_grid(image) if self.quantize else image.copy()
            find = last._replace(image=image, distance=float(region.distance(image)))
            if (best is not None and find.distance >= best) or (yield from self._test(find)):
                return

    def _settle(self) -> Calls[None]:
        outcome = self.outcome
        if self.quantize:
            taken_for = yield from self.confirmer.confirm(outcome.example)
            settled = None if taken_for is None else (outcome.example, taken_for)
        else:
            settled = yield from self.confirmer.settle(outcome.example)
        if settled:
            outcome.example, outcome.adversarial_class = settled
            outcome.distance = float(self.task.region.distance(outcome.example))
        elif self._confirmed:
            self._keep(self._confirmed)
        else:
            outcome.example, outcome.distance, outcome.curve = self.task.image, None, []
