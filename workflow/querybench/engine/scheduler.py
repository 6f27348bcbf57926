"""Merges the requests of many images into batches. Timing never affects the order."""

import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from querybench.engine.requests import Array
from querybench.errors import QuerybenchError

T = TypeVar("T")
LONGEST_AT_RISK = 150.0


class Oracle(Protocol):
    """A model that answers batches. `rate` is its measured rows a second."""

    batch_size: int
    rate: float

    def answer(self, batch: Array, owners: Sequence[tuple[Any, int]]) -> Array:
        """Answer each row. `owners` has each request's detail and its number of rows."""


class Ask(NamedTuple):
    """A stack for one oracle, with the detail that it needs to answer."""

    oracle: Oracle
    stack: Array
    detail: Any


Steps: TypeAlias = Generator[Ask, Any, T]


@dataclass
class Limits:
    """How many images may be open.

    `memory` is in image-sized arrays, and `stack` the largest stack expected. Once `at_risk`
    seconds of model time are held by unfinished images, only as many go on as could spend
    `worst_case` seconds each in that time, so a kill loses at most twice `at_risk`. The allowance
    grows with finished work, up to LONGEST_AT_RISK.
    """

    memory: int
    stack: int = 1
    at_risk: float = math.inf
    worst_case: float = 1.0

    @property
    def open_images(self) -> int:
        return max(1, self.memory // (16 + 4 * self.stack))

    @property
    def safe_images(self) -> int:
        return max(1, int(min(self.at_risk / self.worst_case, self.open_images)))


@dataclass(eq=False, slots=True)
class _Run:
    place: int
    steps: Steps[Any]
    ask: Any = None
    taken: int = 0
    answers: list[Array] = field(default_factory=list)
    seconds: float = 0.0


@dataclass(slots=True)
class _Queue:
    runs: deque[_Run] = field(default_factory=deque)
    rows: int = 0


class Scheduler(Generic[T]):
    """Drives generators of `Ask`, admitting a new one whenever no batch is full."""

    def __init__(self, limits: Limits, name: str) -> None:
        self.limits, self.name = limits, name
        self.queues: dict[Oracle, _Queue] = {}
        self.open: list[_Run] = []
        self.parked: list[_Run] = []
        self.finished: deque[tuple[int, T]] = deque()
        self.held = 0.0
        self.saved = 0.0

    def run(self, episodes: Iterable[Steps[T]]) -> Iterator[tuple[int, T]]:
        """Yield each generator's place and result as it ends."""
        waiting = (_Run(place, steps) for place, steps in enumerate(episodes))
        while True:
            oracle, fullness = self._fullest()
            if fullness < 1 and self._has_room() and (run := next(waiting, None)):
                self.open.append(run)
                self._advance(run, None)
            elif oracle is not None:
                self._serve(oracle)
            else:
                return
            while self.finished:
                yield self.finished.popleft()

    def _fullest(self) -> tuple[Oracle | None, float]:
        best, most = None, 0.0
        for oracle, queue in self.queues.items():
            if queue.rows / oracle.batch_size > most:
                best, most = oracle, queue.rows / oracle.batch_size
        return best, most

    def _has_room(self) -> bool:
        limits = self.limits
        room = limits.open_images if self.held < limits.at_risk else limits.safe_images
        return len(self.open) < room

    def _advance(self, run: _Run, answer: Array | None) -> None:
        try:
            run.ask = run.steps.send(answer)
        except StopIteration as end:
            self._finish(run, end.value)
            return
        limits = self.limits
        limits.stack = max(limits.stack, len(run.ask.stack))
        if self.held > limits.at_risk and run not in self.open[: limits.safe_images]:
            self.parked.append(run)
        else:
            self._enqueue(run)

    def _finish(self, run: _Run, result: T) -> None:
        self.finished.append((run.place, result))
        self.open.remove(run)
        self.held -= run.seconds
        self.saved += run.seconds
        self.limits.at_risk = max(self.limits.at_risk, min(self.saved, LONGEST_AT_RISK))
        while self.parked:
            self._enqueue(self.parked.pop(0))

    def _enqueue(self, run: _Run) -> None:
        queue = self.queues.get(run.ask.oracle) or self.queues.setdefault(run.ask.oracle, _Queue())
        queue.runs.append(run)
        queue.rows += len(run.ask.stack)

    def _serve(self, oracle: Oracle) -> None:
        queue, room = self.queues[oracle], oracle.batch_size
        served, pieces, owners = [], [], []
        while room and queue.runs:
            run = queue.runs[0]
            piece = run.ask.stack[run.taken : run.taken + room]
            run.taken += len(piece)
            room -= len(piece)
            if run.taken == len(run.ask.stack):
                queue.runs.popleft()
            served.append(run)
            pieces.append(piece)
            owners.append((run.ask.detail, len(piece)))
        batch = np.concatenate(pieces, dtype=np.float32)
        queue.rows -= len(batch)
        self._clip(batch)
        answers = oracle.answer(batch, owners)
        self.held += len(batch) / oracle.rate
        start = 0
        for run, (_, rows) in zip(served, owners, strict=True):
            run.answers.append(answers[start : start + rows])
            run.seconds += rows / oracle.rate
            start += rows
            if run.taken == len(run.ask.stack):
                parts, run.answers, run.taken = run.answers, [], 0
                self._advance(run, parts[0] if len(parts) == 1 else np.concatenate(parts))

    def _clip(self, batch: Array) -> None:
        low, high = batch.min(), batch.max()
        if not (math.isfinite(low) and math.isfinite(high)):
            raise QuerybenchError(f"attack {self.name!r} sent an image that is not finite")
        if low < 0 or high > 1:
            batch.clip(0.0, 1.0, out=batch)
