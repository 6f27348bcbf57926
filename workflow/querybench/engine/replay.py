"""CUDA graphs: a small batch of a deep model spends its time launching kernels, not in them."""

from collections.abc import Callable

import torch
from torch import Tensor

SIZES = (1, 4, 16, 64)


class Replayed:
    """Pads a small batch to the next of a few sizes, each captured on first use."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    def __call__(self, *tensors: Tensor) -> Tensor:
        rows = len(tensors[0])
        if not (size := next((size for size in SIZES if size >= rows), 0)):
            return self.function(*tensors)
        with torch.cuda.device(tensors[0].device):
            if size not in self.graphs:
                self.graphs[size] = self._capture([t[[0] * size] for t in tensors])
            graph, inputs, output = self.graphs[size]
            for fixed, tensor in zip(inputs, tensors, strict=True):
                fixed[:rows].copy_(tensor)
            graph.replay()
        return output[:rows]

    def _capture(self, inputs: list[Tensor]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        # Kernels are chosen, and workspaces allocated, in passes before the capture.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(2):
                self.function(*(tensor.clone() for tensor in inputs))
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = self.function(*(tensor.clone() for tensor in inputs))
        return graph, inputs, output
