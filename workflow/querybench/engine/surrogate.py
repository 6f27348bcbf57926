"""Gradients of one model, or of the mean logits of several."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from querybench.engine.batched import Batched, are_probabilities, unwrap
from querybench.engine.losses import Loss
from querybench.engine.requests import Array
from querybench.engine.runtime import Network
from querybench.engine.tuning import Tuner
from querybench.errors import QuerybenchError
from querybench.usercode import blamed


class Surrogate(Batched):
    """Each request's detail is a `Loss`, or weights for the logits."""

    def __init__(
        self, networks: Sequence[Network], probe: Array, classes: int, tuner: Tuner
    ) -> None:
        super().__init__(tuner.device)
        self.networks, self.members = networks, len(networks)
        self.batch_size = tuner.batch_size or self.batch_size
        self._weights = np.eye(1, classes)[0]
        probe = probe[:2]
        self._probabilities, folded = [], []
        for network in networks:
            scores = self._check(network, probe, classes)
            self._probabilities.append(are_probabilities(scores))
            folded.append(self._folded(network, probe, scores))
        backends = {"plain": list(networks)}
        if any(folded):
            backends["folded"] = [fast or slow for fast, slow in zip(folded, networks, strict=True)]
        runs = {name: partial(self._trial, backend) for name, backend in backends.items()}
        self.adopt(tuner.choose("gradient", networks, runs, probe))
        self._run = backends[self.backend]

    def _check(self, network: Network, probe: Array, classes: int) -> Array:
        shape = probe.shape[1:]
        with blamed(f"the surrogate failed on images of shape {shape}"), torch.enable_grad():
            output = unwrap(network(self._tensor(probe).requires_grad_().clone()))
        self.passes += len(probe)
        if not output.requires_grad:
            raise QuerybenchError("the surrogate has no gradients; it must be a PyTorch model")
        if output.shape != (len(probe), classes):
            raise QuerybenchError(
                f"the surrogate has {output.shape[-1]} classes, but the target has {classes}"
            )
        return output.detach().cpu().numpy()

    def _trial(self, networks: Sequence[Network], batch: Array) -> None:
        self._gradients(networks, batch, [self._weights] * len(batch))

    def _answer(self, batch: Array, details: list[Any]) -> Array:
        return self._within_memory(
            lambda rows: self._gradients(self._run, batch[rows], details[rows]), len(batch)
        )

    def _gradients(self, networks: Sequence[Network], batch: Array, details: list[Any]) -> Array:
        with torch.enable_grad():
            images = self._tensor(batch).requires_grad_()
            outputs = [unwrap(network(images.clone())) for network in networks]
            members = [
                output.clamp_min(1e-37).log() if probabilities else output
                for output, probabilities in zip(outputs, self._probabilities, strict=True)
            ]
            logits = members[0] if self.members == 1 else torch.stack(members).mean(dim=0)
        scores = logits.detach().cpu().numpy().astype(np.float64)
        slopes = np.array(
            [
                detail.slope(row) if isinstance(detail, Loss) else detail
                for detail, row in zip(details, scores, strict=True)
            ]
        )
        (gradients,) = torch.autograd.grad(
            logits, images, torch.from_numpy(slopes).to(logits), materialize_grads=True
        )
        self.passes += len(batch)
        return gradients.nan_to_num(0.0, 0.0, 0.0).contiguous().cpu().numpy()
