"""Scout: transfer first, and then search with all that the target has said so far."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from querybench.attacks.score.square import propose
from querybench.attacks.scout.directions import KINDS, PAPER, Scouting, Sources
from querybench.attacks.scout.regression import Regression
from querybench.authoring import Array, NonNegative, Positive, Query, Search, Task, Whole
from querybench.authoring import attack, length

COOLING = 100
PATIENCE, ENOUGH = 250, 0.03


@attack(gradients="surrogate", method="transfer, regression", paper=PAPER, stack=64, on_grid=True)
def scout(
    task: Task,
    opening: Whole = 16,
    probe: Positive = 0.25,
    trust: NonNegative = 0.5,
    memory: Annotated[Whole, Field(ge=3)] = 256,
    jitter: NonNegative = 1.0,
    sources: Sources = "all",
) -> Search:
    """Step along a gradient fitted to past queries, and add a probe that teaches the fit more."""
    scouting, ball, lead = Scouting(task, jitter), task.ball, task.cross_entropy.soft_margin
    radius = ball.epsilon * (math.sqrt(task.image.size) if ball.norm == "linf" else 1)
    kinds = KINDS[sources] + ["square"] * (sources != "surrogate")
    for handicap in _handicaps(task):
        # On the surrogate, aim at the classes that the target itself finds likely.
        aim = task.loss if task.targeted else task.cross_entropy.slope(task.clean_scores + handicap)
        yield from scouting.begin(aim, radius)
        candidate = task.image
        for _ in range(opening):
            step = ball.epsilon * (0.25 if ball.norm == "l2" else 0.375)
            candidate = ball.project(candidate + step * ball.steepest(scouting.heading))
            yield from scouting.steer(candidate, aim, radius)

        fit = Regression(memory, candidate.shape, lead(task.clean_scores + handicap))
        choice, reach, milestone = _Choice(len(kinds)), 0.0, -math.inf
        for done in itertools.count(1):
            answer = (yield Query(candidate)) + handicap
            surprise = fit.add((candidate - task.image) / radius, lead(answer))
            choice.reward(surprise**2 / (reach**2 + 1e-3))
            if fit.best == fit.slot:
                best, scores = candidate, answer
            if done % PATIENCE == 0:
                if task.margin(scores) - milestone <= ENOUGH * abs(task.margin(scores)):
                    break
                milestone = task.margin(scores)

            trusted = best + trust * radius * fit.gradient()
            size = probe / math.sqrt(1 + done / COOLING)
            if ball.norm == "linf":
                # The best points lie at the corners, which only a larger probe can leave.
                trusted, size = task.image + 1.2 * (trusted - task.image), 2.2 * size
            unprobed, kind = ball.project(trusted), kinds[choice.draw(task.noise.rng)]
            if kind == "square":
                side = round(min(best.shape[1:]) * task.noise.rng.uniform(0.08, 0.22))
                candidate = propose(task, unprobed, side)
            else:
                goal = task.cross_entropy.slope(scores)
                direction = yield from scouting.direction(kind, best, goal, radius)
                candidate = ball.project(trusted + size * radius * direction)
            reach = length(candidate - unprobed) / radius


def _handicaps(task: Task) -> Iterator[Array]:
    """What each attempt adds to the scores: at first nothing, and then all but one rival's ruin."""
    none = np.zeros(task.classes)
    others = task.margin.others
    ruins = [
        np.where(np.isin(range(task.classes), (rival, task.label)), 0.0, -1e4)
        for rival in others[np.argsort(-task.clean_scores[others])][1:4]
    ]
    return itertools.cycle([none] if task.targeted else [none, *ruins])


class _Choice:
    """Draws each kind of probe as often as it has lately told the fit something new."""

    def __init__(self, count: int) -> None:
        self.worth = np.ones(count)
        self.last: int | None = None
        self.usual = 0.0

    def draw(self, rng: np.random.Generator) -> int:
        odds = np.cumsum(self.worth + 0.1 * self.worth.mean() + 1e-9)
        self.last = int(odds.searchsorted(rng.random() * odds[-1]))
        return self.last

    def reward(self, news: float) -> None:
        if self.last is not None:
            self.usual = 0.95 * self.usual + 0.05 * news if self.usual else news
            self.worth[self.last] += 0.1 * (
                min(news / (self.usual or 1), 6) - self.worth[self.last]
            )
