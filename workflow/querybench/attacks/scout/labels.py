"""Scout with labels alone: transfer first, and then slide along the boundary."""

import itertools
import math

import numpy as np

from querybench.attacks.label.bisection import adversarial_start, bisect, line_to
from querybench.attacks.scout.directions import KINDS, PAPER, Scouting, Sources
from querybench.authoring import Array, NonNegative, Positive, Query, Search, Subroutine, Task
from querybench.authoring import attack, clip, length, unit

COOLING = 300
GROWTH = 1.5
CORRECTION = 0.01


@attack(
    norms=("l2",),
    label_only=True,
    any_radius=True,
    gradients="surrogate",
    method="transfer, boundary tracking",
    paper=PAPER,
    stack=8,
    on_grid=True,
)
def scout_label(
    task: Task,
    probe: Positive = 0.2,
    step: Positive = 0.08,
    jitter: NonNegative = 1.0,
    sources: Sources = "all",
) -> Search:
    """Each query is a probe from the boundary. Its answer both turns and scales the offset."""
    scouting, rng = Scouting(task, jitter), task.noise.rng
    kinds = KINDS[sources] + ["spot", "smear"] * (sources != "surrogate")
    outside = yield from _transfer(task, scouting)
    point = (yield from bisect(task, line_to(task, outside), 1 / 32)).astype(np.float32)
    # The classes last seen beyond the boundary, and before it.
    sides = {1: (yield Query(point)), -1: task.label}
    streak = 0
    for done in itertools.count(1):
        offset, cool = point - task.image, 1 / math.sqrt(1 + done / COOLING)
        radius, outward = length(offset), unit(offset)
        goal = np.bincount([sides[1], sides[-1]], [1, -1], task.classes)
        direction = yield from scouting.direction(rng.choice(kinds), point, goal, radius)
        along = unit(direction - np.vdot(direction, outward) * outward) * task.noise.signs(1)

        predicted = yield Query(point + probe * math.sqrt(min(1, 3 * cool)) * radius * along)
        side = 1 if task.is_adversarial(predicted) else -1
        sides[side] = predicted
        # Many equal answers mean that the point has left the boundary, so the correction grows.
        streak = streak + side if streak * side > 0 else side
        correction = CORRECTION * cool * GROWTH ** min(max(abs(streak) - 2, 0), 7)
        # A turn to the better side is expected to gain a little, which is taken at once.
        scale = math.exp(-side * correction - 0.7 * (step * cool) ** 2)
        point = clip(task.image + scale * (offset + side * step * cool * radius * along))


def _transfer(task: Task, scouting: Scouting) -> Subroutine[Array]:
    """The surrogate's examples at growing radii, until one works or the usual start is nearer."""
    side = math.sqrt(task.image.size)
    radius, point = 0.002 * side, task.image
    yield from scouting.begin(task.cross_entropy, radius)
    while radius < (0.3 * side if task.start is None else length(task.start - task.image)):
        for _ in range(3):
            offset = point - task.image + 0.4 * radius * unit(scouting.heading)
            point = clip(task.image + radius * unit(offset))
            yield from scouting.steer(point, task.cross_entropy, radius)
        if task.is_adversarial((yield Query(point))):
            return point
        radius *= GROWTH
    return (yield from adversarial_start(task))
