"""One image's attack from its clean answer to its rows."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from querybench.authoring import Attack
from querybench.backends.device_noise import DeviceNoise
from querybench.backends.resident import Resident, resident
from querybench.core.defence import Client
from querybench.core.images import Array, described
from querybench.core.noise import Noise
from querybench.core.requests import Gradient, Note, Probes, Query, Scores, Search, State
from querybench.core.task import Case, Setup, Task
from querybench.engine.batched import Each
from querybench.engine.confirming import Confirmer, unfooled
from querybench.engine.models import Models
from querybench.engine.observers import Observer
from querybench.engine.probes import ask_probes, check_probes, on_grid
from querybench.engine.scheduler import Call, Calls
from querybench.engine.scoring import Outcome, Scorer, as_sent
from querybench.support.errors import QuerybenchError, at

# For a smaller image, NumPy's arithmetic and a copy take less time than launching a GPU's kernels.
WORTH_RESIDENT = 2**15
CACHED_VALUES = 2**16


@dataclass
class Episode:
    """Stands between one attack and the models. Each of `radii` is judged apart."""

    attack: Attack
    settings: dict[str, Any]
    setup: Setup
    radii: Sequence[float]
    models: Models
    case: Case
    observers: Sequence[Observer]

    def __post_init__(self) -> None:
        self.target = self.models.target
        self.client = Client(self.setup.seed, self.case.index, 1, image=self.case.index)
        self.uses_device = self.target.takes_resident and not self.setup.quantize
        self.queries = self.skipped = self.surrogate_passes = 0
        self.paper_offset = self.attack.paper_extra
        self.states: set[bytes] = set()
        self.refusals: dict[str, Any] = {"refused": 0, "first_refused": None}
        self.unmasks = bool(self.attack.gradients == "target" and self.target.guard)

    def run(self) -> Calls[list[Outcome]]:
        """Attack the image, and check what was found."""
        case, attack = self._placed(self.case), self.attack
        (scores,) = yield Call(self.target, case.image[None], self.client)
        # No attack can start from an image that is always refused, so it stays untested.
        barred = bool(np.isnan(scores[0])) and not self.target.random
        self.clean = shown = scores = unfooled(scores, case.label)
        if self.unmasks:
            (shown,) = yield from self._unmasked(case.image[None])
        # An attacker who has the model sends only the example, so no history tells against it.
        self.client.attacking, self.client.remembered = True, not self.unmasks
        self.task = self._task(case, attack.shown(self.setup), shown)
        self.task.random_target, self.task.labels_only = self.target.random, self.target.label_only
        scorers = [self._scorer(case, radius, scores) for radius in self.radii]
        self.scorers = []
        for scorer in scorers:
            yield from scorer.judge_clean(scores)
            if scorer.outcome.success or barred:
                continue
            if (yield from self._can_start(scorer.confirmer)):
                self.scorers.append(scorer)
        if self.scorers:
            yield from self._drive(attack.search(self.task, **self.settings))
        for outcome in (scorer.outcome for scorer in self.scorers):
            outcome.queries, outcome.skipped_queries = self.queries + self.skipped, self.skipped
            outcome.surrogate_passes = self.surrogate_passes
        for scorer in scorers:
            scorer.outcome.observed |= self.refusals if self.target.may_refuse else {}
            scorer.outcome.correct = int(scores.argmax()) == case.label and not barred
            if attack.any_answer:
                won = scorer.outcome.success and self.queries
                scorer.outcome.observed["stage"] = self.task.stage if won else None
            for observer in self.observers:
                scorer.outcome.observed |= observer.columns()
            yield from scorer.finish()
        return [scorer.outcome for scorer in scorers]

    def _placed(self, case: Case) -> Case:
        """All that an attack derives from an image on the device stays there too."""
        case.image.flags.writeable = False
        if self.uses_device and self.attack.on_device and case.image.size >= WORTH_RESIDENT:
            return replace(case, image=resident(case.image, self.target.device))
        return case

    def _task(self, case: Case, setup: Setup, scores: Array) -> Task:
        shown = None if self.attack.label_only else scores
        return Task(case, setup, self.target.answers.width, self.models.members, shown)

    def _scorer(self, case: Case, radius: float, scores: Array) -> Scorer:
        setup = replace(self.setup, epsilon=radius)
        task = self._task(case, setup, scores) if self.attack.any_radius else self.task
        confirmer = Confirmer(
            self.target, task, Client(setup.seed, case.index, 4, image=case.index)
        )
        outcome = Outcome(case.index, case.label, case.target_class, case.image)
        return Scorer(outcome, confirmer, self.attack.label_only, setup.quantize)

    def _can_start(self, confirmer: Confirmer) -> Calls[bool]:
        """A label-only attack may rely on its start image, and needs one when targeted."""
        if not self.attack.label_only:
            return True
        if self.case.start is None:
            return not self.setup.targeted
        return (yield from confirmer.mostly_fools(self.case.start))

    def _drive(self, search: Search) -> Calls[None]:
        answer: Any = None
        while True:
            try:
                request = search.send(answer)
            except StopIteration:
                return
            answer = None
            if isinstance(request, Query):
                if (answer := (yield from self._ask(request.images, request.counted))) is None:
                    return
                answer = answer if request.images.ndim == 4 else answer[0]
            elif isinstance(request, Probes):
                if (answer := (yield from self._probe(request))) is None:
                    return
            elif isinstance(request, Gradient | Scores):
                answer = yield from self._gradient(request)
            elif isinstance(request, Note):
                for observer in self.observers:
                    yield from observer.see(request, self.task, self.models)
            elif isinstance(request, State):
                if self._has_been_here(request.array):
                    self.skipped = self.setup.budget - self.queries
                    return
            else:
                raise self._fault(f"yielded {type(request).__name__}, not a Query or a Gradient")

    def _ask(self, images: Array, counted: bool = True) -> Calls[Array | None]:
        """The answers that the attack may see, or nothing if it has ended."""
        stack, left = self._stack(images), self.setup.budget - self.queries
        if len(stack) > left:
            stack = stack[:left]
        if self.setup.quantize:
            stack = self.task.region.on_grid(stack)
        scores = yield Call(self.target, stack, self.client)
        if self.target.may_refuse:
            scores = self._answered(scores)
        self.task.queries = self.queries = self.queries + len(scores)
        if len(scores) > 1 or self.task.is_adversarial(int(scores.argmax())):
            yield from self._judge(stack, scores, counted)
            if not self.attack.label_only and self.scorers[0].outcome.success:
                return None
        if not counted:
            self.paper_offset -= len(scores)
        if len(scores) == left:
            return None
        if self.unmasks:
            return (yield from self._unmasked(stack))
        return scores.argmax(axis=1) if self.attack.label_only else scores

    def _answered(self, scores: Array) -> Array:
        """An attack that takes no notice of a refusal gets the clean image's answer for it."""
        self.task.refused = refused = np.isnan(scores[:, 0])
        if not refused.any():
            return scores
        self.refusals["refused"] += int(refused.sum())
        if not self.refusals["first_refused"]:
            self.refusals["first_refused"] = self.queries + 1 + int(refused.argmax())
        return np.where(refused[:, None], self.clean, scores)

    def _unmasked(self, stack: Array) -> Calls[Array]:
        return (yield Call(self.models.unmasked[0], stack, (self.client, None)))

    def _judge(self, stack: Array, scores: Array, counted: bool) -> Calls[None]:
        fooled = self.task.is_adversarial(scores.argmax(axis=1)) & ~self.task.refused
        if not (rows := fooled.nonzero()[0].tolist()):
            return
        before = self.queries - len(stack)
        hits = [
            (row, distance, before + row + 1, before + self.paper_offset + (row + 1) * counted)
            for row, distance in zip(rows, self._distances(stack, rows), strict=True)
        ]
        repeatable = None if self.client.has_history else scores
        for scorer in self.scorers:
            yield from scorer.see(stack, repeatable, hits, self.queries)

    def _distances(self, stack: Array, rows: list[int]) -> list[float]:
        """A GPU takes all rows in one go, and a CPU as many as fit its cache."""
        distance = self.task.region.distance
        if isinstance(stack, Resident) or len(stack) == 1:
            every = distance(as_sent(stack)).tolist()
            return [every[row] for row in rows]
        parts = itertools.batched(rows, max(1, CACHED_VALUES // self.case.image.size))
        return [each for part in parts for each in distance(as_sent(stack[[*part]])).tolist()]

    @cached_property
    def _probe_noise(self) -> Noise:
        if not self.uses_device:
            return self.task.noise
        return DeviceNoise(self.target.device, self.setup.seed, self.case.index, 5)

    def _probe(self, probes: Probes) -> Calls[tuple[Array, Array] | None]:
        with at(f"attack {self.attack.name!r}, in Probes"):
            check_probes(probes, self.setup.shape)
            if self.setup.quantize:
                probes = on_grid(probes, self.task.region)
            return (yield from ask_probes(probes, self._probe_noise, self._ask))

    def _stack(self, images: Array) -> Array:
        shape = self.setup.shape
        if isinstance(images, (np.ndarray, Resident)):
            if images.shape == shape:
                return images[None]
            if images.size and images.shape[-3:] == shape:
                return images.reshape(-1, *shape)
        got = described(images)
        raise self._fault(f"sent {got}, not a NumPy array of shape {shape} or a stack of them")

    def _gradient(self, request: Gradient | Scores) -> Calls[Array]:
        if self.attack.gradients is None:
            raise self._fault('asked for a gradient; declare @attack(gradients="surrogate")')
        if not self.models.members:
            raise self._fault("asked for a gradient, but has no surrogate; see `task.surrogates`")
        stack = self._stack(request.images)
        surrogate = self.models.surrogate(request.member)
        queue = surrogate.after(self.surrogate_passes)
        self.surrogate_passes += len(stack) * surrogate.members
        if isinstance(request, Scores):
            if self.unmasks:
                logits = yield from self._unmasked(stack)
            else:
                logits = yield Call(surrogate.forward, stack, None)
            return logits if request.images.ndim == 4 else logits[0]
        goal: Any = self.task.loss if request.of is None else request.of
        if getattr(goal, "ndim", 1) == 2 and len(goal := Each(goal)) != len(stack):
            raise self._fault(f"gave {len(goal)} rows of weights for {len(stack)} images")
        if self.unmasks:
            goals = goal if type(goal) is Each else [goal] * len(stack)
            queue, goal = self.models.unmasked[1], Each((self.client, each) for each in goals)
        gradients = yield Call(queue, stack, goal)
        gradients = gradients if isinstance(stack, Resident) else np.asarray(gradients)
        return gradients.reshape(request.images.shape)

    def _has_been_here(self, state: Array) -> bool:
        # Observers count iterations, so they must see the repeated ones too.
        if self.target.random or self.target.may_refuse or self.observers:
            return False
        digest = hashlib.sha256(np.ascontiguousarray(state).data).digest()
        known = digest in self.states
        self.states.add(digest)
        return known and not self.models.random_gradients

    def _fault(self, what: str) -> QuerybenchError:
        return QuerybenchError(f"attack {self.attack.name!r} {what}")
