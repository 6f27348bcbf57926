"""PyTorch picks kernels by batch size and threads, and they round differently. This hides that."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

PROBES = 8
# From the numbers of some fixed images to all that the model computes for them.
type Probe = Callable[[Tensor], Tensor]


def power_of_two(rows: int) -> int:
    """The least one that is not below `rows`."""
    return 1 << (rows - 1).bit_length()


def padded(tensor: Tensor, rows: int) -> Tensor:
    return torch.cat([tensor, tensor[:1].expand(rows - len(tensor), *tensor.shape[1:])])


class Padded:
    """Gives each image the bits that it gets in a batch of `full`, on a power of two of threads.

    A batch grows to the first power of two, from `least`, at which `probe` shows those bits.
    """

    def __init__(self, function: Callable[..., Any], probe: Probe, full: int, least: int) -> None:
        self.function, self.probe, self.full, self.least = function, probe, full, least
        self._all = torch.get_num_threads()
        self._even = 1 << (self._all.bit_length() - 1)
        self._bits, self.threads_for = cache(self._try), cache(self._threads_for)

    def __call__(self, *tensors: Tensor) -> Tensor:
        size = min(power_of_two(rows := len(tensors[0])), self.full)
        while not (threads := self.threads_for(size)):
            size = min(2 * size, self.full)
        with self._on(threads):
            whole = (padded(tensor, size) if size > rows else tensor for tensor in tensors)
            return self.function(*whole)[:rows]

    def _threads_for(self, size: int) -> int:
        """The most on which this size gives the right bits, or 0."""
        if size < min(self.least, self.full):
            return 0
        right = self._bits(self.full, self._even)
        found = next((n for n in (self._all, self._even) if self._bits(size, n) == right), 0)
        # No padding helps a model that does not repeat itself.
        return found or self._all * (self._try(self.full, self._even) != right)

    def _try(self, size: int, threads: int) -> bytes:
        parts = (torch.arange(PROBES + -PROBES % size) % PROBES).split(size)
        with torch.no_grad(), self._on(threads):
            return (
                torch.cat([self.probe(rows).clone() for rows in parts])[:PROBES].numpy().tobytes()
            )

    @contextmanager
    def _on(self, threads: int) -> Iterator[None]:
        with ExitStack() as stack:
            if threads != self._all:
                torch.set_num_threads(threads)
                stack.callback(torch.set_num_threads, self._all)
            yield
