"""SWITCH and its two variants (Ma et al.). Line numbers are those of Algorithm 1."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from querybench.attacks.estimation import on_sphere
from querybench.authoring import Array, Count, Gradient, Note, Positive, Probes, Query, Search
from querybench.authoring import Setup, State, Subroutine, Task, attack, auto

PAPER = "Ma et al., Switching Transferable Gradient Directions (2020)"
TRAITS = {"gradients": "surrogate", "paper": PAPER, "observable": True}


def _step(setup: Setup) -> float:  # Table 15
    if setup.norm == "l2":
        return setup.epsilon / 10
    at_8_levels = 0.01 if setup.scale == "small" and not setup.targeted else 0.003
    return at_8_levels * setup.epsilon / (8 / 255)


@attack(**TRAITS, method="transfer", coarse=True, on_grid=True)
def no_switch(task: Task, step: Positive = auto(_step)) -> Search:
    """Follow the surrogate's gradient, and query only to see whether that worked (Section 4.2)."""
    current = task.image
    while True:
        yield State(current)
        gradient = yield Gradient(current)
        yield Note("direction", (current, gradient))
        current = task.ball.project(current + step * task.ball.steepest(gradient))
        yield Query(current)


@attack(**TRAITS, method="transfer", coarse=True, on_grid=True)
def switch(
    task: Task,
    step: Positive = auto(_step),
    direction: Literal["surrogate", "random"] = "surrogate",
) -> Search:
    """Follow the surrogate's gradient, or its opposite when that scores better (Algorithm 1)."""
    return (yield from _switch(task, step, direction == "random", None))


@attack(**TRAITS, method="transfer, gradient estimation", stack=50, on_device=True, on_grid=True)
def switch_rgf(
    task: Task, step: Positive = auto(_step), samples: Count = 50, sigma: Positive = 1e-4
) -> Search:
    """As SWITCH, but estimate the target's gradient when both ways lower the loss (lines 16-19)."""

    def estimate(current: Array, loss: float) -> Subroutine[Array]:
        offsets = partial(on_sphere, radius=sigma)
        _, gradient = yield Probes(current, samples, offsets, lambda found: task.loss(found) - loss)
        return gradient

    return (yield from _switch(task, step, False, estimate))


def _switch(
    task: Task,
    step: float,
    random: bool,
    estimate: Callable[[Array, float], Subroutine[Array]] | None,
) -> Search:
    ball = task.ball
    current, loss = task.image, task.loss(task.clean_scores)  # Lines 1-2; the loss is Eq. 1 or 2
    while True:
        if not random and not estimate:
            yield State(current)
        gradient = task.noise.normal(*current.shape) if random else (yield Gradient(current))
        yield Note("direction", (current, gradient))
        move = step * ball.steepest(gradient)  # Lines 4-5

        forward = ball.project(current + move)  # Line 6
        forward_loss = task.loss((yield Query(forward)))  # Line 7
        if forward_loss >= loss:  # Lines 8-9
            current, loss = forward, forward_loss
            continue

        backward = ball.project(current - move)  # Line 11
        backward_loss = task.loss((yield Query(backward)))  # Line 12
        turned = backward_loss > forward_loss  # Line 21
        unprojected = current - move if turned else current + move
        yield Note("switch", (loss, forward_loss, backward_loss, unprojected))
        if estimate and backward_loss < loss:  # Lines 13 and 16
            estimated = yield from estimate(current, loss)  # Line 17
            current = ball.project(current + step * ball.steepest(estimated))  # Line 18
            loss = task.loss((yield Query(current, counted=False)))  # Line 19
        else:  # Lines 14, 22 and 24
            current, loss = (backward, backward_loss) if turned else (forward, forward_loss)
