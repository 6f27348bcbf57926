"""Blacklight (Li et al., 2022): refuses a query that is much like one of the client's earlier."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from torch import Tensor

from querybench.core.defence import Sender
from querybench.core.images import Array

QUANTUM, HASHES = 50, 50
BASE, MIXER = 0x9E3779B97F4A7C15, np.uint64(0xD6E8FEB86659FD93)
# Fingerprints are compared by so many values of their hashes, and with the latest few first.
SLOTS, LATEST = 2**22, 8


@cache
def _powers(count: int, base: int) -> Array:
    return np.cumprod(np.full(count, base, np.uint64))


def fingerprint(image: Array, salt: Array) -> Array:
    """The largest hashes of the runs of values, once those are salted and quantised."""
    window, stride = (20, 1) if image[0].size <= 112**2 else (50, 25)
    salted = 255 * image.transpose(1, 2, 0).ravel() + salt
    levels = np.rint((salted - 255 * (salted >= 255)) / QUANTUM).astype(np.uint64)
    # A polynomial's value for each run is a difference of two sums, brought to the same power.
    sums = np.cumulative_sum(levels * _powers(len(levels), BASE), include_initial=True)
    window = min(window, len(levels))
    runs = sums[window::stride] - sums[:-window:stride]
    runs *= _powers(len(levels), pow(BASE, -1, 2**64))[::stride][: len(runs)]
    hashes = np.sort(((runs ^ runs >> 32) * MIXER >> 32).astype(np.uint32))
    return hashes[np.r_[True, hashes[1:] != hashes[:-1]]][-HASHES:] % SLOTS


class History:
    """One client's fingerprints. A short one is filled up with a slot that is never marked."""

    def __init__(self, salt: Array) -> None:
        self.salt, self.count = salt, 0
        self.prints = np.full((1, HASHES), SLOTS, np.int32)

    def has_seen(self, image: Array, threshold: int, marks: Array) -> bool:
        """`marks` is all false, before and after."""
        own, earlier = fingerprint(image, self.salt), self.prints[: self.count]
        marks[own] = True
        parts = earlier[-LATEST:], earlier[:-LATEST]
        seen = any((marks.take(part).sum(axis=1) > threshold).any() for part in parts)
        marks[own] = False
        if self.count == len(self.prints):
            self.prints = np.concatenate([self.prints, np.full_like(self.prints, SLOTS)])
        self.prints[self.count, : len(own)] = own
        self.count += 1
        return seen


def blacklight(
    images: Tensor, model: Callable[[Tensor], Tensor], clients: Sequence[Sender], threshold: int
) -> Tensor:
    """A query is stored whether it is refused or not."""
    marks = np.zeros(SLOTS + 1, bool)
    for image, client in zip(images.detach().cpu().numpy(), clients, strict=True):
        if not (memory := client.memory):
            memory["history"] = History(255 * client.rng.random(image.size, np.float32))
        if memory["history"].has_seen(image, threshold, marks):
            client.refuse()
    return model(images)
