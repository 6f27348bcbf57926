"""OPT, Sign-OPT and Prior-OPT: descend on the boundary's distance along a direction, g(theta)."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from querybench.attacks.estimation import on_sphere
from querybench.attacks.label.bisection import adversarial_start, fools, narrow
from querybench.authoring import Array, Count, Gradient, Positive, Probes, Scores, Search
from querybench.authoring import Subroutine, Task, attack, auto, length, unit

TRAITS = {"norms": ("l2",), "label_only": True, "any_radius": True}
METHOD = "gradient estimation"
TRIES, WALK, DOUBLINGS, HALVINGS = 15, 500, 10, 10


class Ray:
    """The best direction so far, and its radius. `beta` is the size of a probe's turn."""

    def __init__(self, task: Task, beta: float, tolerance: float | None = None) -> None:
        self.task, self.beta, self.tolerance = task, beta, tolerance
        self.theta, self.radius = np.zeros(task.image.shape), math.inf
        self.probed: tuple[float, Array] = math.inf, self.theta

    def along(self, theta: Array) -> Callable[[float], Array]:
        return lambda radius: self.task.image + radius * theta

    def begin(self, draws: int, tolerance: float, doublings: int = 0) -> Subroutine[None]:
        """The best of some random directions, or else that of the usual start."""
        task = self.task
        for _ in range(draws if task.start is None else 0):
            noise = task.noise.normal(*task.image.shape)
            for offset in (noise * 2**doubled for doubled in range(doublings + 1)):
                if (yield from fools(task, task.image + offset)):
                    yield from self._consider(offset, tolerance)
                    break
        if math.isinf(self.radius):
            yield from self._consider((yield from adversarial_start(task)) - task.image, tolerance)

    def _consider(self, offset: Array, tolerance: float) -> Subroutine[None]:
        path, reach = self.along(theta := unit(offset.astype(np.float64))), length(offset)
        if reach <= self.radius or (yield from fools(self.task, path(self.radius))):
            found = yield from narrow(self.task, path, 0.0, min(reach, self.radius), tolerance)
            self.theta, self.radius = (
                (theta, found) if found < self.radius else (self.theta, self.radius)
            )

    def radius_of(self, theta: Array, guess: float, tolerance: float = 0.0) -> Subroutine[float]:
        """OPT's Algorithm 1: walk from the guess until the label turns, and then bisect."""
        path, low, high = self.along(theta), guess, guess
        if (yield from fools(self.task, path(guess))):
            for _ in range(WALK):
                if not (yield from fools(self.task, path(low := 0.99 * low))):
                    break
        else:
            while not (yield from fools(self.task, path(high := 1.01 * high))):
                if high > max(100, 2 * guess):
                    return math.inf
        tolerance = tolerance or self.tolerance or self.beta / 500
        return (yield from narrow(self.task, path, low, high, tolerance))

    def slope(self, turns: Array, tolerance: float = 0.0) -> Subroutine[Array]:
        """The mean of each turn times the finite difference of the radius along it."""
        terms = []
        for turn in turns:
            theta = unit(self.theta + self.beta * turn)
            if (radius := (yield from self.radius_of(theta, self.radius, tolerance))) < math.inf:
                terms.append(turn * ((radius - self.radius) / self.beta))
                self.probed = min(self.probed, (radius, theta), key=lambda each: each[0])
        return np.mean(terms or [0 * self.theta], axis=0)

    def descend(
        self, estimate: Callable[[], Subroutine[Array]], step: float, probes: bool = False
    ) -> Search:
        """Double the step while that pays; if the first did not, quarter it until one does."""
        while True:
            self.probed = math.inf, self.theta
            gradient = yield from estimate()
            best = self.radius, self.theta
            for _ in range(TRIES):
                theta, step = unit(self.theta - step * gradient), 2 * step
                if (radius := (yield from self.radius_of(theta, best[0]))) >= best[0]:
                    break
                best = radius, theta
            for _ in range(TRIES if best[0] == self.radius else 0):
                theta = unit(self.theta - (step := step / 4) * gradient)
                if (radius := (yield from self.radius_of(theta, best[0]))) < best[0]:
                    best = radius, theta
                    break
            self.radius, self.theta = self.probed if probes and self.probed[0] < best[0] else best
            if step < 1e-4:
                step, self.beta = 1.0, max(self.beta / 10, 1e-8)


@attack(
    **TRAITS,
    method=METHOD,
    paper="Cheng et al., Query-Efficient Hard-label Black-box Attack (2019)",
)
def opt(
    task: Task, samples: Count = 10, step: Positive = 0.2, beta: Positive = 1e-3, draws: Count = 100
) -> Search:
    """Algorithm 2: each probe is a whole search for the boundary."""
    ray = Ray(task, beta)

    def estimate() -> Subroutine[Array]:
        return ray.slope(on_sphere(task.noise.normal(samples, *task.image.shape), 1))

    yield from ray.begin(draws, 1e-5)
    yield from ray.descend(estimate, step, probes=True)


def _outward(task: Task) -> Callable[[Array], Any]:
    """+1 where a turn has moved the boundary away."""
    return lambda predicted: np.where(task.is_adversarial(predicted), -1, 1)


@attack(**TRAITS, method=METHOD, paper="Cheng et al., Sign-OPT (2020)", stack=200, on_grid=True)
def sign_opt(
    task: Task,
    samples: Count = 200,
    step: Positive = 0.2,
    beta: Positive = 1e-3,
    draws: Count = 100,
) -> Search:
    """Algorithm 1: one query tells whether a turn brings the boundary nearer (Eq. 4)."""
    ray = Ray(task, beta)

    def estimate() -> Subroutine[Array]:
        theta, radius, beta = ray.theta.astype(np.float32), ray.radius, ray.beta

        def offsets(noise: Array) -> Array:
            return on_sphere(on_sphere(noise, beta) + theta, radius) - radius * theta

        _, total = yield Probes(ray.along(ray.theta)(radius), samples, offsets, _outward(task))
        return total / (radius * beta * samples)

    yield from ray.begin(draws, 1e-3)
    yield from ray.descend(estimate, step)


@attack(
    **TRAITS,
    gradients="surrogate",
    method=f"transfer, {METHOD}",
    paper="Ma et al., Boosting Ray Search Procedure of Hard-label Attacks with Transfer-based "
    "Priors (2025)",
    stack=200,
)
def prior_opt(
    task: Task,
    form: Literal["opt", "sign"] = "opt",
    samples: Count = 200,
    step: Positive = 0.2,
    beta: Positive = 1e-3,
    draws: Count = 100,
    longest: Positive = auto(lambda setup: setup.by_scale(0.1, 0.1, 1.0)),
) -> Search:
    """As Sign-OPT, with each surrogate's own gradient of the radius among the turns."""
    ray, shape = Ray(task, beta, 1e-4 if task.image.size > 10**5 else None), task.image.shape

    def signed_sum(turns: Array) -> Subroutine[Array]:
        points = on_sphere(ray.theta.astype(np.float32) + ray.beta * turns, ray.radius)
        signs = np.where((yield from fools(task, task.image + points)), -1, 1)
        return np.tensordot(signs.astype(np.float32), turns, axes=1)

    def estimate() -> Subroutine[Array]:
        priors = []
        for member in range(task.surrogates):
            priors += [prior] if (prior := (yield from _prior(ray, member))).any() else []
        count = max(1, min(samples, task.image.size // 2) - len(priors))
        turns = orthonormal(
            np.concatenate(
                [np.reshape(priors, (-1, *shape)), task.noise.normal(count, *shape)],
                dtype=np.float32,
            )
        )
        if form == "sign":
            gradient = (yield from signed_sum(turns)) / len(turns)
        else:
            mean = unit((yield from signed_sum(turns[len(priors) :])))
            gradient = yield from ray.slope(np.stack([*turns[: len(priors)], mean]), 0.01)
        return gradient * (longest / max(length(gradient), longest))

    yield from ray.begin(draws, 1e-3, DOUBLINGS)
    yield from ray.descend(estimate, step)


def _prior(ray: Ray, member: int) -> Subroutine[Array]:
    """The turn along which a surrogate's boundary moves away fastest."""
    task, path, low, high = ray.task, ray.along(ray.theta), 0.0, 2 * ray.radius
    for _ in range(HALVINGS):
        fooled = task.is_adversarial((yield Scores(path((low + high) / 2), member)).argmax())
        low, high = (low, (low + high) / 2) if fooled else ((low + high) / 2, high)
    normal = yield Gradient(
        path(high if high < 2 * ray.radius else ray.radius), task.margin, member
    )
    return -unit(normal - np.vdot(normal, ray.theta) * ray.theta)


def orthonormal(vectors: Array) -> Array:
    """Gram and Schmidt's result, by way of Cholesky's factor. Equal priors must not break it."""
    flat = on_sphere(vectors, 1).reshape(len(vectors), -1)
    factor = np.linalg.cholesky((flat @ flat.T).astype(np.float64) + 1e-5 * np.eye(len(flat)))
    return (np.linalg.inv(factor).astype(np.float32) @ flat).reshape(vectors.shape)
