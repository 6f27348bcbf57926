"""The engine's own looks at an image. The attack never sees them, and they are not its queries."""

import math
from itertools import compress
from typing import Any

import numpy as np

from querybench.core.defence import Client
from querybench.core.images import Array
from querybench.core.regions import clip
from querybench.core.task import Task
from querybench.engine.batched import Batched
from querybench.engine.rounding import IF_RANDOM, MOST_ROUNDINGS
from querybench.engine.scheduler import Call, Calls
from querybench.engine.target import VOTES, Target

OUTWARD = (0.0, 1e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 1e-2, 1e-1)
OUTWARD_IF_RANDOM = (0.02, 0.05, 0.1, 0.2, 0.5)
# Batch size and backend move a logit by about 1e-6 of the largest one.
ROUNDING = 1e-5
# Wald's test of "three answers in four are adversarial" against "half are". An attack may try
# hundreds of images on the boundary, so each gets at most 1 chance in 500 of passing.
FOR, AGAINST = math.log(0.75 / 0.5), math.log(0.25 / 0.5)
PASS, FAIL = math.log(500), -2.0
VOTES_A_ROUND, MOST_ROUNDS = 4, 32
# No test begins once an image has had this many votes: so many, and more for each query.
FREE_VOTES, VOTES_A_QUERY = 256, 2


def majority(votes: Array) -> Any:
    """What more than half of each row of votes say, or else -1."""
    middle = np.sort(votes)[..., votes.shape[-1] // 2, None]
    return np.where((votes == middle).mean(axis=-1) > 0.5, middle[..., 0].astype(int), -1)


def unfooled(scores: Array, label: int) -> Array:
    """A refusal fools nobody, so it is read as the true class."""
    return np.where(np.isnan(scores), np.arange(scores.shape[-1]) == label, scores)


def most_looks(budget: int, random: bool, label_only: bool) -> int:
    """The most that is asked about one image under one radius, beside its attack's queries."""
    if not random:
        return 1 + MOST_ROUNDINGS + label_only * (2 + 2 * len(OUTWARD))
    tests = 3 + IF_RANDOM + len(OUTWARD_IF_RANDOM)
    return VOTES + 2 * (FREE_VOTES + VOTES_A_QUERY * budget) + tests * VOTES_A_ROUND * MOST_ROUNDS


class Confirmer:
    """Asks the plain model about one image's examples, with a random stream of its own."""

    def __init__(self, target: Target, task: Task, client: Client) -> None:
        self.target, self.task, self.client = target, task, client
        # Those of the last image that was found to hold.
        self.scores: Array | None = None
        self.votes = 0

    def confidence(self, scores: Array | None) -> float | None:
        """The target's in its first class. Labels, and one draw of noise, tell none."""
        if scores is None or self.target.label_only or self.target.random:
            return None
        return round(float(1 / np.exp(scores - scores.max()).sum()), 3)

    def may_test(self, queries: int, urgent: bool) -> bool:
        """Half of the votes are kept for what would be the image's first success."""
        return self.votes < (FREE_VOTES + VOTES_A_QUERY * queries) * (2 if urgent else 1)

    def confirm(self, image: Array, first: Array | None = None) -> Calls[int | None]:
        """The class that the image is taken for, if that meets the goal.

        `first` are the scores that it got as a query.
        """
        if self.target.random:
            return (yield from self._sequential_test(image))
        (scores,) = yield from self._look(self.target.plain, image[None])
        holds = bool(self.task.is_adversarial(scores.argmax()))
        if first is not None:
            self.target.account_for(image, first, scores, holds)
        self.scores = scores if holds else self.scores
        return int(scores.argmax()) if holds else None

    def mostly_fools(self, image: Array) -> Calls[bool]:
        votes = yield from self._votes(image, self.target.votes)
        return bool(majority(self.task.is_adversarial(votes)) == 1)

    def _votes(self, image: Array, count: int) -> Calls[Array]:
        stack = np.broadcast_to(image, (count, *image.shape))
        return (yield from self._look(self.target.plain, stack)).argmax(axis=1)

    def _look(self, model: Batched, stack: Array) -> Calls[Array]:
        return unfooled((yield Call(model, stack, self.client)), self.task.label)

    def _sequential_test(self, image: Array) -> Calls[int | None]:
        evidence, taken_for = 0.0, []
        for _ in range(MOST_ROUNDS):
            votes = yield from self._votes(image, VOTES_A_ROUND)
            self.votes += VOTES_A_ROUND
            fooled = self.task.is_adversarial(votes)
            taken_for += votes[fooled].tolist()
            evidence += np.where(fooled, FOR, AGAINST).sum()
            if not FAIL < evidence < PASS:
                break
        return int(np.bincount(taken_for).argmax()) if evidence >= PASS else None

    def _outward(self, example: Array, shares: list[float]) -> Array:
        offsets = np.array(shares, np.float32).reshape(-1, 1, 1, 1) * (example - self.task.image)
        return clip(example + offsets)

    def settle(self, example: Array) -> Calls[tuple[Array, int] | None]:
        """Move an example off the boundary, just far enough to hold alone and in a batch."""
        target, task, region = self.target, self.task, self.task.region
        # Without scores the margin cannot be seen, so start where rounding is surely overcome.
        moved = self._outward(example, [s for s in OUTWARD if s >= 1e-4 or not target.label_only])
        if region.allows(region.distance(example)):
            moved = moved[: int(region.allows(region.distance(moved)).sum())]
        if len(moved):
            scores = yield from self._look(target, moved)
            clear = task.margin(scores) > ROUNDING * np.abs(scores).max(axis=1)
            for candidate, first in compress(zip(moved, scores, strict=True), clear):
                if target.remote:
                    # Waiting for this one reply would hold up all other images.
                    (alone,) = yield from self._look(target, candidate[None])
                else:
                    (alone,) = unfooled(target.unpadded(candidate[None], self.client), task.label)
                holds = bool(task.is_adversarial(alone.argmax()))
                target.account_for(candidate, first, alone, holds)
                if holds:
                    self.scores = alone
                    return candidate.copy(), int(alone.argmax())
        taken_for = yield from self.confirm(example)
        return None if taken_for is None else (example, taken_for)

    def further_out(self, example: Array) -> Array:
        """Where a random target's wavering may end, nearest first; the edge is one place."""
        region = self.task.region
        edge = region.epsilon / (region.distance(example) or math.inf) - 1
        return self._outward(example, sorted([*OUTWARD_IF_RANDOM, *([edge] if edge > 0 else [])]))
