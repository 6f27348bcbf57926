"""What the target and the surrogate share: counting, timing, and running out of memory."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from querybench.backends import devices
from querybench.backends.cuda_graphs import Replayed
from querybench.backends.folding import Folded, has_convolutions
from querybench.backends.inspection import Inspection
from querybench.backends.onnx_runner import OnnxRunner
from querybench.backends.outputs import Reader
from querybench.backends.padding import Padded, Probe, power_of_two
from querybench.backends.resident import Resident
from querybench.backends.runtime import Network, expect_large_blocks
from querybench.backends.workload import Workload
from querybench.core.answers import Kind, agree
from querybench.core.images import Array
from querybench.core.requests import Pending
from querybench.engine.probing import varied

type Backend = Callable[..., Any] | OnnxRunner
# Multiply-adds that take a GPU about as long as one more batch, and so the most to pad with.
LAUNCH_WORK = 4e9


class Each(list[Any]):
    """A detail for each row of a request."""


class Batched:
    """A model that answers batches. `seconds` is the time for which its callers were held up.

    A batch that is not full waits until other models have been sent `patience` rows. One that takes
    `whole_requests` is never sent part of a stack, so what it sees of one is the same in any batch.
    """

    _run: Backend
    patience, whole_requests, _writes = 0, False, True

    def __init__(self, workload: Workload) -> None:
        self.workload, self.device = workload, workload.device
        self.on_gpu = devices.is_gpu(self.device)
        self.passes, self.seconds, self.work, self.pure = 0, 0.0, 0, False
        self.backend, self.batch_size, self.rate = "plain", workload.batch_size or 8, math.inf

    @property
    def overlaps(self) -> bool:
        """Whether it works on a batch while its caller goes on."""
        return self.on_gpu or (isinstance(self._run, OnnxRunner) and self._run.lanes > 1)

    def portion(self, rows: int) -> int:
        """How many of the waiting rows to send. Those that would need much padding wait."""
        if rows >= self.batch_size:
            return self.batch_size
        size, run = power_of_two(rows), self._run
        if isinstance(run, Padded):
            return size // 2 if 4 * rows < 3 * size and run.threads_for(size // 2) else rows
        cheap = LAUNCH_WORK / (self.work or 1) if isinstance(run, Replayed) else 0
        return size // 2 if self.on_gpu and size - rows > cheap else rows

    def submit(self, batch: Array, owners: Sequence[tuple[Any, int]]) -> Pending:
        """Start to answer each row. `owners` has each request's detail and its number of rows."""
        details: list[Any] = []
        for detail, rows in owners:
            details += detail if type(detail) is Each else [detail] * rows
        return partial(self._timed, self._timed(partial(self._submit, self._run, batch, details)))

    def answer(self, batch: Array, owners: Sequence[tuple[Any, int]]) -> Array:
        """Submit a batch, and wait for it."""
        return self.submit(batch, owners)()

    def _timed(self, work: Callable[[], Any]) -> Any:
        with self.workload.lock:
            start = time.perf_counter()
            done = work()
            self.seconds += time.perf_counter() - start
        return done

    def _submit(self, backend: Backend, batch: Array, details: list[Any]) -> Pending:
        raise NotImplementedError

    def _in_batches(self, start: Callable[[slice], Pending], rows: int) -> Pending:
        """Halves the batch size for good when memory runs out."""
        parts: list[Pending] = []
        done = 0
        while done < rows:
            size = min(self.batch_size, rows - done)
            try:
                parts.append(start(slice(done, done + size)))
                done += size
                continue
            except Exception as error:
                if size == 1 or not devices.is_out_of_memory(error):
                    raise
            # Out here, the traceback no longer holds the failed pass's tensors.
            self.batch_size = size // 2
            devices.free_memory()
        return parts[0] if len(parts) == 1 else lambda: np.concatenate([part() for part in parts])

    def _tensor(self, batch: Array) -> torch.Tensor:
        if isinstance(batch, Resident):
            return batch.tensor.clone()
        # A pass that runs out of memory is repeated, so even a spare batch must be left as it was.
        return devices.to_device(np.asarray(batch) if self._writes else batch, self.device)

    def _start(self, backend: Backend, *arrays: Array) -> Pending:
        if isinstance(backend, OnnxRunner):
            pending = backend.start(*arrays)
        else:
            with torch.no_grad(), devices.model_stream(self.device):
                pending = self._fetch(backend(*map(self._tensor, arrays)), arrays)
        self.passes += len(arrays[0])
        return pending

    def _fetch(self, output: torch.Tensor, inputs: Sequence[Array]) -> Pending:
        return devices.to_host(output, inputs)

    def _settle(
        self, reader: Reader, probe: Array, classes: int, labels: Array | None, kind: Kind | None
    ) -> None:
        images = self._tensor(np.concatenate([probe, varied(probe, 16)]))
        self.passes += reader.settle(images, self.batch_size, classes, labels, kind)

    def _inspect(self, networks: Sequence[Network], probe: Array) -> None:
        found = [Inspection(network, self._tensor(probe[:1])) for network in networks]
        self.passes += len(found)
        self.work, self.pure = sum(each.work for each in found), all(each.pure for each in found)
        self._writes = any(each.writes for each in found)
        self.batch_size = self.workload.batch_for(self.work, probe[0].size)

    def _folded(
        self, network: Reader, probe: Array, reference: Array, tf32: bool = False
    ) -> Network | None:
        """The folded form, if the model has one that gives the reference output on the probe."""
        if not has_convolutions(network):
            return None
        expect_large_blocks()
        # cuDNN's kernels are for channels first in float32, and for channels last in TF32.
        folded = Folded(network, self._tensor(probe[:1]), channels_last=tf32 or not self.on_gpu)
        self.passes += 1
        try:
            return folded if agree(self._start(folded, probe)(), reference) else None
        except RuntimeError:  # `view` refuses channels-last tensors.
            self.passes += len(probe)
            return None

    def _padded(self, function: Callable[..., Any], probe: Probe, least: int = 1) -> Backend:
        needed = self.pure and self.work and not self.on_gpu
        return Padded(function, probe, self.batch_size, least) if needed else function

    def _replay(
        self, function: Callable[..., Any], inputs: list[Array], holds: Callable[[Backend], bool]
    ) -> None:
        """Use CUDA graphs, if the check passes. A model that cannot be captured runs as it is."""
        if not (self.workload.may_capture and self.pure):
            return
        with suppress(RuntimeError), torch.no_grad():
            examples = [self._tensor(each[:1]) for each in inputs]
            if holds(run := Replayed(function, examples, self.batch_size)):
                self._run, self.backend = run, f"{self.backend}, cuda graphs"

    def _measure(self, probe: Array, detail: Any) -> None:
        """The rate shapes no result: it bounds what a kill loses. A first pass builds kernels."""
        for _ in range(self.workload.timed * (1 + bool(self.work))):
            rows, start = self.batch_size, time.perf_counter()
            self.answer(probe[np.arange(rows) % len(probe)], [(detail, rows)])
            self.rate = rows / (time.perf_counter() - start)
        self.seconds = 0.0

    @property
    def run_as(self) -> dict[str, Any]:
        padded = ", padded" * isinstance(self._run, Padded)
        return {"backend": self.backend + padded, "batch_size": self.batch_size}


class SecondQueue(Batched):
    """The same model on another backend. Its passes and seconds count as the owner's."""

    def __init__(
        self, owner: Batched, backend: Backend, batch_size: int, patience: int = 0
    ) -> None:
        super().__init__(owner.workload)
        self.owner, self._run, self.rate = owner, backend, owner.rate
        self.batch_size, self.patience = min(batch_size, owner.batch_size), patience
        self.whole_requests |= owner.whole_requests

    def _timed(self, work: Callable[[], Any]) -> Any:
        return self.owner._timed(work)

    def _submit(self, backend: Backend, batch: Array, details: list[Any]) -> Pending:
        return self.owner._submit(backend, batch, details)
