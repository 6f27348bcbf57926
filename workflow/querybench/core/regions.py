"""The images that a threat allows."""

import math
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np

from querybench.core.images import Array, as_8bit
from querybench.support.errors import QuerybenchError

type Norm = Literal["l2", "linf", "l0", "patch"]
SPARSE = ("l0", "patch")


def length(vector: Array) -> float:
    """The l2 norm of an array of any shape."""
    return math.sqrt(np.vdot(vector, vector))


def unit(vector: Array) -> Array:
    """Scale to l2 norm 1; zero stays zero."""
    return vector / (length(vector) or 1.0)


def lengths(stack: Array) -> Array:
    """The l2 norm of each of a stack, shaped to scale it by. It is never quite zero."""
    flat = stack.reshape(len(stack), -1)
    return np.sqrt(np.vecdot(flat, flat)).clip(1e-30).reshape(-1, 1, 1, 1)


def clip(images: Array) -> Array:
    """Limit to valid pixels."""
    return images.clip(0.0, 1.0)


class Region(Protocol):
    """All that the engine asks about the images allowed around a clean one."""

    epsilon: float

    def distance(self, images: Array) -> Any:
        """The float64 distance from the clean image to one image, or to each of a stack."""

    def allows(self, distance: Any) -> Any:
        """Whether a distance counts as inside."""

    def on_grid(self, images: Array) -> Array:
        """The nearest 8-bit images that are no further from the clean one."""

    def to_8bit(self, image: Array) -> Array:
        """The nearest 8-bit image, as a PNG holds it, but kept inside if `image` is inside."""


class Ball(Region):
    """The images within `epsilon` of a clean one."""

    def __init__(self, centre: Array, norm: Norm, epsilon: float) -> None:
        self.centre, self.norm, self.epsilon = centre, norm, epsilon

    @cached_property
    def low(self) -> Array:
        return clip(self.centre - self.epsilon)

    @cached_property
    def high(self) -> Array:
        return clip(self.centre + self.epsilon)

    @cached_property
    def _exact_centre(self) -> Array:
        return self.centre.astype(np.float64)

    def distance(self, images: Array) -> Any:
        offsets = (images - self._exact_centre).reshape(*images.shape[:-3], -1)
        if self.norm == "l2":
            return np.sqrt(np.vecdot(offsets, offsets))
        return np.abs(offsets).max(axis=-1)

    def allows(self, distance: Any) -> Any:
        """In float32, `x + 8/255` overshoots a little."""
        return distance <= self.epsilon * (1 + 1e-5) + 1e-7

    def resized(self, epsilon: float) -> "Ball":
        return Ball(self.centre, self.norm, epsilon)

    def steepest(self, gradient: Array) -> Array:
        """The step of norm 1 that gains most along a gradient, or along each of a stack."""
        if self.norm != "l2":
            return np.sign(gradient)
        return gradient / lengths(gradient) if gradient.ndim == 4 else unit(gradient)

    def project(self, image: Array) -> Array:
        """Move an image, or each of a stack, into the ball and then into [0, 1]."""
        if self.norm == "linf":
            return np.minimum(np.maximum(image, self.low), self.high)
        offset = image - self.centre
        if image.ndim == 4:
            return clip(self.centre + offset * np.minimum(self.epsilon / lengths(offset), 1))
        distance = length(offset)
        if distance > self.epsilon:
            image = self.centre + offset * (self.epsilon / distance)
        return clip(image)

    def round_inward(self, images: Array) -> Array:
        """Round to 8 bits, and never away from the clean image."""
        levels = images * 255
        # A pixel that is on the grid but for float32's rounding must keep its level.
        down, up = np.floor(levels + 1e-3), np.ceil(levels - 1e-3)
        return np.where(images > self.centre, down, up).astype(np.float32) / 255

    def on_grid(self, images: Array) -> Array:
        """Rounding every pixel inward would give away much of a small radius. So those that are
        nearest to the next level go out to it, as far as the image's distance allows."""
        images = clip(images)
        levels, centre = np.rint(self.round_inward(images) * 255), self._exact_centre * 255
        wanted, inward = ((x - centre).reshape(-1, centre.size) for x in (images * 255.0, levels))
        outward, short = inward + np.sign(wanted), np.abs(wanted) - np.abs(inward)
        if self.norm == "linf":
            reach = np.abs(wanted).max(axis=1, keepdims=True)
            moved = (short > 0.5) & (np.abs(outward) <= reach + 1e-4)
        else:
            moved = short > 1e-3
            for row in np.flatnonzero(moved.any(axis=1)):
                order = np.argsort(-short[row].astype(np.float32))
                costs = np.cumsum((outward[row] ** 2 - inward[row] ** 2)[order])
                slack = wanted[row] @ wanted[row] - inward[row] @ inward[row]
                moved[row, order[costs > slack]] = False
        return (levels + (np.sign(wanted) * moved).reshape(levels.shape)).astype(np.float32) / 255

    def to_8bit(self, image: Array) -> Array:
        inside = self.allows(self.distance(image))
        for share in (1.0, 0.995, 0.98, 0.9):
            rounded = as_8bit(self.centre + share * (image - self.centre))
            if not inside or self.allows(self.distance(rounded)):
                return rounded
        return self.round_inward(image)


class AnyBall(Ball):
    """For an attack whose one search serves every radius, and so must depend on none."""

    def __init__(self, centre: Array, norm: Norm, _: float) -> None:
        self.centre, self.norm = centre, norm

    def __getattr__(self, name: str) -> Any:
        if name == "epsilon":
            raise QuerybenchError("an attack with `any_radius` cannot use epsilon, or project")
        raise AttributeError(name)


class Sparse(Ball):
    """Any change to `epsilon` pixels (l0), or inside one square with that side (patch)."""

    def distance(self, images: Array) -> Any:
        changed = (images != self.centre).any(axis=-3)
        if self.norm == "l0":
            return changed.sum(axis=(-2, -1)).astype(np.float64)
        return np.maximum(_span(changed.any(axis=-1)), _span(changed.any(axis=-2)))

    def allows(self, distance: Any) -> Any:
        return distance <= self.epsilon

    def on_grid(self, images: Array) -> Array:
        rounded = np.rint(clip(images) * 255).astype(np.float32) / 255
        return np.where(images == self.centre, self.centre, rounded)

    def to_8bit(self, image: Array) -> Array:
        return self.on_grid(image)

    def steepest(self, gradient: Array) -> Array:
        raise QuerybenchError(f"the {self.norm} threat has no steepest step, and no projection")

    def project(self, image: Array) -> Array:
        return self.steepest(image)


def _span(marked: Array) -> Any:
    """From the first mark to the last, along the last axis."""
    ends = marked.argmax(axis=-1) + marked[..., ::-1].argmax(axis=-1)
    return marked.any(axis=-1) * (marked.shape[-1] - ends).astype(np.float64)


def region_around(centre: Array, norm: Norm, epsilon: float) -> Ball:
    kind = Sparse if norm in SPARSE else AnyBall if math.isnan(epsilon) else Ball
    return kind(centre, norm, epsilon)
