"""The losses that attacks maximise, in float64 from logits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Loss:
    """Compares one class, the true or the target one, with all the others."""

    def __init__(self, chosen: int, classes: int, targeted: bool) -> None:
        self.chosen = chosen
        self.others = np.delete(np.arange(classes), chosen)
        self.sign = -1.0 if targeted else 1.0

    def __call__(self, scores: NDArray[Any]) -> Any:
        """The loss of one row of logits, or of each row of a stack."""
        by_class = scores.T
        return self.sign * self._gap(by_class[self.others], by_class[self.chosen])

    def slope(self, scores: NDArray[Any]) -> NDArray[Any]:
        """The derivative by each logit, scaled so that it cannot underflow in float32."""
        slope = np.full(scores.shape, -self.sign)
        slope[..., self.others] = self.sign * self._shares(scores[..., self.others])
        return slope

    def _gap(self, others: NDArray[Any], chosen: Any) -> Any:
        raise NotImplementedError

    def _shares(self, others: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError


class Margin(Loss):
    """The best other logit minus the true one; targeted, the target's minus the best other."""

    def _gap(self, others: NDArray[Any], chosen: Any) -> Any:
        return np.maximum.reduce(others) - chosen

    def _shares(self, others: NDArray[Any]) -> NDArray[Any]:
        return np.arange(others.shape[-1]) == others.argmax(axis=-1, keepdims=True)


class CrossEntropy(Loss):
    """Minus the true class's log-probability; targeted, the target class's log-probability."""

    def _gap(self, others: NDArray[Any], chosen: Any) -> Any:
        # In this form a confident model's loss stays above zero, and still moves with a probe.
        return np.logaddexp(0.0, np.logaddexp.reduce(others) - chosen)

    def _shares(self, others: NDArray[Any]) -> NDArray[Any]:
        shares = np.exp(others - others.max(axis=-1, keepdims=True))
        return shares / shares.sum(axis=-1, keepdims=True)
