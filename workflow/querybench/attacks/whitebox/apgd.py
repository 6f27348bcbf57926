"""The white-box reference: AutoAttack's two gradient attacks. Equations are its paper's."""

from collections.abc import Callable

import numpy as np

from querybench.authoring import Array, Count, Gradient, Query, Search, Task, Whole, attack

DRAWS = 20
# Gives each row of scores its loss, and the weights of the logits whose gradient is the loss's.
type Objective = Callable[[Array], tuple[Array, Array]]


@attack(
    gradients="target",
    method="white-box gradient",
    paper="Croce and Hein, Reliable Evaluation of Adversarial Robustness (2020)",
    stack=9,
    ends_by=300,
    version=2,
)
def apgd(task: Task, steps: Count = 100, rivals: Whole = 9, draws: Count = DRAWS) -> Search:
    """One run on cross-entropy, and then one on the targeted DLR loss for each likely class.

    For a target that answers at random, each gradient is the mean of so many `draws`.
    """
    draws, loss = draws if task.random_target else 1, task.cross_entropy
    yield from _runs(task, 1, lambda z: (loss(z), loss.slope(z[0])[None]), steps, draws)
    likeliest = [each for each in np.argsort(-task.clean_scores).tolist() if each != task.label]
    aims = likeliest if task.target_class is None else [task.target_class]
    if aims := aims[: rivals if task.classes > 2 else 0]:
        objective = targeted_dlr(task.label, aims, task.classes)
        yield from _runs(task, len(aims), objective, steps, draws)


def targeted_dlr(label: int, aims: list[int], classes: int) -> Objective:  # Eq. 7
    rows, leads = np.arange(len(aims))[:, None], np.zeros((len(aims), classes))
    leads[rows[:, 0], aims], leads[:, label] = 1, -1

    def objective(scores: Array) -> tuple[Array, Array]:
        if classes < 4:
            # DLR has no scale for three classes, and cross-entropy alone misses examples.
            return np.vecdot(leads, scores), leads
        spreads = np.zeros_like(leads)
        spreads[rows, np.argsort(-scores)[:, [0, 2, 3]]] = 1, -0.5, -0.5
        values = np.vecdot(leads, scores) / (np.vecdot(spreads, scores) + 1e-12)
        slopes = leads - values[:, None] * spreads
        return values, slopes / np.abs(slopes).max(axis=1, keepdims=True, initial=1e-30)

    return objective


def _runs(task: Task, count: int, objective: Objective, steps: int, draws: int) -> Search:
    """Algorithm 1, so many times side by side: steps with momentum, whose size halves when the
    loss stops rising."""
    ball, shape, draw = task.ball, (count, *task.image.shape), task.noise
    noise = (
        ball.steepest(draw.normal(*shape)) if ball.norm == "l2" else 2 * draw.uniform(*shape) - 1
    )
    previous = current = ball.project(task.image + ball.epsilon * noise)
    losses, goals = objective((yield Query(current)))
    best, best_losses, best_goals = current.copy(), losses, goals
    sizes = np.full((count, 1, 1, 1), 2 * ball.epsilon, np.float32)
    checkpoint = gap = max(1, steps * 22 // 100)
    rises, halved, best_then = np.zeros(count), np.ones(count, bool), losses
    for step in range(1, steps + 1):
        if draws == 1:
            gradients = yield Gradient(current, goals)
        else:
            every = yield Gradient(current.repeat(draws, axis=0), goals.repeat(draws, axis=0))
            gradients = every.reshape(count, draws, *shape[1:]).sum(axis=1)
        ahead = ball.project(current + sizes * ball.steepest(gradients))
        if step > 1:  # Eq. 2
            ahead = ball.project(0.75 * ahead + 0.5 * current - 0.25 * previous)
        previous, current, before = current, ahead, losses
        losses, goals = objective((yield Query(current)))
        rises, better = rises + (losses > before), losses > best_losses
        best[better], best_losses = current[better], np.maximum(losses, best_losses)
        best_goals = np.where(better[:, None], goals, best_goals)
        if step == checkpoint:  # Conditions 1 and 2 of Section 3.1
            halved = (rises <= 0.75 * gap) | (~halved & (best_losses <= best_then))
            sizes[halved] /= 2
            current = np.where(halved[:, None, None, None], best, current)
            goals = np.where(halved[:, None], best_goals, goals)
            gap = max(1, gap - steps * 3 // 100, steps * 6 // 100)
            checkpoint, rises, best_then = step + gap, 0 * rises, best_losses
