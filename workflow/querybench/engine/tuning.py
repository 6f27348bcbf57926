"""Chooses a backend and a batch size by measurement, once for each model and machine."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
from filelock import FileLock

from querybench.engine.requests import Array
from querybench.engine.runtime import Network, device_name
from querybench.files import cache_folder, read_json, write_json

LARGEST_BATCH = {"cpu": 256, "cuda": 2048}
LARGEST_VALUES = 2**25
SLOWEST_PASS = 0.25


@dataclass(frozen=True)
class Choice:
    """How to run a model, and the images a second that this gave."""

    backend: str
    batch_size: int
    rate: float


@dataclass(frozen=True)
class Tuner:
    """With `batch_size` given, nothing is measured. `plain` runs models just as they are."""

    device: torch.device
    batch_size: int | None = None
    plain: bool = False

    def choose(
        self,
        role: str,
        networks: Sequence[Network],
        backends: Mapping[str, Callable[[Array], object]],
        probe: Array,
    ) -> Choice:
        """The best of the backends, which are listed from the least to the most promising."""
        if self.batch_size or not all(isinstance(n, torch.nn.Module) for n in networks):
            # A bare function has no lasting name, and an uncached choice could differ next time.
            usual = 32 if self.device.type == "cpu" else 256
            return Choice(
                "plain" if self.plain else list(backends)[-1], self.batch_size or usual, 1000.0
            )
        machine = (device_name(self.device), torch.get_num_threads(), torch.__version__)
        identity = repr((role, networks, list(backends), probe.shape[1:], machine))
        path = cache_folder("tuning") / f"{hashlib.sha256(identity.encode()).hexdigest()}.json"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                write_json(path, asdict(self._measure(backends, probe)))
            return Choice(**read_json(path))

    def _measure(self, backends: Mapping[str, Callable[[Array], object]], probe: Array) -> Choice:
        choices = [self._best_size(name, run, probe) for name, run in backends.items()]
        # Within the noise of the measurement, trust the order.
        return _first_near_best(choices[::-1])

    def _best_size(self, name: str, run: Callable[[Array], object], probe: Array) -> Choice:
        largest = min(LARGEST_BATCH[self.device.type], max(1, LARGEST_VALUES // probe[0].size))
        tried: list[Choice] = []
        for size in (2**power for power in range(largest.bit_length())):
            try:
                seconds = _seconds(run, probe[np.arange(size) % len(probe)])
            except torch.OutOfMemoryError:
                if not tried:
                    raise
                break
            tried.append(Choice(name, size, size / seconds))
            past_the_peak = _first_near_best(tried).batch_size <= size // 8
            if seconds > SLOWEST_PASS or past_the_peak:
                break
        return _first_near_best(tried)


def _first_near_best(choices: Sequence[Choice]) -> Choice:
    best = max(choice.rate for choice in choices)
    return next(choice for choice in choices if choice.rate >= 0.96 * best)


def _seconds(run: Callable[[Array], object], batch: Array) -> float:
    """The fastest of a few passes; the first of a new size also builds kernels."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 5 and sum(times) < 0.1):
        start = time.perf_counter()
        run(batch)
        times.append(time.perf_counter() - start)
    return min(times)
