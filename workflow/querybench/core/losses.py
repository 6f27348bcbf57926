"""The losses that attacks maximise, in float64 from logits."""

from typing import Any, ClassVar

import numpy as np

from querybench.core.images import Array

# For one row of so few, a list is several times as fast as NumPy.
FEW_CLASSES = 64


class Loss:
    """Compares one class, the true or the target one, with all the others.

    Up to a positive factor, its slope by the others' logits is their softmax at `sharpness`.
    """

    sharpness: ClassVar[float]

    def __init__(self, chosen: int, classes: int, targeted: bool) -> None:
        self.chosen = chosen
        self.others = np.flatnonzero(np.arange(classes) != chosen)
        self.sign = -1.0 if targeted else 1.0

    def __call__(self, scores: Array) -> Any:
        """The loss of one row of logits, or of each row of a stack."""
        return self.sign * self._gap(scores.T[self.others], scores.T[self.chosen])

    def slope(self, scores: Array) -> Array:
        """The derivative by each of one row's logits, scaled so that it cannot underflow."""
        others = scores[self.others]
        shares = np.exp(self.sharpness * (others - others.max()))
        slope = np.full(len(scores), -self.sign)
        slope[self.others] = shares * (self.sign / shares.sum())
        return slope

    def _gap(self, others: Array, chosen: Any) -> Any:
        raise NotImplementedError


class Margin(Loss):
    """The best other logit minus the true one; targeted, the target's minus the best other."""

    sharpness = 1e6

    def __call__(self, scores: Array) -> Any:
        if scores.ndim > 1 or len(scores) > FEW_CLASSES:
            return super().__call__(scores)
        others = scores.tolist()
        chosen = others.pop(self.chosen)
        return np.float64(self.sign * (max(others) - chosen))

    def _gap(self, others: Array, chosen: Any) -> Any:
        return np.maximum.reduce(others) - chosen


class CrossEntropy(Loss):
    """Minus the true class's log-probability; targeted, the target class's log-probability."""

    sharpness = 1.0

    def soft_margin(self, scores: Array) -> float:
        """Rises with the loss of this row, but is about linear however sure the target is."""
        return self.sign * _log_odds(scores[self.others], scores[self.chosen])

    def _gap(self, others: Array, chosen: Any) -> Any:
        # In this form a confident model's loss stays above zero, and still moves with a probe.
        return np.logaddexp(0.0, _log_odds(others, chosen))


def _log_odds(others: Array, chosen: Any) -> Any:
    return np.logaddexp.reduce(others) - chosen
