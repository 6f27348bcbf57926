"""What gradients look like: a covariance over a grid of pixels, which the answers improve.

Its smooth part has a variance for each frequency of brightness and of colour, and a weight for each
place. What is learnt are the logarithms of factors on these, over bands and spots.
"""

import math
from functools import cache

import numpy as np

from querybench.attacks.scout.grid import separable
from querybench.authoring import Array, basis, unit

# Each Gaussian part of the usual spectrum: its height, and its width in pixels of 32.
BRIGHTNESS = ((1.0, 0.0), (2.5, 0.7))
COLOUR = ((0.05, 0.0), (0.4, 0.8), (2.0, 2.5))
# The usual weight of a place falls from the middle to this much, over this share of a side.
EDGE, MIDDLE = 0.15, 0.31
# The widths of bands and spots, as shares of all frequencies and of a side.
BANDS, SPOTS, PROBED_BAND = (0.3, 0.12), (0.15, 0.08), 0.2
# How firmly the usual values are held, and the share of each step that is taken.
STRENGTH, PACE = 2.0, 0.35
# Examples count in so many cells a side, and as a whole, with these weights at first.
CELLS, TRUST = 8, np.array([0.4, 0.1], np.float32)


@cache
def _nearness(side: int, width: float) -> Array:
    places = np.arange(side) / side
    return np.exp(-0.5 * (np.subtract.outer(places, places) / width) ** 2).astype(np.float32)


@cache
def _same_parity(side: int) -> Array:
    """A convolution with a stride of two looks more at some rows and columns than at the next."""
    return (np.add.outer(range(side), range(side)) % 2 == 0).astype(np.float32)


@cache
def _usual(channels: int, height: int, width: int) -> tuple[Array, Array]:
    scale = max(1.0, math.sqrt(height * width) / 32)
    waves = np.add.outer(*((math.pi * np.arange(side) / side) ** 2 for side in (height, width)))
    brightness, colour = (
        sum(part * np.exp(-0.5 * waves * (blur * scale) ** 2) for part, blur in parts)
        for parts in (BRIGHTNESS, COLOUR)
    )
    away = np.add.outer(*(np.linspace(-0.5, 0.5, side) ** 2 for side in (height, width)))
    spectrum = np.stack([brightness, *[colour] * (channels - 1)], dtype=np.float32)
    return spectrum, (EDGE + np.exp(-0.5 * away / MIDDLE**2)).astype(np.float32)


def _revised(weight: Array, energies: Array, outputs: int) -> Array:
    """A step of Fisher's scoring, up the marginal likelihood, for the logarithm of a weight.

    The first energies are what its part explains of each output, and the rest of pure chance.
    """
    chance = energies[outputs:]
    excess = energies[:outputs].sum(axis=0) - outputs * chance.mean(axis=0)
    step = (excess - STRENGTH * weight) / (outputs * chance.var(axis=0) / 2 + STRENGTH)
    return weight + (PACE * step).clip(-1, 1)


class Examples:
    """Says that the gradient is like a mix of some given ones, in each cell of the image apart."""

    def __init__(self, gradients: Array, trust: Array) -> None:
        self.cells, self.trust = _cut(gradients), trust

    def __call__(self, stack: Array) -> Array:
        (count, channels, height, width), shares = stack.shape, _cut(stack) @ self.cells.mT
        apart, whole = TRUST * np.exp(self.trust)
        cells = (apart * shares + whole * shares.sum(axis=0)) @ self.cells
        cells = cells.reshape(CELLS, CELLS, count, channels, tall := -(-height // CELLS), -1)
        joined = cells.transpose(2, 3, 0, 4, 1, 5).reshape(count, channels, CELLS * tall, -1)
        return joined[..., :height, :width]

    def learn(self, stack: Array, outputs: int) -> None:
        shares = _cut(stack) @ self.cells.mT
        parts = np.square(shares).sum(axis=(0, 2)), np.square(shares.sum(axis=0)).sum(axis=1)
        self.trust = _revised(self.trust, np.transpose(parts) * TRUST * np.exp(self.trust), outputs)


def _cut(stack: Array) -> Array:
    count, channels, height, width = stack.shape
    if height % CELLS or width % CELLS:
        stack = np.pad(stack, [(0, 0), (0, 0), (0, -height % CELLS), (0, -width % CELLS)])
    cells = stack.reshape(count, channels, CELLS, -(-height // CELLS), CELLS, -1)
    return cells.transpose(2, 4, 0, 1, 3, 5).reshape(CELLS**2, count, -1)


class Prior:
    """The covariance, as a function of a stack. Its smooth part has a trace of about 1."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.examples, sides = shape, dict[int, Examples](), shape[1:]
        self._colours, *self._axes = (basis(side, side) for side in shape)
        self._bands = [[_nearness(side, width) for side in sides] for width in BANDS]
        self._spots = [[_nearness(side, width) for side in sides] for width in SPOTS]
        self._spots.insert(0, [*map(_same_parity, sides)])
        self.bands = [np.zeros(shape, np.float32) for _ in self._bands]
        self.spots = [np.zeros(sides, np.float32) for _ in self._spots]
        self._settle()

    def _settle(self) -> None:
        spectrum, places = _usual(*self.shape)
        spectrum, places = spectrum * np.exp(sum(self.bands)), places * np.exp(sum(self.spots) / 2)
        self.spectrum, self.places = spectrum / spectrum.sum(), places / np.sqrt(np.mean(places**2))

    def _waves(self, stack: Array) -> Array:
        mixed = self._colours @ stack.reshape(*stack.shape[:2], -1)
        return separable(mixed.reshape(stack.shape), *self._axes)

    def _pixels(self, waves: Array) -> Array:
        mixed = separable(waves, *(axis.T for axis in self._axes)).reshape(*waves.shape[:2], -1)
        return (self._colours.T @ mixed).reshape(waves.shape)

    def __call__(self, stack: Array) -> Array:
        smooth = self._pixels(self._waves(stack * self.places) * self.spectrum) * self.places
        return sum((each(stack) for each in self.examples.values()), smooth)

    def show(self, source: int, gradients: Array, weight: float = 1.0) -> None:
        """They take the place of the source's earlier ones, and keep the trust that it earned."""
        earlier = self.examples.get(source)
        trust = earlier.trust if earlier else np.zeros(2, np.float32)
        self.examples[source] = Examples(math.sqrt(weight) * unit(gradients), trust)

    def draw(self, noise: Array) -> Array:
        """From white noise, gradients of the smooth part."""
        return self._pixels(noise * np.sqrt(self.spectrum)) * self.places

    def _around(self, near: list[Array], rng: np.random.Generator) -> Array:
        return np.outer(*(axis[rng.integers(len(axis))] for axis in near))

    def in_a_band(self, image: Array, rng: np.random.Generator) -> Array:
        """What an image has in a random band of frequencies."""
        band = self._around([_nearness(side, PROBED_BAND) for side in self.shape[1:]], rng)
        return self._pixels(self._waves(image[None]) * band)[0]

    def varied(self, noise: Array, rng: np.random.Generator) -> Array:
        """Most of some white noise, kept to a band, a parity or a spot, which shows its weight."""
        for row, kind in zip(noise, rng.random(len(noise)), strict=True):
            if kind < 0.4:
                row[:] = self.in_a_band(row, rng)
            elif kind < 0.6:
                row *= self._around(self._spots[int(kind < 0.5)], rng)
        return noise

    def learn(self, stack: Array, outputs: int) -> None:
        """From pulls on the gradient: those of so many outputs, and then those of chance."""
        waves = self._waves(weighted := stack * self.places)
        by_wave = _by_kind(np.square(waves) * self.spectrum)
        by_place = (weighted * self._pixels(waves * self.spectrum)).sum(axis=1)
        for weights, groups, energies in (
            (self.bands, self._bands, by_wave),
            (self.spots, self._spots, by_place),
        ):
            for number, near in enumerate(groups):
                weights[number] = _revised(weights[number], separable(energies, *near), outputs)
        for each in self.examples.values():
            each.learn(stack, outputs)
        self._settle()

    def imitate(self, offset: Array) -> None:
        """With no scores to learn from, lean towards the bands and spots that an offset uses."""

        def lean(found: Array, usual: Array, near: list[Array]) -> Array:
            own, other = (separable(each / (each.sum() or 1), *near) for each in (found, usual))
            return np.log((own / other).clip(0.02, 50))

        spectrum, places = _usual(*self.shape)
        by_wave, by_place = np.square(self._waves(offset[None])), np.square(offset).sum(axis=0)
        self.bands[1] = 0.8 * lean(_by_kind(by_wave), _by_kind(spectrum[None]), self._bands[1])[0]
        self.spots[:2] = [0.6 * lean(by_place, places**2, near) for near in self._spots[:2]]
        self._settle()


def _by_kind(energies: Array) -> Array:
    """The colours share their weights."""
    pooled = energies.copy()
    pooled[:, 1:] = energies[:, 1:].sum(axis=1, keepdims=True)
    return pooled
