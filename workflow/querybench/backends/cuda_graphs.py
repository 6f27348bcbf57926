"""CUDA graphs: a small batch of a deep model spends its time launching kernels, not in them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from querybench.backends.devices import refusing_reads
from querybench.backends.padding import padded, power_of_two
from querybench.backends.runtime import uncollected

LARGEST_ROWS, LARGEST_VALUES = 256, 2**22
# PyTorch may still point to a graph whose capture was broken off. These hold no memory.
_broken: list[torch.cuda.CUDAGraph] = []


class Replayed:
    """Pads each batch to a power of two. All the small sizes are captured at once, or none.

    `examples` has one row of each input, and `full` is the largest batch. The graphs share their
    memory, so an output must be copied before the next call.
    """

    def __init__(self, function: Callable[..., Any], examples: Sequence[Tensor], full: int) -> None:
        self.function: Callable[..., Tensor] = function
        self.device = examples[0].device
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self._tensors: dict[int, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        most = min(full, LARGEST_ROWS, LARGEST_VALUES // examples[0].numel())
        pool, side = torch.cuda.graph_pool_handle(), torch.cuda.Stream(self.device)
        torch.cuda.synchronize(self.device)
        # Collecting an old graph in the middle of a capture would break it off.
        with uncollected(), torch.cuda.stream(side):
            try:
                # From the largest, in whose memory the others then fit.
                for size in (1 << power for power in reversed(range(most.bit_length()))):
                    self._capture([padded(example, size) for example in examples], pool)
            except BaseException:
                self._release()
                raise

    def __call__(self, *tensors: Tensor) -> Tensor:
        size = power_of_two(rows := len(tensors[0]))
        if size not in self._tensors:
            return self.function(*(padded(tensor, size) for tensor in tensors))[:rows]
        graph, inputs, output = self._tensors[size]
        for fixed, tensor in zip(inputs, tensors, strict=True):
            fixed[:rows].copy_(tensor)
        with torch.cuda.device(self.device):
            graph.replay()
        return output[:rows]

    def _capture(self, inputs: list[Tensor], pool: Any) -> None:
        """`torch.cuda.graph` would also empty the allocator's caches, which takes far longer."""
        # A first pass chooses kernels. It also shows a read, which would break off the capture.
        with refusing_reads():
            self.function(*(tensor.clone() for tensor in inputs))
        torch.cuda.current_stream().synchronize()
        self._graphs.append(graph := torch.cuda.CUDAGraph())
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            output = self.function(*(tensor.clone() for tensor in inputs))
        finally:
            _end_capture(graph, pool)
        self._tensors[len(inputs[0])] = graph, inputs, output

    def _release(self) -> None:
        """At once, as a traceback keeps this object, and with it the graphs' memory."""
        self._tensors.clear()
        while self._graphs:
            self._graphs.pop().reset()


def _end_capture(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    """If it was broken off, the allocator and the random generator may think that it goes on."""
    try:
        graph.capture_end()
    except RuntimeError:
        _broken.append(graph)
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        # Only the end of a whole capture puts the generator right.
        (whole := torch.cuda.CUDAGraph()).capture_begin(capture_error_mode="thread_local")
        torch.zeros(1, device="cuda")
        whole.capture_end()
        raise
