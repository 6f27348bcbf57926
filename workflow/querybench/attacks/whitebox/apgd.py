"""The white-box reference: AutoAttack's two gradient attacks. Equations are its paper's."""

from collections.abc import Callable

import numpy as np

from querybench.authoring import Array, Count, Gradient, Loss, Query, Search, Task, Whole
from querybench.authoring import attack, length

DRAWS = 20
# Gives a row of scores its loss, and what to take the gradient of there.
type Objective = Callable[[Array], tuple[float, Loss | Array]]


@attack(
    gradients="target",
    method="white-box gradient",
    paper="Croce and Hein, Reliable Evaluation of Adversarial Robustness (2020)",
)
def apgd(task: Task, steps: Count = 100, rivals: Whole = 9, draws: Count = DRAWS) -> Search:
    """One run on cross-entropy, and then one on the targeted DLR loss for each likely class.

    For a target that answers at random, each gradient is the mean of so many `draws`.
    """
    draws = draws if task.random_target else 1
    yield from _run(task, lambda z: (task.cross_entropy(z), task.cross_entropy), steps, draws)
    likeliest = [each for each in np.argsort(-task.clean_scores).tolist() if each != task.label]
    aims = likeliest if task.target_class is None else [task.target_class]
    for aim in aims[: rivals if task.classes > 2 else 0]:
        yield from _run(task, targeted_dlr(task.label, aim), steps, draws)


def targeted_dlr(label: int, aim: int) -> Objective:  # Eq. 7
    def objective(scores: Array) -> tuple[float, Array]:
        lead = np.bincount([aim, label], [1, -1], len(scores))
        if len(scores) < 4:
            # DLR has no scale for three classes, and cross-entropy alone misses examples.
            return lead @ scores, lead
        spread = np.bincount(np.argsort(-scores)[[0, 2, 3]], [1, -0.5, -0.5], len(scores))
        value = lead @ scores / (spread @ scores + 1e-12)
        slope = lead - value * spread
        return value, slope / np.abs(slope).max(initial=1e-30)

    return objective


def _run(task: Task, objective: Objective, steps: int, draws: int) -> Search:
    """Algorithm 1: steps with momentum, whose size halves when the loss stops rising."""
    ball, shape = task.ball, task.image.shape
    noise = task.noise.normal(*shape) if ball.norm == "l2" else 2 * task.noise.uniform(*shape) - 1
    noise *= ball.epsilon / (length(noise) if ball.norm == "l2" else np.abs(noise).max())
    previous = current = ball.project(task.image + noise)
    loss, goal = objective((yield Query(current)))
    best, size, gap = (loss, current, goal), 2 * ball.epsilon, max(1, steps * 22 // 100)
    checkpoint, rises, halved, best_then = gap, 0, True, loss
    for step in range(1, steps + 1):
        gradients = yield Gradient(np.broadcast_to(current, (draws, *shape)), goal)
        ahead = ball.project(current + size * ball.steepest(gradients.sum(axis=0)))
        if step > 1:  # Eq. 2
            ahead = ball.project(current + 0.75 * (ahead - current) + 0.25 * (current - previous))
        previous, current, before = current, ahead, loss
        loss, goal = objective((yield Query(current)))
        rises += loss > before
        best = (loss, current, goal) if loss > best[0] else best
        if step == checkpoint:  # Conditions 1 and 2 of Section 3.1
            if halved := rises <= 0.75 * gap or (not halved and best[0] <= best_then):
                size, (_, current, goal) = size / 2, best
            gap = max(1, gap - steps * 3 // 100, steps * 6 // 100)
            checkpoint, rises, best_then = step + gap, 0, best[0]
