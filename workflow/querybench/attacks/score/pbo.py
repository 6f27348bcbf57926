"""Bayesian optimisation, with the surrogate's margin as the prior mean."""

import math
from dataclasses import dataclass

import numpy as np

from querybench.attacks.estimation import Adam
from querybench.authoring import Array, Count, Gradient, Query, Scores, Search, Subroutine, Task
from querybench.authoring import attack, clip

FIRST, REFIT, NOISE, DEVIATIONS = 10, 10, 1e-6, 3


def _distances(first: Array, second: Array) -> Array:
    squares = np.vecdot(first, first)[:, None] + np.vecdot(second, second) - 2 * first @ second.T
    return np.sqrt(squares.clip(0), dtype=np.float64)


def _matern(distances: Array, log_length: float, log_amplitude: float) -> tuple[Array, Array]:
    """Matérn's 5/2 kernel, and minus its slope by the distance, over the distance."""
    scaled = math.sqrt(5) * distances / math.exp(log_length)
    falling = np.exp(log_amplitude - scaled)
    slope = 5 / 3 * (1 + scaled) * falling / math.exp(2 * log_length)
    return (1 + scaled + scaled**2 / 3) * falling, slope


@dataclass
class Process:
    """A Gaussian process for what the prior leaves of the `values`.

    `fitted` has the logarithms of its length and amplitude, its constant, and the prior's weight.
    """

    distances: Array
    values: Array
    prior: Array
    fitted: Array

    def __post_init__(self) -> None:
        self.kernel, self.slope = _matern(self.distances, *self.fitted[:2])
        self.noisy = self.kernel + NOISE * np.eye(len(self.values))
        self.inverse = np.linalg.inv(self.noisy)
        self.rest = self.values - self.fitted[3] * self.prior - self.fitted[2]
        self.weights = self.inverse @ self.rest

    @property
    def likelihood(self) -> float:
        return float(-self.rest @ self.weights - np.linalg.slogdet(self.noisy)[1]) / 2

    def climbed(self, start: Array, steps: int, first: bool) -> "Process":
        """Adam's steps up the marginal likelihood. The `first` fit leaves the prior's weight."""
        found, adam = Process(self.distances, self.values, self.prior, start), Adam(0.1)
        for _ in range(steps):
            outer = (np.outer(found.weights, found.weights) - found.inverse) / 2
            by_kernel = [
                np.vdot(outer, found.slope * self.distances**2),
                np.vdot(outer, found.kernel),
            ]
            by_mean = [found.weights.sum(), found.weights @ self.prior * (not first)]
            fitted = found.fitted + adam.step(np.array(by_kernel + by_mean))
            fitted = fitted.clip([-10, -10, -np.inf, 0], [15, 8, np.inf, np.inf])
            found = Process(self.distances, self.values, self.prior, fitted)
        return found

    def bound(self, points: Array, seen: Array) -> tuple[Array, Array]:
        """The upper confidence bound at each point, less the prior; and its gradient."""
        kernel, slope = _matern(_distances(points, seen), *self.fitted[:2])
        solved = kernel @ self.inverse
        deviation = np.sqrt((math.exp(self.fitted[1]) - np.vecdot(solved, kernel)).clip(1e-12))
        pull = (slope * (self.weights - DEVIATIONS * solved / deviation[:, None])).astype(
            np.float32
        )
        gradient = pull @ seen - pull.sum(axis=1, keepdims=True) * points
        return kernel @ self.weights + DEVIATIONS * deviation, gradient


def _standard(values: list[float]) -> Array:
    return (np.array(values) - np.mean(values)) / (np.std(values) or 1)


@attack(
    norms=("linf",),
    gradients="surrogate",
    method="transfer, Bayesian optimisation",
    paper="Cheng et al., Efficient Black-box Adversarial Attacks via Bayesian Optimization "
    "Guided by a Function Prior (2024)",
    stack=128,
    coarse=True,
    on_grid=True,
)
def pbo(task: Task, starts: Count = 20, steps: Count = 50, iterations: Count = 1000) -> Search:
    """Algorithm 1: query where the upper confidence bound is highest. Points lie in [-1, 1]."""
    size, epsilon = task.image.size, task.ball.epsilon

    def images(points: Array) -> Array:
        return clip(task.image + epsilon * points.reshape(-1, *task.image.shape))

    def prior_at(points: Array) -> Subroutine[Array]:
        return task.margin((yield Scores(images(points))))

    seen = 2 * task.noise.uniform(FIRST, size) - 1
    values = task.margin((yield Query(images(seen)))).tolist()
    priors, distances = (yield from prior_at(seen)).tolist(), _distances(seen, seen)
    fitted = initial = np.array([math.log(size) / 2, 0, 0, 1])
    for done in range(iterations):
        np.fill_diagonal(distances, 0)
        process = Process(distances, _standard(values), _standard(priors), fitted)
        if done % REFIT == 0:
            fits = (process.climbed(start, steps, not done) for start in (fitted, initial))
            fitted = (process := max(fits, key=lambda fit: fit.likelihood)).fitted
        weight, points = (
            float(fitted[3] / (np.std(priors) or 1)),
            2 * task.noise.uniform(starts, size) - 1,
        )
        for _ in range(steps):
            gradient = (yield Gradient(images(points), task.margin)).reshape(starts, -1)
            gradient = weight * epsilon * gradient + process.bound(points, seen)[1]
            points = (points + 2.5 / steps * np.sign(gradient)).clip(-1, 1)
        found = yield from prior_at(points)
        best = int((weight * found + process.bound(points, seen)[0]).argmax())
        values.append(task.margin((yield Query(images(points[best])[0]))))
        priors.append(found[best])
        seen = np.concatenate([seen, points[best, None]])
        distances = np.pad(distances, (0, 1))
        distances[-1] = distances[:, -1] = _distances(seen[-1:], seen)[0]
