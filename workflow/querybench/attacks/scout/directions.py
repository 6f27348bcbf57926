"""Where Scout's two forms look: a surrogate's gradients through random views, and the image."""

import math
from functools import cached_property
from typing import Literal

import numpy as np

from querybench.attacks.estimation import on_sphere
from querybench.authoring import Array, Gradient, Loss, Subroutine, Task, unit

type Sources = Literal["all", "surrogate", "image"]
PAPER = "This project; see docs/scout.md"
SHIFT, ZOOM, NOISE = 0.08, 0.1, 0.5
VIEWS = 4
MOMENTUM = 0.6
WINDOWED = 0.4


class Scouting:
    """Directions for one image. `jitter` scales how far a view strays from it."""

    def __init__(self, task: Task, jitter: float) -> None:
        self.task, self.rng, self.jitter = task, task.noise.rng, jitter
        self.mirror = False
        self.heading = np.zeros_like(task.image)

    @cached_property
    def features(self) -> Array:
        image, soft = self.task.image, _blurred(self.task.image, 0.7)
        slopes = [np.roll(soft, 1, axis) - np.roll(soft, -1, axis) for axis in (1, 2)]
        return np.stack([unit(each) for each in (image - _blurred(image, 2), *slopes)])

    def begin(self, goal: Loss | Array, radius: float) -> Subroutine[None]:
        """Mirror views only if the surrogate sees them alike, as it does cats but not digits."""
        mirrored = np.arange(2 * VIEWS) % 2 == 1
        views = yield from self._gradients(self.task.image, goal, radius, mirrored)
        plain, flipped = views[~mirrored].mean(axis=0), views[mirrored].mean(axis=0)
        among_plain = (VIEWS * np.vdot(plain, plain) - 1) / (VIEWS - 1)
        self.mirror = bool(self.jitter and np.vdot(plain, flipped) > 0.6 * among_plain)
        self.heading = unit(plain + self.mirror * flipped)

    def steer(self, point: Array, goal: Loss | Array, radius: float) -> Subroutine[None]:
        """Turn `heading` towards the mean gradient of a few views, with momentum."""
        gradient = (yield from self.views(point, goal, radius, VIEWS)).mean(axis=0)
        self.heading = MOMENTUM * self.heading + unit(gradient)

    def direction(self, kind: str, point: Array, goal: Array, radius: float) -> Subroutine[Array]:
        """A new unit direction of one kind. Only that of `loss` has a likely sign."""
        if kind == "edges":
            mix = np.tensordot(self.task.noise.normal(len(self.features)), self.features, axes=1)
            return unit(self._window(0.1) * mix)
        if kind == "offset":
            return unit(self._window(0.08) * (point - self.task.image)) * self.task.noise.signs(1)
        goal = goal if kind == "loss" else self.rng.normal(size=self.task.classes)
        (gradient,) = yield from self.views(point, goal, radius, 1)
        return unit(gradient * self._window(0.15) if self.rng.random() < WINDOWED else gradient)

    def views(
        self, point: Array, goal: Loss | Array, radius: float, count: int, member: int | None = None
    ) -> Subroutine[Array]:
        mirrored = self.rng.random(count) < self.mirror / 2
        return (yield from self._gradients(point, goal, radius, mirrored, member))

    def _gradients(
        self,
        point: Array,
        goal: Loss | Array,
        radius: float,
        mirrored: Array,
        member: int | None = None,
    ) -> Subroutine[Array]:
        """A unit gradient for each view: shifted, zoomed, perhaps mirrored, and a little noisy."""
        zoom, down, across = self.jitter * self.rng.uniform(-1, 1, (3, len(mirrored), 1))
        zoom = np.exp(ZOOM * zoom)
        rows = _resampling(point.shape[1], zoom, SHIFT * down)
        columns = _resampling(
            point.shape[2], np.where(mirrored[:, None], -zoom, zoom), SHIFT * across
        )
        noise = self.task.noise.normal(len(mirrored), *point.shape)
        noise *= self.jitter * NOISE * radius / math.sqrt(point.size)
        gradients = yield Gradient(rows @ point @ columns.mT + noise, goal, member)
        gradients = rows.mT @ gradients @ columns
        # Models agree more about brightness than about colour.
        gradients += gradients.mean(axis=1, keepdims=True)
        return on_sphere(gradients, 1.0)

    def _window(self, width: float) -> Array:
        """A Gaussian bump at a random place; `width` is a share of each side."""
        down, across = (
            np.exp(-0.5 * ((np.arange(side) / side - self.rng.uniform(0.1, 0.9)) / width) ** 2)
            for side in self.task.image.shape[1:]
        )
        return np.outer(down, across).astype(np.float32)


def _resampling(size: int, zoom: Array, shift: Array) -> Array:
    """For each view, the matrix of linear interpolation along one axis, reflected at its ends."""
    places, last = np.arange(size), size - 1
    sources = abs((places - last / 2) * zoom + last / 2 + shift * size)
    sources = last - abs(last - sources)
    return np.maximum(1 - abs(sources[:, None, :, None] - places), 0, dtype=np.float32)


def _blurred(image: Array, sigma: float) -> Array:
    """`sigma` is in pixels of an image 32 high."""
    sigma *= max(1, image.shape[1] / 32)
    gaps = (np.subtract.outer(range(side), range(side)) for side in image.shape[1:])
    rows, columns = (np.exp(-0.5 * (gap / sigma) ** 2) for gap in gaps)
    return (rows / rows.sum(1)[:, None] @ image @ (columns / columns.sum(0))).astype(np.float32)
