"""Merges the requests of many images into batches. Timing never affects the order."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from querybench.engine.requests import Array
from querybench.errors import QuerybenchError

T = TypeVar("T")
LONGEST_AT_RISK = 150.0
WORTH_OVERLAP = 16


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
    sent: int = 0
    received: int = 0
    answers: list[Array] = field(default_factory=list)
    seconds: float = 0.0


@dataclass(slots=True)
class _Queue:
    runs: deque[_Run] = field(default_factory=deque)
    rows: int = 0


class _Flight(NamedTuple):
    """A batch that has been sent. Each of `shares` is a run and its number of rows."""

    oracle: Oracle
    shares: list[tuple[_Run, int]]
    answers: Callable[[], Array]


class Scheduler(Generic[T]):
    """Drives generators of `Ask`, admitting a new one whenever no batch is full.

    With `overlap`, a second thread serves one batch while attacks prepare the next.
    """

    def __init__(self, limits: Limits, name: str, overlap: bool = False) -> None:
        self.limits, self.name, self.overlap = limits, name, overlap
        self.queues: dict[Oracle, _Queue] = {}
        self.open: list[_Run] = []
        self.parked: list[_Run] = []
        self.flights: deque[_Flight] = deque()
        self.finished: deque[tuple[int, T]] = deque()
        self.held = 0.0
        self.saved = 0.0

    def run(self, episodes: Iterable[Steps[T]]) -> Iterator[tuple[int, T]]:
        """Yield each generator's place and result as it ends."""
        waiting = (_Run(place, steps) for place, steps in enumerate(episodes))
        with ThreadPoolExecutor(1) as server:
            while True:
                oracle, fullness = self._fullest()
                if fullness < 1 and self._has_room() and (run := next(waiting, None)):
                    self.open.append(run)
                    self._advance(run, None)
                elif oracle is not None and (rows := self._rows_to_send(oracle)):
                    self._send(oracle, rows, server)
                elif self.flights:
                    self._receive(self.flights.popleft())
                else:
                    return
                while self.finished:
                    yield self.finished.popleft()

    def _rows_to_send(self, oracle: Oracle) -> int:
        if not self.overlap:
            return 0 if self.flights else oracle.batch_size
        rows = self.queues[oracle].rows
        if not self.flights:
            # Half is kept back, so that the device has work while the other half is answered.
            return min(oracle.batch_size, rows if rows < 2 * WORTH_OVERLAP else (rows + 1) // 2)
        ready = len(self.flights) == 1 and rows >= min(WORTH_OVERLAP, oracle.batch_size)
        return oracle.batch_size if ready else 0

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
        self.limits.stack = max(self.limits.stack, len(run.ask.stack))
        self._enqueue_or_park(run)

    def _enqueue_or_park(self, run: _Run) -> None:
        limits = self.limits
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
        parked, self.parked = self.parked, []
        for waiting in parked:
            self._enqueue_or_park(waiting)

    def _enqueue(self, run: _Run) -> None:
        queue = self.queues.get(run.ask.oracle) or self.queues.setdefault(run.ask.oracle, _Queue())
        queue.runs.append(run)
        queue.rows += len(run.ask.stack)

    def _send(self, oracle: Oracle, room: int, server: Executor) -> None:
        queue = self.queues[oracle]
        shares, pieces, owners = [], [], []
        while room and queue.runs:
            run = queue.runs[0]
            piece = run.ask.stack[run.sent : run.sent + room]
            run.sent += len(piece)
            room -= len(piece)
            if run.sent == len(run.ask.stack):
                queue.runs.popleft()
            shares.append((run, len(piece)))
            pieces.append(piece)
            owners.append((run.ask.detail, len(piece)))
        batch = np.concatenate(pieces, dtype=np.float32)
        queue.rows -= len(batch)
        self._clip(batch)
        answer = partial(oracle.answer, batch, owners)
        self.flights.append(
            _Flight(oracle, shares, server.submit(answer).result if self.overlap else answer)
        )

    def _receive(self, flight: _Flight) -> None:
        answers, rate = flight.answers(), flight.oracle.rate
        self.held += len(answers) / rate
        start = 0
        for run, rows in flight.shares:
            run.answers.append(answers[start : start + rows])
            run.seconds += rows / rate
            run.received += rows
            start += rows
            if run.received == len(run.ask.stack):
                parts, run.answers, run.sent, run.received = run.answers, [], 0, 0
                self._advance(run, parts[0] if len(parts) == 1 else np.concatenate(parts))

    def _clip(self, batch: Array) -> None:
        low, high = batch.min(), batch.max()
        if not (math.isfinite(low) and math.isfinite(high)):
            raise QuerybenchError(f"attack {self.name!r} sent an image that is not finite")
        if low < 0 or high > 1:
            batch.clip(0.0, 1.0, out=batch)
