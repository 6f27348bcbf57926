"""The model under attack, as float64 logits whatever it returns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from torch import nn

from querybench.engine.batched import (
    SMALLEST_PROBABILITY,
    Batched,
    agree,
    are_probabilities,
)
from querybench.engine.compiled import forward_backends
from querybench.engine.noise import Noise
from querybench.engine.replay import Replayed
from querybench.engine.requests import Array
from querybench.engine.runtime import Network
from querybench.engine.tuning import Tuner
from querybench.errors import QuerybenchError
from querybench.usercode import blamed

Defence: TypeAlias = Callable[[Array, Sequence[Noise]], Array]
VOTES = 11


class Target(Batched):
    """Finds out on `probe` whether the model gives logits, probabilities or labels, and whether
    it is random. `passes` counts every image that it is shown."""

    def __init__(
        self,
        network: Network,
        probe: Array,
        classes: int,
        tuner: Tuner,
        defence: Defence | None = None,
    ) -> None:
        super().__init__(tuner)
        self.network, self.defence = network, defence
        self._own_noise = Noise(0)
        self._run = network
        with blamed(f"the target failed on images of shape {probe.shape[1:]}"):
            first = self._bare(network, probe)
        self.label_only = _gives_labels(first, len(probe))
        self.probabilities = not self.label_only and are_probabilities(first)
        # Labels beyond those of the data, a refusal for one, share one more class.
        self.classes = classes + 1 if self.label_only else first.shape[1]
        self.random = self._is_random(probe)

        backends = {"plain": network}
        if folded := self._folded(network, probe[: self.batch_size], first[: self.batch_size]):
            backends["folded"] = folded
        self._choose(backends, probe)
        if tuner.may_compile(self.rate) and (faster := self._compiled(probe, first)):
            self._choose({self.backend: self._run} | faster, probe)
        self.seconds = 0.0

    def _choose(self, backends: dict[str, Network], probe: Array) -> None:
        trials = {name: partial(self._trial, backend) for name, backend in backends.items()}
        role = f"target behind {getattr(self.defence, '__name__', type(self.defence).__name__)}"
        self.adopt(self.tuner.choose(role, [self.network], trials, probe))
        self._run = backends[self.backend]

    def _compiled(self, probe: Array, reference: Array) -> dict[str, Network]:
        """The compiled forms that give the reference output on the probe."""
        model = self.network
        if not isinstance(model, nn.Module) or not self._is_pure(model, probe):
            return {}
        if self.random and not self.defence:
            return {}
        # Whatever stops a model from compiling, it still runs as it is.
        with suppress(Exception):
            if self.device.type == "cuda":
                found: dict[str, Any] = {"cuda graphs": Replayed(self._run)}
            else:
                found = forward_backends(model, self._tensor(probe[:1]))
            return {name: f for name, f in found.items() if agree(self._bare(f, probe), reference)}
        return {}

    def _is_random(self, probe: Array) -> bool:
        if self.label_only:
            # A label wavers only near a boundary, so look along the way from each image to noise.
            blend = np.linspace(0, 1, 64, dtype=np.float32).reshape(-1, 1, 1, 1)
            images = probe[np.arange(64) % len(probe)]
            probe = images + blend * (self._own_noise.uniform(*images.shape) - images)
        owners = [(self._own_noise, len(probe))]
        return not agree(self.answer(probe, owners), self.answer(probe, owners))

    def _bare(self, network: Network, batch: Array) -> Array:
        return self._within_memory(lambda rows: self._pass(network, batch[rows]), len(batch))

    def _trial(self, network: Network, batch: Array) -> None:
        noise = [self._own_noise] * len(batch)
        self._pass(network, self.defence(batch, noise) if self.defence else batch)

    def _answer(self, batch: Array, details: list[Any]) -> Array:
        if defence := self.defence:
            queries = batch
            batch = self._within_memory(lambda r: defence(queries[r], details[r]), len(batch))
        output = self._bare(self._run, batch)
        if self.label_only:
            labels = output.reshape(-1, 1)
            labels = np.where((labels < 0) | (labels >= self.classes), self.classes - 1, labels)
            return (labels == np.arange(self.classes)).astype(np.float64)
        scores = output.astype(np.float64)
        if not np.isfinite(scores).all():
            if np.isnan(scores).any():
                raise QuerybenchError("the target returned NaN for a valid image")
            scores = scores.clip(-1e30, 1e30)
        return np.log(np.maximum(scores, SMALLEST_PROBABILITY)) if self.probabilities else scores


def _gives_labels(output: Array, rows: int) -> bool:
    if output.shape in ((rows,), (rows, 1)):
        if output.dtype.kind in "iub":
            return True
        raise QuerybenchError(
            "the target gives one output for each image; for two classes return two logits, "
            "such as torch.cat([torch.zeros_like(z), z], dim=1), or return integer labels"
        )
    if output.ndim != 2 or len(output) != rows:
        raise QuerybenchError(
            f"the target returned shape {output.shape} for {rows} images, not a row of scores each"
        )
    return False
