"""The fixed rule for how a model is run. It looks at no clock, cache, shard or thread count."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

import torch

from querybench.backends.devices import is_cuda, is_gpu
from querybench.support.replay import Replay

# The smallest and largest batch, and the multiply-adds and the pixel values that one should hold.
CPU_BATCH, GPU_BATCH = (16, 256, 2**32, 2**21), (16, 1024, 2**39, 2**25)
# Multiply-adds a second on two cores, and what the rest of a query costs in their terms.
NOMINAL_RATE, OVERHEAD = 1e11, 5e6
# Exporting takes about five seconds, and saves about a third. Jobs that share a graph pay once.
SECONDS_BEFORE_COMPILING, SECONDS_BEFORE_SHARING = 15, 3


@dataclass(frozen=True)
class Workload:
    """What one job asks of its models. A model's `work` is its multiply-adds for one image.

    With `batch_size` given, nothing is compiled. `plain` leaves models just as they are. `timed`
    has their rates measured. `images` counts those of all shards. Jobs on one target share its
    compiled graph in `graph_file`. `step` is the size of a coarse attack's finest steps, and 0 for
    any other. `lock` is held for each pass, as attacks may use threads. `replay` keeps a service's
    answers.
    """

    device: torch.device
    batch_size: int | None = None
    plain: bool = False
    timed: bool = False
    images: int = 0
    budget: int = 0
    graph_file: Path | None = None
    step: float = 0.0
    replay: Replay | None = None
    lock: threading.RLock = field(default_factory=threading.RLock)

    def batch_for(self, work: int, values: int) -> int:
        least, most, all_work, all_values = GPU_BATCH if is_gpu(self.device) else CPU_BATCH
        fitting = min(max(min(all_work // (work or 1), all_values // values), least), most)
        return self.batch_size or 1 << (fitting.bit_length() - 1)

    def may_compile(self, work: int) -> bool:
        """Whether the job may last long enough. A few images take as long as a small batch."""
        seconds = max(self.images, 8) * self.budget * (work + OVERHEAD) / NOMINAL_RATE
        least = SECONDS_BEFORE_SHARING if self.graph_file else SECONDS_BEFORE_COMPILING
        return self._may_replace and not is_gpu(self.device) and work > 0 and seconds >= least

    @property
    def may_capture(self) -> bool:
        """A CUDA graph takes hardly longer to capture than a pass, so any attack repays it."""
        return self._may_replace and is_cuda(self.device)

    @property
    def _may_replace(self) -> bool:
        return not (self.batch_size or self.plain) and self.budget > 0
