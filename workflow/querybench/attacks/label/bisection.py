"""Steps shared by the label-only attacks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from querybench.authoring import Array, Query, Subroutine, Task, clip, length


def fools(task: Task, images: Array) -> Subroutine[Any]:
    """Whether an image, or each of a stack, is adversarial."""
    return task.is_adversarial((yield Query(images)))


def adversarial_noise(task: Task) -> Subroutine[Array]:
    """The first uniform noise that is adversarial; with one seed, the same for every attack."""
    while True:
        noise = task.noise.uniform(*task.image.shape)
        if (yield from fools(task, noise)):
            return noise


def bisect(task: Task, path: Callable[[float], Array], tolerance: float) -> Subroutine[Array]:
    """The adversarial side of the boundary, on a path that is adversarial at 1 but not at 0."""
    return path((yield from narrow(task, path, 0.0, 1.0, tolerance)))


def narrow(
    task: Task, path: Callable[[float], Array], low: float, high: float, tolerance: float
) -> Subroutine[float]:
    """HopSkipJump's Algorithm 1, for a path that is adversarial at `high` but not at `low`."""
    while high - low > tolerance:
        middle = (low + high) / 2
        if (yield from fools(task, path(middle))):
            high = middle
        else:
            low = middle
    return high


def adversarial_start(task: Task) -> Subroutine[Array]:
    return (yield from adversarial_noise(task)) if task.start is None else task.start


def growing_noise(task: Task, growth: float) -> Subroutine[Array]:
    """The clean image with ever more Gaussian noise, until that is adversarial.

    Clipped, such noise ends as black and white, which a model may give the true class.
    """
    spread = 0.0
    while spread < 2:
        spread += growth
        noisy = clip(task.image + spread * task.noise.normal(*task.image.shape))
        if (yield from fools(task, noisy)):
            return noisy
    return (yield from adversarial_noise(task))


def straight_back(task: Task, far: Array, tolerance: float) -> Subroutine[Array]:
    """The boundary on the line to the clean image, to within an l2 distance."""
    reach = length(far - task.image) or 1.0
    return (yield from bisect(task, line_to(task, far), tolerance / reach))


def line_to(task: Task, far: Array) -> Callable[[float], Array]:
    """The straight path from the clean image to `far`, in float64."""
    clean = task.image.astype(np.float64)
    offset = far - clean
    return lambda share: clean + share * offset
