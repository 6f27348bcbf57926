"""Merges the requests of many images into batches. An image's result must not depend on how."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from querybench.backends.devices import Spare
from querybench.backends.resident import Resident, join
from querybench.core.images import Array
from querybench.core.requests import Pending
from querybench.engine.batched import Batched, Each
from querybench.support.errors import QuerybenchError

LONGEST_AT_RISK = 150.0
WORTH_OVERLAP = 16
BITS_OF_ONE = 0x3F800000
# Only on arrays of about this size does NumPy free the interpreter long enough for threads to gain.
WORTH_THREADS = 2**15


@dataclass(slots=True)
class Call:
    """A stack for one model, with the detail that it needs to answer, or `Each` row's."""

    model: Batched
    stack: Array
    detail: Any


type Calls[T] = Generator[Call, Any, T]


@dataclass
class Limits:
    """How many images may be open.

    `memory` is in image-sized arrays, and `stack` the largest stack expected. Once `at_risk`
    seconds of model time are held by unfinished images, only as many go on as could spend
    `worst_case` seconds each in that time, so a kill loses at most twice `at_risk`. The allowance
    grows with finished work, up to LONGEST_AT_RISK. `fewest` images go on in any case. No more are
    opened than a cap makes `affordable`, so that it does not leave them all half done.
    """

    memory: int
    stack: int = 1
    at_risk: float = math.inf
    worst_case: float = 1.0
    fewest: int = 1
    affordable: Callable[[], float] = lambda: math.inf

    @property
    def open_images(self) -> int:
        return max(1, self.memory // (16 + 4 * self.stack))

    @property
    def safe_images(self) -> int:
        safe = self.at_risk / self.worst_case if self.worst_case else math.inf
        return int(min(max(safe, self.fewest), self.open_images))


@dataclass(eq=False, slots=True)
class _Open:
    place: int
    calls: Calls[Any]
    call: Any = None
    rows: int = 0
    sent: int = 0
    answers: list[Array] = field(default_factory=list)
    seconds: float = 0.0


@dataclass(slots=True)
class _Queue:
    runs: deque[_Open] = field(default_factory=deque)
    rows: int = 0
    due: int = 0


class _Batch(NamedTuple):
    """A batch that has been sent. Each of `shares` is a run, its number of rows, and them."""

    model: Batched
    shares: list[tuple[_Open, int, Array]]
    answers: Pending


def _step(run: _Open, answer: Array | None) -> Call | StopIteration:
    try:
        return run.calls.send(answer)
    except StopIteration as end:
        return end


class Scheduler[T]:
    """Drives generators of `Call`, admitting a new one whenever no batch is full.

    A model that overlaps works on one batch while attacks prepare the next. Attacks that handle
    large arrays do so on `workers` threads, and are then taken in the order in which they began.
    """

    def __init__(self, limits: Limits, name: str, workers: int = 1) -> None:
        self.limits, self.name, self.workers = limits, name, workers
        self.pool = ThreadPoolExecutor(workers)
        self.queues: dict[Batched, _Queue] = defaultdict(_Queue)
        self.open: list[_Open] = []
        self.parked: list[_Open] = []
        self.batches: deque[_Batch] = deque()
        self.stepping: deque[tuple[_Open, Future[Call | StopIteration]]] = deque()
        self.finished: deque[tuple[int, T]] = deque()
        self.held = self.saved = 0.0
        self.values = self.steps = self.rows = 0

    def run(self, episodes: Iterable[Calls[T]]) -> Iterator[tuple[int, T]]:
        """Yield each generator's place and result as it ends."""
        waiting = (_Open(place, calls) for place, calls in enumerate(episodes))
        with self.pool:
            while True:
                model, fullness = self._fullest()
                if fullness < 1 and self._has_room() and (run := next(waiting, None)):
                    self.open.append(run)
                    self._accept(run, _step(run, None))
                elif self.stepping and fullness < 1 and len(self.batches) < 2:
                    run, step = self.stepping.popleft()
                    self._accept(run, step.result())
                elif model is not None and (rows := self._rows_to_send(model)):
                    self._send(model, model.portion(rows))
                elif self.batches:
                    self._receive(self.batches.popleft())
                else:
                    return
                while self.finished:
                    yield self.finished.popleft()

    def _rows_to_send(self, model: Batched) -> int:
        rows = self.queues[model].rows
        if not self.batches:
            # Half is kept back, so that the device has work while the other half is answered.
            return (rows + 1) // 2 if model.overlaps and rows >= 2 * WORTH_OVERLAP else rows
        room = len(self.batches) == 1 and model.overlaps and self.batches[0].model.overlaps
        return rows if room and rows >= min(WORTH_OVERLAP, model.batch_size) else 0

    @property
    def _threaded(self) -> bool:
        return self.workers > 1 and self.values > WORTH_THREADS * self.steps

    def _fullest(self) -> tuple[Batched | None, float]:
        best, most = None, 0.0
        for model, queue in self.queues.items():
            fullness = queue.rows / model.batch_size
            if fullness < 1 and model.patience and queue.rows:
                fullness = 1.0 if self.rows >= queue.due else 1e-9
            if fullness > most:
                best, most = model, fullness
        return best, most

    def _has_room(self) -> bool:
        limits = self.limits
        room = limits.open_images if self.held < limits.at_risk else limits.safe_images
        if self.open and len(self.open) + 1 > limits.affordable():
            return False
        return len(self.open) < room and len(self.stepping) < self.workers

    def _accept(self, run: _Open, call: Call | StopIteration) -> None:
        if isinstance(call, StopIteration):
            self._finish(run, call.value)
            return
        run.call, run.rows = call, len(call.stack)
        if run.rows > (limits := self.limits).stack:
            limits.stack = run.rows
        if self.held > limits.at_risk and run not in self.open[: limits.safe_images]:
            self.parked.append(run)
            return
        if not (queue := self.queues[call.model]).rows:
            queue.due = self.rows + call.model.patience
        queue.runs.append(run)
        queue.rows += run.rows

    def _finish(self, run: _Open, result: T) -> None:
        self.finished.append((run.place, result))
        self.open.remove(run)
        self.held -= run.seconds
        self.saved += run.seconds
        self.limits.at_risk = max(self.limits.at_risk, min(self.saved, LONGEST_AT_RISK))
        parked, self.parked = self.parked, []
        for waiting in parked:
            self._accept(waiting, waiting.call)

    def _send(self, model: Batched, rows: int) -> None:
        queue = self.queues[model]
        parts: list[tuple[_Open, int, Any]] = []
        owners, room = {}, rows
        while room > 0:
            run = queue.runs[0]
            if model.whole_requests and run.rows > room and parts:
                break
            piece, detail = run.call.stack, run.call.detail
            if run.sent or (run.rows > room and not model.whole_requests):
                some = slice(run.sent, run.sent + room)
                piece, detail = piece[some], Each(detail[some]) if type(detail) is Each else detail
            run.sent += (size := len(piece))
            owners[run] = detail, size
            room -= size
            if run.sent == run.rows:
                queue.runs.popleft()
            parts.append((run, size, piece))
        rows -= room
        queue.rows -= rows
        self.rows += rows
        queue.due = self.rows + model.patience
        if model.on_gpu:
            parts.sort(key=lambda part: type(part[2]) is Resident)
        batch = join([piece for _, _, piece in parts], model.device)
        if type(batch) is Resident:
            self._clip(batch)
        else:
            self.values, self.steps = self.values + batch.size, self.steps + len(parts)
            if self._threaded and (split := min(rows, self.workers, batch.size // 2**19)) > 1:
                list(self.pool.map(self._clip, np.array_split(batch, split)))
            else:
                self._clip(batch)
            batch = batch.view(Spare)
        pending = model.submit(batch, [owners[run] for run, _, _ in parts])
        self.batches.append(_Batch(model, parts, pending))

    def _receive(self, batch: _Batch) -> None:
        answers, rate, threaded = batch.answers(), batch.model.rate, self._threaded
        self.held += len(answers) / rate
        start = 0
        for run, rows, _ in batch.shares:
            answer = answers[start : start + rows]
            run.seconds += rows / rate
            start += rows
            if rows < run.rows:
                run.answers.append(answer)
                if sum(map(len, run.answers)) < run.rows:
                    continue
                answer, run.answers = np.concatenate(run.answers), []
            run.sent = 0
            if threaded:
                self.stepping.append((run, self.pool.submit(_step, run, answer)))
            else:
                self._accept(run, _step(run, answer))

    def _clip(self, batch: Any) -> None:
        # Read as a whole number, any float outside [0, 1] exceeds 1.0, so one pass is enough.
        if isinstance(batch, np.ndarray) and batch.view(np.uint32).max() <= BITS_OF_ONE:
            return
        low, high = batch.min(), batch.max()
        if not (math.isfinite(low) and math.isfinite(high)):
            raise QuerybenchError(f"attack {self.name!r} sent an image that is not finite")
        if low < 0 or high > 1:
            batch.clip(0.0, 1.0, out=batch)
