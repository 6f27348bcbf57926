"""What the target and the surrogate share: counting, timing, and running out of memory."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from querybench.engine.folding import Folded, has_convolutions
from querybench.engine.purity import is_pure
from querybench.engine.requests import Array
from querybench.engine.runtime import Network
from querybench.engine.tuning import Choice, Tuner
from querybench.errors import QuerybenchError

SMALLEST_PROBABILITY = 1e-45


class Batched:
    """A model that the scheduler sends batches to."""

    def __init__(self, tuner: Tuner) -> None:
        self.tuner, self.device = tuner, tuner.device
        self.passes = 0
        self.seconds = 0.0
        self.adopt(Choice("plain", tuner.batch_size or 8, 1.0))

    def adopt(self, choice: Choice) -> None:
        self.backend, self.batch_size, self.rate = choice.backend, choice.batch_size, choice.rate

    def answer(self, batch: Array, owners: Sequence[tuple[Any, int]]) -> Array:
        """Answer each row; see `Oracle`."""
        details = [detail for detail, rows in owners for _ in range(rows)]
        with self.tuner.lock:
            start = time.perf_counter()
            answers = self._answer(batch, details)
            self.seconds += time.perf_counter() - start
        return answers

    def _answer(self, batch: Array, details: list[Any]) -> Array:
        raise NotImplementedError

    def _within_memory(self, run: Callable[[slice], Array], rows: int) -> Array:
        """Run on all rows in batches, halving the batch size for good when memory runs out."""
        parts: list[Array] = []
        done = 0
        while done < rows:
            size = min(self.batch_size, rows - done)
            try:
                parts.append(run(slice(done, done + size)))
                done += size
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self.batch_size = size // 2
                torch.cuda.empty_cache()
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _tensor(self, batch: Array) -> torch.Tensor:
        """A copy, because a model may write into its input."""
        if self.device.type == "cuda":
            return torch.from_numpy(batch).pin_memory().to(self.device, non_blocking=True)
        return torch.from_numpy(batch.copy()).to(self.device)

    def _pass(self, network: Network, batch: Array) -> Array:
        with torch.no_grad():
            output = unwrap(network(self._tensor(batch))).detach().cpu().numpy().copy()
        self.passes += len(batch)
        return output

    def _folded(self, network: Network, probe: Array, reference: Array) -> Network | None:
        """The folded form, if the model has one that gives the reference output on the probe."""
        if not isinstance(network, torch.nn.Module) or not has_convolutions(network):
            return None
        folded = Folded(network, self._tensor(probe[:1]))
        self.passes += 1
        try:
            return folded if agree(self._pass(folded, probe), reference) else None
        except RuntimeError:  # `view` refuses channels-last tensors.
            self.passes += len(probe)
            return None

    def _is_pure(self, network: Network, probe: Array) -> bool:
        if not isinstance(network, torch.nn.Module):
            return False
        self.passes += 1
        return is_pure(network, self._tensor(probe[:1]))

    def describe(self) -> dict[str, Any]:
        return {"backend": self.backend, "batch_size": self.batch_size}


def unwrap(output: Any) -> torch.Tensor:
    """A model's output as a tensor. Hugging Face models put theirs in `logits`."""
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | dict):
        raise QuerybenchError(
            f"the model returns a {type(output).__name__}; it must return the scores alone"
        )
    return output if isinstance(output, torch.Tensor) else torch.tensor(np.asarray(output))


def are_probabilities(scores: Array) -> bool:
    return bool((scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-3))


def agree(scores: Array, reference: Array) -> bool:
    """Whether two outputs differ by no more than float32's rounding."""
    tolerance = 2e-5 * np.abs(reference).max(initial=0, where=np.isfinite(reference))
    return scores.shape == reference.shape and np.allclose(scores, reference, 0, tolerance)
