"""Chooses a backend and a batch size by measurement, once for each model and machine."""

import hashlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import torch
from filelock import FileLock

from querybench.engine.requests import Array
from querybench.engine.runtime import Network, device_name
from querybench.files import cache_folder, read_json, write_json

LARGEST_BATCH = {"cpu": 256, "cuda": 2048}
LARGEST_VALUES = 2**25
SLOWEST_PASS = 0.06
SECONDS_BEFORE_COMPILING = 3
Trials = Mapping[str, Callable[[Array], object]]


@dataclass(frozen=True)
class Choice:
    """How to run a model, and the images a second that this gave."""

    backend: str
    batch_size: int
    rate: float


@dataclass(frozen=True)
class Tuner:
    """How one run's models are to be run.

    With `batch_size` given, nothing is measured or compiled. `plain` leaves models just as they
    are. The run's `images` and `budget` decide whether compiling can pay.
    `lock` is held for each pass, as a GPU is served from a thread of its own.
    """

    device: torch.device
    batch_size: int | None = None
    plain: bool = False
    images: int = 0
    budget: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)

    def may_compile(self, rate: float) -> bool:
        """Whether the run may last long enough. A few images take as long as a small batch."""
        seconds = max(self.images, 8) * self.budget / rate
        return not self.batch_size and seconds >= SECONDS_BEFORE_COMPILING

    def choose(
        self, role: str, networks: Sequence[Network], trials: Trials, probe: Array, most: int = 0
    ) -> Choice:
        """The best of the backends, which are listed from the least to the most promising."""
        if self.batch_size or not all(isinstance(n, torch.nn.Module) for n in networks):
            # A bare function has no lasting name, and an uncached choice could differ next time.
            usual = 32 if self.device.type == "cpu" else 256
            return Choice(list(trials)[0 if self.plain else -1], self.batch_size or usual, 1000.0)
        machine = (device_name(self.device), torch.get_num_threads(), torch.__version__)
        identity = repr((role, networks, list(trials), probe.shape[1:], machine))
        path = cache_folder("tuning") / f"{hashlib.sha256(identity.encode()).hexdigest()}.json"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                fits = max(1, LARGEST_VALUES // probe[0].size)
                most = most or min(LARGEST_BATCH[self.device.type], fits)
                found = [_best_size(name, run, probe, most) for name, run in trials.items()]
                write_json(path, asdict(_last_near_best(found, 0.93)))
            return Choice(**read_json(path))


def _best_size(name: str, run: Callable[[Array], object], probe: Array, most: int) -> Choice:
    tried: list[Choice] = []
    for size in sorted({min(4**power, most) for power in range(7)}):
        try:
            seconds = _seconds(run, probe[np.arange(size) % len(probe)])
        except torch.OutOfMemoryError:
            if not tried:
                raise
            break
        tried.append(Choice(name, size, size / seconds))
        level = size >= 64 and tried[-1].rate < 1.15 * max(choice.rate for choice in tried[:-1])
        if level or (seconds > SLOWEST_PASS and size >= torch.get_num_threads()):
            break
    # A larger batch also spreads the engine's own work over more queries.
    return _last_near_best(tried, 0.97)


def _last_near_best(choices: Sequence[Choice], share: float) -> Choice:
    """Within the noise of the measurement, trust the order."""
    best = max(choice.rate for choice in choices)
    return [choice for choice in choices if choice.rate >= share * best][-1]


def _seconds(run: Callable[[Array], object], batch: Array) -> float:
    """The fastest of a few passes; the first of a new size also builds kernels."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 4 and sum(times) < 0.04):
        start = time.perf_counter()
        run(batch)
        times.append(time.perf_counter() - start)
    return min(times)
