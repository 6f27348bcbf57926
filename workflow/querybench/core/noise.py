"""One image's random stream."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from querybench.core.images import Array
from querybench.support.threads import openmp

CHUNK_VALUES = 2**23
POOL_VALUES = 2**15


class Noise:
    """Random float32 arrays that depend on the seed and the image's index alone.

    `rng` is the NumPy generator behind them, for scalars and permutations.
    """

    def __init__(self, *key: int) -> None:
        self._key = key
        self._pool: Array = np.empty(0, np.float32)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(self._key))

    def _bits(self, count: int) -> Array:
        return self.rng.bit_generator.random_raw((count + 1) // 2).view(np.uint32)[:count]

    def _open_uniform(self, count: int) -> Array:
        # 23 random bits under the exponent of 1.0 make a float in [1, 2) without a conversion.
        bits = self._bits(count)
        bits >>= 9
        bits |= 0x3F800000
        values = bits.view(np.float32)
        values -= np.float32(1 - 2**-24)
        return values

    def uniform(self, *shape: int) -> Array:
        """Uniform values strictly between 0 and 1."""
        return self._open_uniform(math.prod(shape)).reshape(shape)

    def fractions(self) -> Callable[[], float]:
        """Like `rng.random`, in a tenth of the time, as it draws ahead."""
        blocks = (self.rng.random(128).tolist() for _ in itertools.count())
        return itertools.chain.from_iterable(blocks).__next__

    def signs(self, *shape: int) -> Array:
        """Values of -1 or +1."""
        return np.sign(self.uniform(*shape) - 0.5)

    def normal(self, *shape: int) -> Array:
        """Standard normal values."""
        count = math.prod(shape)
        if count >= POOL_VALUES // 2:
            return self._box_muller(count).reshape(shape)
        if count > len(self._pool):
            self._pool = self._box_muller(POOL_VALUES)
        values, self._pool = self._pool[:count], self._pool[count:]
        return values.reshape(shape)

    def _box_muller(self, count: int) -> Array:
        # NumPy runs this as vector code, at twice the speed of its own normal generator.
        pairs = self._open_uniform(count + count % 2).reshape(2, -1)
        radius = np.log(pairs[0])
        radius *= -2
        np.sqrt(radius, out=radius)
        pairs[1] *= 2 * math.pi
        np.cos(pairs[1], out=pairs[0])
        np.sin(pairs[1], out=pairs[1])
        pairs *= radius
        return pairs.reshape(-1)[:count]

    @staticmethod
    def chunks(count: int, *shape: int) -> list[slice]:
        """Cut `count` arrays into stacks of bounded size, which depends on their shape alone."""
        rows = max(1, CHUNK_VALUES // math.prod(shape))
        return [slice(start, min(start + rows, count)) for start in range(0, count, rows)]

    def normal_chunks(self, count: int, *shape: int, size: int = 0) -> Iterator[Array]:
        """`count` standard normal arrays, in bounded stacks. Each may grow to `size` values."""
        for rows in self.chunks(count, size or math.prod(shape)):
            yield self.normal(rows.stop - rows.start, *shape)

    def latin_chunks(self, count: int, *shape: int, size: int = 0) -> Iterator[Array]:
        """As `normal_chunks`, but each coordinate has one value in each of `count` strata."""
        strata = self._permutations(count, math.prod(shape))
        for rows in self.chunks(count, size or math.prod(shape)):
            # Staying 1/1024 of a stratum from its ends keeps rounding from crossing into the next.
            spread = self.uniform(*strata[rows].shape)
            spread *= (1 - 2**-9) * 2 / count
            spread += strata[rows].astype(np.float32) * (2 / count)
            spread += 2**-9 / count - 1
            self._inverse_erf(spread)
            spread *= math.sqrt(2)
            yield spread.reshape(-1, *shape)

    def _permutations(self, count: int, columns: int) -> Array:
        """A permutation of range(count) in each column."""
        # Sorting random keys with the rank in their low bits is far faster than shuffling.
        mask = 2 ** (count - 1).bit_length() - 1
        strata: Any = np.empty((count, columns), np.min_scalar_type(count - 1))
        for part in self.chunks(columns, count):
            keys = self._bits((part.stop - part.start) * count).reshape(-1, count)
            keys &= 0xFFFFFFFF ^ mask
            keys |= np.arange(count, dtype=np.uint32)
            keys.sort(axis=1)
            keys &= mask
            strata[:, part] = keys.astype(strata.dtype).T
        return strata

    def _inverse_erf(self, values: Array) -> None:
        """In place, and on this thread alone: others would go on spinning against the model's."""
        import torch  # Its erfinv is vector code; plans import this file without it.

        with openmp().limit(limits=1):
            torch.from_numpy(values).erfinv_()
