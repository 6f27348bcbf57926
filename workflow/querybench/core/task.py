"""What an attack knows about its image."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from querybench.core.images import Array
from querybench.core.losses import CrossEntropy, Loss, Margin
from querybench.core.noise import Noise
from querybench.core.regions import Norm, Region, region_around


@dataclass(frozen=True)
class Setup:
    """What all images of a job share. An attack's default settings may depend on it."""

    norm: Norm
    epsilon: float
    targeted: bool
    budget: int
    shape: tuple[int, ...]
    seed: int = 0
    quantize: bool = False

    @property
    def scale(self) -> Literal["small", "medium", "large"]:
        """Whether the images are nearest in size to CIFAR's, TinyImageNet's or ImageNet's."""
        pixels = self.shape[1] * self.shape[2]
        return "small" if pixels <= 48**2 else "medium" if pixels <= 112**2 else "large"

    @property
    def pixel_radius(self) -> float:
        """The root mean square of a change that fills the ball."""
        return self.epsilon / (math.sqrt(math.prod(self.shape)) if self.norm == "l2" else 1)

    @property
    def finest_step(self) -> float:
        """The root mean square of Square's last steps: one pixel in 10,000 crosses the ball."""
        return 2 * self.pixel_radius * math.sqrt(max(1e-4, 1 / math.prod(self.shape[1:])))

    def by_scale(self, small: Any, medium: Any, large: Any) -> Any:
        """Choose a value by `scale`."""
        return {"small": small, "medium": medium, "large": large}[self.scale]


@dataclass(frozen=True)
class Case:
    """One image to attack. `index` is its place in the data set, and fixes its random stream."""

    index: int
    image: Array
    label: int
    target_class: int | None = None
    start: Array | None = None


class Task:
    """All that an attack is given. For a label-only attack, `clean_scores` is None.

    An attack that knows its queries so far to be no test of the threat says so in `tested`.
    The engine keeps `queries`, and `refused`: which of the last answers are a defence's refusals.
    An adaptive wrapper sets `least_step`, the root mean square by which queries should differ.
    An attack that is made of others names the one at work in `stage`.
    """

    def __init__(
        self, case: Case, setup: Setup, classes: int, surrogates: int, clean_scores: Any
    ) -> None:
        self.image, self.setup = case.image, setup
        self.label = case.label
        self.target_class = case.target_class
        self.start = case.start
        self.targeted = setup.targeted
        self.random_target, self.labels_only, self.tested = False, False, True
        self.queries, self.least_step, self.stage = 0, 0.0, ""
        self.refused: Array = np.zeros(1, bool)
        self.budget = setup.budget
        self.classes = classes
        self.surrogates = surrogates
        self.clean_scores = clean_scores
        self.ball = region_around(case.image, setup.norm, setup.epsilon)
        self.region: Region = self.ball
        self.noise = Noise(setup.seed, case.index, 0)
        chosen = case.label if case.target_class is None else case.target_class
        self.margin = Margin(chosen, classes, setup.targeted)
        self.cross_entropy = CrossEntropy(chosen, classes, setup.targeted)
        self.loss: Loss = self.cross_entropy if setup.targeted else self.margin

    def is_adversarial(self, predicted: Any) -> Any:
        """Whether a predicted class, or each of an array of them, meets the attack's goal."""
        return predicted == self.target_class if self.targeted else predicted != self.label
