"""NES, ZO-signSGD and SPSA: three ways to step along a gradient from finite differences."""

import math
from collections import deque
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from querybench.attacks.estimation import Adam
from querybench.authoring import Array, Count, Loss, NonNegative, Positive, Probes, Query, Search
from querybench.authoring import Setup, Subroutine, Task, attack, auto

TRAITS = {"method": "gradient estimation", "on_grid": True}
WINDOW, TOP_K_WINDOW = 5, 20


def _by_threat(l2: tuple[float, float], linf: tuple[float, float], of_epsilon: bool = False) -> Any:
    """Each pair has the value for smaller images, and for large ones."""

    def rule(setup: Setup) -> float:
        value = (l2 if setup.norm == "l2" else linf)[setup.scale == "large"]
        return value * setup.epsilon if of_epsilon else value

    return auto(rule)


NES_STEP, PAIRS = _by_threat((0.5, 0.4), (0.2, 0.2), True), _by_threat((4, 50), (25, 25))
MOMENTUM = _by_threat((0, 0), (0.9, 0.9))
SIGN_STEP = _by_threat((4 / 255, 0.0008), (1 / 6, 0.4), True)
SAMPLES = _by_threat((4, 50), (20, 100))


def _spread(setup: Setup) -> float:
    """SignHunter's benchmark gives its probes a length, rather than a deviation."""
    return setup.by_scale(0.01, 0.01, 0.1) / math.sqrt(math.prod(setup.shape))


def _mirrored(noise: Array) -> Array:
    half = len(noise) // 2
    noise[half : 2 * half] = -noise[:half]
    return noise


def _estimate(
    point: Array, count: int, offsets: Callable[[Array], Array], change: Callable[[Array], Array]
) -> Subroutine[tuple[Array, Array]]:
    """The probes' scores, and the mean of their offsets times the `change` of the loss."""
    scores, total = yield Probes(point, count, offsets, change)
    return scores, total.astype(np.float64) * (np.abs(change(scores)).max() / count)


def _from(loss: Loss, scores: Array) -> Callable[[Array], Array]:
    before = loss(scores)
    return lambda found: loss(found) - before


@attack(
    **TRAITS,
    paper="Ilyas et al., Black-box Adversarial Attacks with Limited Queries and Information (2018)",
    stack=100,
    uses_start=True,
)
def nes(
    task: Task,
    step: Positive = NES_STEP,
    pairs: Count = PAIRS,
    sigma: Positive = auto(lambda setup: _spread(setup) if setup.norm == "l2" else 1e-3),
    momentum: Annotated[NonNegative, Field(lt=1)] = MOMENTUM,
) -> Search:
    """Algorithm 1's estimate. With momentum, the step also halves whenever the loss falls."""

    def offsets(noise: Array) -> Array:
        return sigma * _mirrored(noise)

    if task.start is not None and task.targeted and not _shows(task, task.clean_scores):
        return (yield from _top_k(task, task.start, step, 4 * pairs, offsets))
    ball, loss, least = task.ball, task.cross_entropy, step / 200
    current, scores, heading = task.image, task.clean_scores, np.zeros(task.image.shape)
    window: deque[float] = deque(maxlen=WINDOW)
    while True:
        found, gradient = yield from _estimate(current, 2 * pairs, offsets, _from(loss, scores))
        heading = momentum * heading + (1 - momentum) * gradient
        if momentum and _has_fallen(window, loss(found).mean()):
            step = max(step / 2, least)
        current = ball.project(current + step * ball.steepest(heading)).astype(np.float32)
        scores = yield Query(current, counted=bool(momentum))


def _has_fallen(window: deque[float], loss: float) -> bool:
    window.append(loss)
    if fallen := len(window) == window.maxlen and window[-1] < window[0]:
        window.clear()
    return fallen


def _shows(task: Task, scores: Array) -> Any:
    """The classes that a top-k answer leaves out share its least score."""
    least = scores == scores.min(axis=-1, keepdims=True)
    return ~least[..., task.target_class] | (least.sum(axis=-1) < 2)


def _top_k(
    task: Task, current: Array, step: float, count: int, offsets: Callable[[Array], Array]
) -> Search:
    """Algorithm 2: from an image of the target class, shrink the ball while that class shows."""
    ball, loss, least = task.ball, task.cross_entropy, step / 10
    scale = radius = 1.0 if ball.norm == "linf" else float(ball.distance(current))
    shrink, heading, scores = scale / 2, np.zeros(current.shape), (yield Query(current))
    window: deque[float] = deque(maxlen=TOP_K_WINDOW)
    while True:

        def change(found: Array, before: float = loss(scores)) -> Array:
            return (loss(found) - before) * _shows(task, found)

        found, gradient = yield from _estimate(current, count, offsets, change)
        heading, level = 0.9 * heading + 0.1 * gradient, loss(scores) + change(found).mean()
        if _has_fallen(window, level):
            step = max(step / 2, least)
        size, cut = step, shrink * (level > -0.2 and radius > ball.epsilon)
        while True:
            smaller = ball.resized(max(radius - cut, ball.epsilon))
            candidate = smaller.project(current + size * ball.steepest(heading)).astype(np.float32)
            if _shows(task, answer := (yield Query(candidate))):
                current, scores, radius = candidate, answer, max(radius - cut / 2, ball.epsilon)
                if cut:
                    shrink = max(cut, scale / 10)
                    window.clear()
                break
            if size >= 2 * least:
                size /= 2
            elif cut:
                size, cut = step, cut / 2 * (cut / 2 >= 2e-3 * scale)
            else:
                break


@attack(**TRAITS, paper="Liu et al., signSGD via Zeroth-Order Oracle (2019)", stack=100)
def zo_signsgd(
    task: Task,
    step: Positive = SIGN_STEP,
    samples: Count = SAMPLES,
    sigma: Positive = auto(_spread),
) -> Search:
    """Step along the sign of a one-sided estimate, under l2 too."""
    current, scores = task.image, task.clean_scores
    while True:
        change = _from(task.cross_entropy, scores)
        _, gradient = yield Probes(current, samples, lambda noise: sigma * noise, change)
        current = task.ball.project(current + step * np.sign(gradient))
        scores = yield Query(current)


@attack(
    **TRAITS,
    norms=("linf",),
    paper="Uesato et al., Adversarial Risk and the Dangers of Evaluating Against Weak "
    "Attacks (2018)",
    stack=256,
)
def spsa(task: Task, step: Positive = 0.01, pairs: Count = 128, sigma: Positive = 0.01) -> Search:
    """Algorithm 1: probes of random signs, and Adam's steps."""
    current, scores, adam = task.image, task.clean_scores, Adam(step)
    while True:
        change = _from(task.margin, scores)
        _, gradient = yield from _estimate(
            current, 2 * pairs, lambda noise: sigma * np.sign(_mirrored(noise)), change
        )
        current = task.ball.project(current + adam.step(gradient / sigma**2).astype(np.float32))
        scores = yield Query(current, counted=False)
