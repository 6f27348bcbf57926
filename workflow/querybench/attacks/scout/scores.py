"""Scout with scores: learn the gradient from every answer, and query corners of the ball."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from querybench.attacks.adaptive.relays import on_labels
from querybench.attacks.scout.answers import Answers, completed
from querybench.attacks.scout.directions import PAPER, Scouting, Sources
from querybench.attacks.scout.grid import Grid, stripes
from querybench.attacks.scout.labels import can_slide, slide
from querybench.attacks.scout.prior import Prior
from querybench.attacks.scout.process import Process
from querybench.authoring import Array, NonNegative, Positive, Query, Search, Subroutine, Task
from querybench.authoring import Whole, attack, clip, lengths, unit

# Blocks grow by one with so many queries, up to a limit.
BLOCK, QUERIES_A_ROW = 20, 6
# The probes' size, for each norm, at first and in the end; and the queries that take it halfway.
HEAT, COOLING = {"linf": (3.0, 0.6), "l2": (4.0, 0.5)}, 30
# The prior learns after so many queries, and whenever they have grown by this factor.
FIRST_LESSON, GROWTH = 8, 1.3
# The surrogate gives so many views, anew whenever the queries have grown by this factor.
VIEWS, REFRESH = 48, 4
# A fine pattern must gain this share of what smooth changes of its size move the scores by.
PATTERN_WINS = 0.5
MOST_VALUES, ENOUGH, NOISY = 2**23, 0.03, 1.5


@attack(
    gradients="surrogate",
    needs_surrogate=False,
    method="transfer, regression",
    paper=PAPER,
    stack=256,
    on_grid=True,
    averages=True,
    uses_start=True,
    version=2,
)
def scout(
    task: Task,
    opening: Whole = 16,
    probe: Positive = 0.25,
    trust: NonNegative = 0.1,
    memory: Annotated[Whole, Field(ge=3)] = 1024,
    jitter: NonNegative = 1.0,
    sources: Sources = "all",
) -> Search:
    """Move towards the corner that the fit likes best, and query where it is in doubt."""
    scouting = Scouting(task, jitter)
    search = yield from _opened(task, scouting, opening, memory)
    due, viewed = FIRST_LESSON, -1
    while True:
        if task.surrogates and sources != "image" and search.done > REFRESH * viewed:
            yield from search.consult(scouting, alone=sources == "surrogate")
            viewed = max(search.done, FIRST_LESSON)
        images = search.block(min(trust, 1.0), probe)
        search.record(images, (yield Query(images)))
        if search.done >= due or search.crowded:
            due = math.ceil(search.done * GROWTH)
            search.learn()
            if search.answers.are_blind() and can_slide(task):
                break
    # Such scores tell no more than labels do.
    del search
    task.stage = "scout_label"
    yield from on_labels(slide(task, task.setup.pixel_radius, jitter=jitter, sources=sources))


def _opened(task: Task, scouting: Scouting, steps: int, memory: int) -> Subroutine["_Search"]:
    """Begins at the surrogate's example, or at fine stripes if those move a large image's scores
    more. Most networks for such images are upset by any stripes, which no gradient foretells.

    Plain blocks would lose the fine pattern of either, so where it helps, they scale it.
    """
    grid, start, scores = Grid(task.image.shape), None, task.clean_scores[None]
    if task.surrogates:
        start = yield from _transferred(task, scouting, steps)
        scores = yield Query(start[None])
    if not grid.same:
        signs = stripes(task.image.shape, task.noise.rng)
        smooth = np.sign(grid.up(Prior(grid.shape).draw(task.noise.normal(2, *grid.shape))))
        striped, *_ = tried = clip(
            task.image + task.setup.pixel_radius * np.stack([signs, *smooth])
        )
        found = yield Query(tried)
        rows = completed(np.vstack([task.clean_scores, scores, found])).clip(-1e30)
        transfer, gain, *others = task.margin(rows[1:]) - task.margin(rows[0])
        if max(gain, transfer) > PATTERN_WINS * np.abs(others).mean():
            if start is None or gain > transfer:
                grid, start, scores = Grid(task.image.shape, signs), striped, found[:1]
            else:
                grid = Grid(task.image.shape, start - task.image)
    search = _Search(task, grid, memory)
    if start is not None:
        search.begin_at(start, scores)
    return search


def _transferred(task: Task, scouting: Scouting, steps: int) -> Subroutine[Array]:
    """On the surrogate, aim at the classes that the target itself finds likely."""
    ball, point = task.ball, task.image
    aim = task.loss if task.targeted else task.cross_entropy.slope(task.clean_scores)
    radius, size = _radius(task), ball.epsilon * (0.25 if ball.norm == "l2" else 0.375)
    yield from scouting.begin(aim, radius)
    for _ in range(steps):
        point = ball.project(point + size * ball.steepest(scouting.heading))
        yield from scouting.steer(point, aim, radius)
    return point


def _radius(task: Task) -> float:
    return task.setup.pixel_radius * math.sqrt(task.image.size)


class _Search:
    """All that is known of one image. Points are offsets from it on the grid, flat and in radii."""

    def __init__(self, task: Task, grid: Grid, memory: int) -> None:
        self.task, self.grid, self.radius = task, grid, _radius(task)
        self.memory = min(max(memory, 8), 4096, max(MOST_VALUES // math.prod(self.grid.shape), 64))
        self.most = max(1, min(BLOCK, self.memory // 4))
        self.prior, self.answers = Prior(self.grid.shape), Answers(task, self.memory)
        self.fit = Process(self.prior, self.memory, task.noise.rng, 0.1 * task.random_target)
        self.centre = self.slope = self._points(task.image[None])[0]
        self.fit.add(self.centre[None])
        self.done = 0
        self.rival, self.shunned, self.milestone = -1, -1, -math.inf

    @property
    def crowded(self) -> bool:
        return self.fit.count + self.most > self.memory

    def _points(self, images: Array) -> Array:
        return self.grid.down((images - self.task.image) / self.radius).reshape(len(images), -1)

    def _offsets(self, points: Array) -> Array:
        return self.grid.up(points.reshape(-1, *self.grid.shape))

    def _corners(self, directions: Array) -> Array:
        """Under l2, what clipping takes from some pixels goes to the others."""
        ball, offsets = self.task.ball, self._offsets(directions)
        if ball.norm == "linf":
            return ball.project(ball.centre + ball.epsilon * np.sign(offsets))
        for _ in range(2):
            images = clip(ball.centre + offsets / lengths(offsets) * ball.epsilon)
            offsets = images - ball.centre
        return images

    def begin_at(self, image: Array, scores: Array) -> None:
        self.centre = self._points(image[None])[0]
        if np.ndim(self.grid.pattern):
            # More or less of the pattern, cell by cell.
            self.prior.show(-2, self.centre.reshape(1, *self.grid.shape))
            self.fit.refit(np.arange(1))
        self.fit.add(self.centre[None])
        self.answers.add(scores)
        self.done = 1

    def record(self, images: Array, scores: Array) -> None:
        self.done += len(images)
        if (answered := ~np.broadcast_to(self.task.refused, len(images))).any():
            self.fit.add(self._points(images[answered]))
            self.answers.add(scores[answered])

    def consult(self, scouting: Scouting, alone: bool) -> Subroutine[None]:
        """Take each surrogate's gradients at the centre, mostly of the nearest rivals' leads."""
        task, rivals, rng = self.task, self.answers.rivals, self.task.noise.rng
        point = clip(task.image + self.radius * self._offsets(self.centre)[0])
        count = max(VIEWS // task.surrogates, VIEWS // 4)
        for member in range(task.surrogates):
            goals = np.zeros((count, task.classes))
            goals[range(count), rivals[(rng.geometric(0.3, count) - 1) % len(rivals)]] = 1
            goals[:, task.margin.chosen] = -1
            found = yield from scouting.views(point, goals, self.radius, count, member)
            found[0] = 2 * unit(scouting.heading)
            self.prior.show(member, self.grid.down(found), 100 if alone else 1)
        self.fit.refit(np.arange(self.fit.count))

    def block(self, trust: float, probe: float) -> Array:
        """A larger block's first query is the fit's own best guess."""
        self._move(trust)
        task, count = self.task, min(self.most, 1 + self.done // QUERIES_A_ROW)
        white = self.prior.varied(task.noise.normal(count, *self.grid.shape), task.noise.rng)
        probes = self.fit.doubts(self.centre, white.reshape(count, -1))
        probes *= self._heat(probe) / lengths(probes)[:, 0, 0]
        probes[0] *= count < 4
        return self._corners(probes + unit(self.slope))

    def _move(self, trust: float) -> None:
        leads, rivals = self.answers.leads(), self.answers.rivals
        now, slopes = self.fit.predict(self.centre, leads - leads[0])
        now += leads[0] - 1e9 * (rivals == self.shunned)
        if self.task.targeted:
            now, slopes = now[:1], np.exp(now.min() - now).astype(np.float32)[None] @ slopes
        steps = self._points(self._corners(slopes)) - self.centre
        best = np.argmax(now + np.vecdot(slopes, steps))
        self.rival, self.slope = rivals[best], slopes[best]
        self.centre = self.centre + trust * self.slope.any() * steps[best]
        self.centre = self.centre.astype(np.float32)

    def _heat(self, probe: float) -> float:
        """Probes must be heard over the noise, and differ as much as a defence demands."""
        (first, last), task = HEAT[self.task.ball.norm], self.task
        heat = probe * (last + (first - last) / (1 + self.done / COOLING))
        apart = min((1.1 * task.least_step / task.setup.pixel_radius) ** 2, 1.7)
        alike = math.cos(math.pi * apart / 4) if task.ball.norm == "linf" else 1 - apart / 2
        return max(heat, min(NOISY * math.sqrt(self.fit.noise), 1.0), math.sqrt(1 / alike - 1))

    def learn(self) -> None:
        """When memory is full, the older half goes, and the gradient that it gave joins the prior.

        If that much gained next to nothing, another rival gets a turn.
        """
        leads, kept = self.answers.leads(), np.arange(self.fit.count)
        self.fit.learn(self.centre, leads - leads[0])
        if self.crowded:
            self.prior.show(-1, self.slope.reshape(1, *self.grid.shape))
            kept, best = np.r_[0, kept[len(kept) // 2 + 1 :]], self.answers.best
            stuck = best - self.milestone <= ENOUGH * abs(best) and not self.task.targeted
            self.shunned, self.milestone = self.rival if stuck else -1, best
        self.fit.refit(kept)
        self.answers.keep(kept)
