"""One image's attack from its clean answer to its row: all counting and judging is here."""

import hashlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from querybench.authoring import Attack
from querybench.engine import recheck
from querybench.engine.ball import clip
from querybench.engine.noise import Noise
from querybench.engine.observers import Observer
from querybench.engine.oracles import Oracles
from querybench.engine.requests import Array, Gradient, Note, Query, Search, State
from querybench.engine.scheduler import Ask, Steps
from querybench.engine.task import Case, Setup, Task
from querybench.errors import QuerybenchError


@dataclass
class Outcome:
    """One image's result. `curve` lists each new smallest distance with its query number."""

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
    curve: list[tuple[int, float]] = field(default_factory=list)
    observed: dict[str, float | None] = field(default_factory=dict)

    def row(self) -> dict[str, Any]:
        """The columns of the per-image table."""
        apart = ("example", "curve", "observed")
        return {key: value for key, value in vars(self).items() if key not in apart} | self.observed


class Episode:
    """Stands between one attack and the models."""

    def __init__(
        self,
        attack: Attack,
        settings: dict[str, Any],
        setup: Setup,
        oracles: Oracles,
        case: Case,
        observers: Sequence[Observer],
    ) -> None:
        self.attack, self.settings, self.setup = attack, settings, setup
        self.oracles, self.target = oracles, oracles.target
        self.case, self.observers = case, observers
        self.outcome = Outcome(case.index, case.label, case.target_class, case.image)
        self.defence_noise = Noise(setup.seed, case.index, 1)
        self.uncounted = 0
        self.states: set[bytes] = set()

    def run(self) -> Steps[Outcome]:
        """Attack the image, and check what was found."""
        case, outcome = self.case, self.outcome
        case.image.flags.writeable = False
        scores = yield from recheck.classify(self.target, case.image, self.defence_noise)
        shown = None if self.attack.label_only else scores[0]
        self.task = Task(case, self.setup, self.target.width, self.oracles.members, shown)
        if recheck.fooled(self.task, scores):
            outcome.success, outcome.distance = True, 0.0
            outcome.first_success = outcome.paper_queries = 0
            outcome.curve.append((0, 0.0))
        elif (yield from self._can_start()):
            yield from self._drive(self.attack.search(self.task, **self.settings))
        for observer in self.observers:
            outcome.observed |= observer.columns()
        if outcome.distance is not None:
            yield from self._confirm()
        return outcome

    def _can_start(self) -> Steps[bool]:
        """A label-only attack may rely on its start image, and needs one when targeted."""
        if not self.attack.label_only:
            return True
        if self.case.start is None:
            return not self.setup.targeted
        scores = yield from recheck.classify(self.target, self.case.start, self.defence_noise)
        return recheck.fooled(self.task, scores)

    def _drive(self, search: Search) -> Generator[Ask, Any, None]:
        outcome, budget, label_only = self.outcome, self.setup.budget, self.attack.label_only
        answer = None
        while True:
            try:
                request = search.send(answer)
            except StopIteration:
                return
            answer = None
            if isinstance(request, Query):
                stack = self._stack(request.images)[: budget - outcome.queries]
                if self.setup.quantize:
                    stack = self.task.ball.round_inward(stack)
                scores = yield Ask(self.target, stack, self.defence_noise)
                predicted = scores.argmax(axis=1)
                self._count(stack, predicted, request.counted)
                if outcome.queries == budget or (outcome.success and not label_only):
                    return
                answer = predicted if label_only else scores
                answer = answer if request.images.ndim == 4 else answer[0]
            elif isinstance(request, Gradient):
                answer = yield from self._gradient(request)
            elif isinstance(request, Note):
                for observer in self.observers:
                    yield from observer.see(request, self.task, self.oracles)
            elif isinstance(request, State):
                if self._has_been_here(request.array):
                    outcome.skipped_queries, outcome.queries = budget - outcome.queries, budget
                    return
            else:
                raise self._fault(f"yielded {type(request).__name__}, not a Query or a Gradient")

    def _stack(self, images: Array) -> Array:
        shape = self.case.image.shape
        if not isinstance(images, np.ndarray) or not images.size or images.shape[-3:] != shape:
            got = f"{type(images).__name__} of shape {getattr(images, 'shape', None)}"
            raise self._fault(f"sent {got}, not a NumPy array of shape {shape} or a stack of them")
        return images.reshape(-1, *shape)

    def _count(self, stack: Array, predicted: Array, counted: bool) -> None:
        for row in self.task.is_adversarial(predicted).nonzero()[0].tolist():
            self._judge(clip(stack[row].astype(np.float32, copy=False)), row, counted)
            if self.outcome.success and not self.attack.label_only:
                break
        self.outcome.queries += len(stack)
        if not counted:
            self.uncounted += len(stack)

    def _judge(self, image: Array, row: int, counted: bool) -> None:
        """Record an adversarial query, the one at `row` of the stack being counted."""
        outcome, ball = self.outcome, self.task.ball
        distance = float(ball.distance(image))
        inside = ball.allows(distance)
        if outcome.distance is not None and distance >= outcome.distance:
            return
        if not inside and not self.attack.label_only:
            return
        number = outcome.queries + row + 1
        outcome.example, outcome.distance = image, distance
        outcome.curve.append((number, distance))
        if inside and not outcome.success:
            outcome.success, outcome.first_success = True, number
            uncounted = self.uncounted + (0 if counted else row + 1)
            outcome.paper_queries = number - uncounted + self.attack.paper_extra

    def _gradient(self, request: Gradient) -> Steps[Array]:
        if self.attack.gradients is None:
            raise self._fault('asked for a gradient; declare @attack(gradients="surrogate")')
        stack = self._stack(request.images)
        surrogate = self.oracles.surrogate(request.member)
        self.outcome.surrogate_passes += len(stack) * surrogate.members
        gradients = yield Ask(
            surrogate, stack, self.task.loss if request.of is None else request.of
        )
        return gradients.reshape(request.images.shape)

    def _has_been_here(self, state: Array) -> bool:
        # Observers count iterations, so they must see the repeated ones too.
        if self.target.random or self.observers:
            return False
        digest = hashlib.sha256(np.ascontiguousarray(state).data).digest()
        known = digest in self.states
        self.states.add(digest)
        return known

    def _confirm(self) -> Generator[Ask, Any, None]:
        outcome, task, noise = self.outcome, self.task, self.defence_noise
        if self.attack.label_only and outcome.queries and not self.setup.quantize:
            outcome.example = yield from recheck.settle(self.target, task, outcome.example, noise)
            outcome.distance = float(task.ball.distance(outcome.example))
        scores = yield from recheck.classify(self.target, outcome.example, noise)
        outcome.adversarial_class = int(np.bincount(scores.argmax(axis=1)).argmax())
        outcome.confirmed = outcome.success and recheck.fooled(task, scores)
        if outcome.success:
            rounded = task.ball.to_8bit(outcome.example)
            # An example that is on the grid but for float32's last bit has just been classified.
            if self.target.random or np.abs(rounded - outcome.example).max() > 1e-7:
                scores = yield from recheck.classify(self.target, rounded, noise)
            inside = bool(task.ball.allows(task.ball.distance(rounded))) or not outcome.queries
            outcome.success_8bit = inside and recheck.fooled(task, scores)

    def _fault(self, what: str) -> QuerybenchError:
        return QuerybenchError(f"attack {self.attack.name!r} {what}")
