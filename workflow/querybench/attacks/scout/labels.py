"""Scout with labels alone: find the boundary, and slide along it."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from querybench.attacks.estimation import enlarged
from querybench.attacks.label.bisection import adversarial_start, fools, narrow
from querybench.attacks.scout.directions import PAPER, Scouting, Sources
from querybench.attacks.scout.grid import Grid
from querybench.attacks.scout.prior import Prior
from querybench.authoring import Array, NonNegative, Positive, Query, Search, Subroutine, Task
from querybench.authoring import attack, clip, length, unit

PROBE, STEP = 0.4, 0.2
COOLING, CORRECTION, GROWTH, LESSON = 40, 0.01, 1.5, 32
# Under linf the offset is clipped for each query, and kept at up to so many times that size.
RESERVE, BLOTS = 2.0, 0.2
# How often each kind of probe is drawn.
OWN = {"prior": 0.7, "band": 0.1, "offset": 0.1, "edges": 0.1}
GUIDED = {"loss": 0.6, "mix": 0.6}


@attack(
    label_only=True,
    any_radius=True,
    gradients="surrogate",
    needs_surrogate=False,
    method="transfer, boundary tracking",
    paper=PAPER,
    stack=8,
    on_grid=True,
    averages=True,
    version=2,
)
def scout_label(
    task: Task,
    probe: Positive = PROBE,
    step: Positive = STEP,
    jitter: NonNegative = 1.0,
    sources: Sources = "all",
) -> Search:
    """Each query is a probe from the boundary. Its answer both turns and scales the offset."""
    return (yield from slide(task, 0.0, probe, step, jitter, sources))


def can_slide(task: Task) -> bool:
    """A targeted search needs some way into its class."""
    return task.start is not None or bool(task.surrogates) or not task.targeted


def slide(
    task: Task,
    least: float,
    probe: float = PROBE,
    step: float = STEP,
    jitter: float = 1.0,
    sources: Sources = "all",
    first: Array | None = None,
) -> Search:
    """Radii are root mean squares under l2, and shrink to no less than `least`.

    `first` is an adversarial image to begin at.
    """
    walk, rng = _Walk(task, jitter), task.noise.rng
    offset, radius = yield from walk.begin(first)
    odds = GUIDED if task.surrogates and sources != "image" else {}
    odds = odds if odds and sources == "surrogate" else odds | OWN
    kinds, limits = [*odds], np.cumsum([*odds.values()])
    # The classes last seen beyond the boundary, and before it.
    sides = {1: (yield Query(walk.at(offset, radius))), -1: task.label}
    streak = 0
    for done in itertools.count(1):
        cool, size = 1 / math.sqrt(1 + done / COOLING), length(offset)
        if done % LESSON == 0:
            walk.prior.imitate(walk.grid.down(offset))
        kind = kinds[limits.searchsorted(rng.random() * limits[-1])]
        way = yield from walk.direction(kind, offset, radius, [sides[1], sides[-1]])
        along = unit(way - np.vdot(way, offset) / (size**2 or 1) * offset)
        along *= size if rng.random() < 0.5 else -size

        wide = max(probe * math.sqrt(min(1, 3 * cool)), task.least_step / radius)
        if done % LESSON == 0 and not task.least_step:
            # Probes meet the boundary further out than the point between them does.
            nearer = radius * (1 + wide**2) ** (-0.5 * rng.random())
            yield Query(walk.at(offset, max(nearer, least)))
        predicted = yield Query(walk.at(offset + wide * along, radius))
        if task.refused[0] and task.least_step:
            continue
        sides[side := 1 if task.is_adversarial(predicted) else -1] = predicted
        # Many equal answers mean that the point has left the boundary, so the correction grows.
        streak = streak + side if streak * side > 0 else side
        correction = CORRECTION * cool * GROWTH ** min(max(abs(streak) - 2, 0), 7)
        # A turn to the better side is expected to gain a little, which is taken at once.
        radius *= math.exp(-side * correction - 0.2 * (step * cool) ** 2)
        radius = min(max(radius, least, 1e-9), 1.0)
        offset = walk.kept(offset + side * step * cool * along, radius)


class _Walk:
    """One image's ways to place a query, to begin, and to choose a direction."""

    def __init__(self, task: Task, jitter: float) -> None:
        self.task, self.scouting, self.grid = task, Scouting(task, jitter), Grid(task.image.shape)
        self.prior, self.root = Prior(self.grid.shape), math.sqrt(task.image.size)
        self.round, self._draws = task.ball.norm == "l2", self._drawn()

    def at(self, offset: Array, radius: float) -> Array:
        if not self.round:
            return self.task.image + offset.clip(-radius, radius)
        return self.task.image + offset * (radius * self.root / (length(offset) or 1))

    def kept(self, offset: Array, radius: float) -> Array:
        if self.round:
            return clip(self.at(offset, radius)) - self.task.image
        return offset * min(1, RESERVE * radius * self.root / (length(offset) or 1))

    def _drawn(self) -> Iterator[Array]:
        count = max(1, 2**15 // math.prod(self.grid.shape))
        while True:
            yield from self.grid.up(
                self.prior.draw(self.task.noise.normal(count, *self.grid.shape))
            )

    def direction(
        self, kind: str, offset: Array, radius: float, classes: list[int]
    ) -> Subroutine[Array]:
        if kind == "prior":
            return next(self._draws)
        if kind == "band":
            return self.grid.up(self.prior.in_a_band(self.grid.down(offset), self.task.noise.rng))
        point, goal = (
            clip(self.at(offset, radius)),
            np.bincount(classes, [1, -1], self.task.classes),
        )
        return (yield from self.scouting.direction(kind, point, goal, radius * self.root))

    def begin(self, first: Array | None) -> Subroutine[tuple[Array, float]]:
        """An adversarial offset near the boundary, and its radius."""
        task, start = self.task, self.task.start
        reach = math.inf if start is None else self._size(start - task.image)
        offset = None if first is None else first - task.image
        if offset is not None:
            yield from self._meet_surrogates(self._size(offset))
        elif task.surrogates:
            offset = yield from self._transferred(0.3 if start is None else reach)
        if offset is None and not task.targeted:
            offset = yield from self._stumbled(reach)
        if offset is None:
            offset = (yield from adversarial_start(task)) - task.image
        far = self._size(offset) or 1e-9
        radius = yield from narrow(task, lambda each: self.at(offset, each), 0, far, far / 32)
        return self.kept(offset if self.round else RESERVE * offset, radius), radius

    def _meet_surrogates(self, radius: float) -> Subroutine[None]:
        if self.task.surrogates:
            yield from self.scouting.begin(self.task.cross_entropy, radius * self.root)

    def _size(self, offset: Array) -> float:
        return length(offset) / self.root if self.round else float(np.abs(offset).max())

    def _transferred(self, reach: float) -> Subroutine[Array | None]:
        """The surrogate's examples at growing radii, until one works."""
        task, scouting, radius, point = self.task, self.scouting, 0.002, self.task.image
        yield from self._meet_surrogates(radius)
        while radius < reach:
            for _ in range(3):
                step = unit(task.ball.steepest(scouting.heading)) * (0.4 * radius * self.root)
                point = clip(self.at(point - task.image + step, radius))
                yield from scouting.steer(point, task.cross_entropy, radius * self.root)
            if (yield from fools(task, point)):
                return point - task.image
            radius *= GROWTH
        return None

    def _stumbled(self, reach: float) -> Subroutine[Array | None]:
        """Random directions of many kinds at growing radii, so that the most telling kind wins.

        A model may take all noise for the true class, so some are a few large blots.
        """
        task, rng, radius = self.task, self.task.noise.rng, 0.005
        channels, *sides = self.grid.shape
        while (radius := min(1.05 * radius, 1.0)) < reach:
            if rng.random() < BLOTS:
                way = enlarged(task.noise.normal(channels, *[int(rng.integers(1, 5))] * 2), *sides)
            else:
                way = self.prior.draw(task.noise.normal(1, channels, *sides))
                way = self.prior.varied(way, rng)[0]
            point = self.at(unit(self.grid.up(way)) * (RESERVE * radius * self.root), radius)
            if (yield from fools(task, point)):
                return point - task.image
        return None
