"""The engine's own looks at an image, outside the attack's counts."""

import numpy as np

from querybench.engine.ball import clip
from querybench.engine.noise import Noise
from querybench.engine.requests import Array
from querybench.engine.scheduler import Ask, Steps
from querybench.engine.target import VOTES, Target
from querybench.engine.task import Task

OUTWARD = (0.0, 1e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 1e-2, 1e-1)
# Batch size and backend move a logit by about 1e-6 of the largest one.
ROUNDING = 1e-5


def classify(target: Target, image: Array, noise: Noise) -> Steps[Array]:
    """One row of scores, or one for each vote if the target is random."""
    votes = VOTES if target.random else 1
    return (yield Ask(target, np.broadcast_to(image, (votes, *image.shape)), noise))


def fooled(task: Task, scores: Array) -> bool:
    """Whether most of the answers are adversarial."""
    return bool(task.is_adversarial(scores.argmax(axis=1)).mean() > 0.5)


def settle(target: Target, task: Task, example: Array, noise: Noise) -> Steps[Array]:
    """Move an example off the boundary, just far enough to hold alone and in a batch."""
    if target.random:
        return example
    ball = task.ball
    # Without scores the margin cannot be seen, so start where rounding is surely overcome.
    shares = [share for share in OUTWARD if share >= 1e-4 or not target.label_only]
    moved = clip(np.stack([example + share * (example - task.image) for share in shares]))
    if ball.allows(ball.distance(example)):
        moved = moved[ball.allows(ball.distance(moved))]
    if not len(moved):
        return example
    scores = yield Ask(target, moved, noise)
    clear = task.margin(scores) > ROUNDING * np.abs(scores).max(axis=1)
    for candidate in moved[clear]:
        if fooled(task, target.answer(candidate[None].copy(), [(noise, 1)])):
            return candidate.copy()
    return example
