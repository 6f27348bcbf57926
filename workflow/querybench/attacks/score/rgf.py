"""Random gradient-free estimation and its guided form, with Cheng et al.'s equation numbers."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from querybench.attacks.estimation import on_sphere
from querybench.authoring import Array, Count, Gradient, Positive, Probes, Query, Search, Setup
from querybench.authoring import Subroutine, Task, attack, auto, unit

LARGEST_SIGMA = 1.0
# From a stack of noise to offsets of the given length.
type Directions = Callable[[Array, float], Array]


def _step(setup: Setup) -> float:  # SWITCH's Table 9
    if setup.norm == "l2":
        return setup.epsilon * setup.by_scale(0.1, 0.05, 0.12)
    return setup.epsilon * 0.005 / setup.by_scale(8 / 255, 8 / 255, 0.05)


@attack(
    method="gradient estimation",
    paper="Nesterov and Spokoiny, Random Gradient-Free Minimization of Convex Functions (2017)",
    stack=50,
    on_device=True,
    on_grid=True,
    version=2,
)
def rgf(
    task: Task, step: Positive = auto(_step), samples: Count = 50, sigma: Positive = 1e-4
) -> Search:
    """Estimate the gradient from random probes (Eq. 5), and step along it."""
    return (yield from _ascend(task, step, samples, sigma, guided=False))


@attack(
    gradients="surrogate",
    method="transfer, gradient estimation",
    paper="Cheng et al., Improving Black-box Adversarial Attacks with a Transfer-based "
    "Prior (2019)",
    stack=50,
    on_device=True,
    version=2,
)
def prgf(
    task: Task, step: Positive = auto(_step), samples: Count = 50, sigma: Positive = 1e-4
) -> Search:
    """As RGF, with probes biased towards the surrogate's gradient as far as it proves right."""
    return (yield from _ascend(task, step, samples, sigma, guided=True))


def optimal_bias(cosine: float, dimensions: int, samples: int) -> float:
    """Eq. 12: the lambda with the least error, given the prior's cosine to the gradient."""
    square, total = cosine**2, dimensions + 2 * samples - 2
    if square * total <= 1:
        return 0.0
    if square * total >= 2 * samples - 1:
        return 1.0
    denominator = square**2 * dimensions * total - 2 * square * dimensions * samples + 1
    return (1 - square) * (1 - square * total) / denominator


class _Prober:
    """Finite differences around the current point, along directions of root mean square 1."""

    def __init__(self, task: Task, sigma: float) -> None:
        self.task, self.sigma = task, sigma
        self.point, self.loss = task.image, task.cross_entropy(task.clean_scores)
        self.radius = math.sqrt(task.image.size)

    def change(self, scores: Array) -> Any:
        return self.task.cross_entropy(scores) - self.loss

    def probe(
        self, count: int, sigma: float, directions: Directions = on_sphere
    ) -> Subroutine[tuple[Array, Array]]:
        """How the loss changes along random directions, and Eq. 5's sum of them."""
        scores, gradient = yield Probes(
            self.point, count, lambda noise: directions(noise, sigma * self.radius), self.change
        )
        return self.change(scores), gradient

    def widen(self, changes: Any, growth: float) -> bool:
        """Probes grow until the loss moves, as a quantising defence hides small ones."""
        if unfelt := not changes.any() and self.sigma < LARGEST_SIGMA:
            self.sigma *= growth
        return unfelt


def _ascend(task: Task, step: float, samples: int, sigma: float, guided: bool) -> Search:
    prober = _Prober(task, sigma)
    slope = 0.0
    for iteration in itertools.count():
        widened = iteration % 2 == 0 and prober.sigma != sigma
        if widened and (yield from prober.probe(2, sigma))[0].all():
            prober.sigma = sigma
        if guided:
            if iteration % 10 == 0 or iteration == 3:
                changes, _ = yield from prober.probe(10, prober.sigma)
                slope = math.hypot(*changes) / math.sqrt(10) / prober.sigma  # Eq. 16
            gradient = yield from _guided_estimate(prober, samples, slope)
        else:
            gradient = yield from _estimate(prober, samples)
        prober.point = task.ball.project(prober.point + step * task.ball.steepest(gradient))
        prober.loss = task.cross_entropy((yield Query(prober.point)))


def _estimate(
    prober: _Prober, samples: int, directions: Directions = on_sphere
) -> Subroutine[Array]:
    while True:
        changes, gradient = yield from prober.probe(samples, prober.sigma, directions)
        if not prober.widen(changes, 5):
            return gradient


def _guided_estimate(prober: _Prober, samples: int, slope: float) -> Subroutine[Array]:
    """P-RGF's Algorithm 1. `slope` estimates the norm of the target's gradient."""
    prior = unit((yield Gradient(prober.point, prober.task.cross_entropy)))
    if not prior.any():
        return (yield from _estimate(prober, samples))
    while True:
        change = prober.change((yield Query(prober.point + prober.sigma * (prober.radius * prior))))
        if not prober.widen(change, 2):
            break
    cosine = float(abs(change)) / prober.sigma / max(prober.radius * slope, 1e-300)
    prior = prior if change >= 0 else -prior
    bias = optimal_bias(min(cosine, 1.0), prior.size, samples)
    if bias == 1:
        return prior

    def biased(noise: Array, radius: float) -> Array:  # Their covariance is Eq. 10
        noise -= (noise.reshape(len(noise), -1) @ prior.reshape(-1)).reshape(-1, 1, 1, 1) * prior
        noise = on_sphere(noise, radius * math.sqrt(1 - bias))
        noise += radius * math.sqrt(bias) * prior
        return noise

    return (yield from _estimate(prober, samples, biased))
