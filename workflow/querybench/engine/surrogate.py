"""Gradients of one model, or of the mean logits of several."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from querybench.backends.devices import random_state, when_done
from querybench.backends.folding import Folded
from querybench.backends.onnx_gradient import gradient_backend
from querybench.backends.outputs import Reader
from querybench.backends.padding import PROBES
from querybench.backends.resident import Resident
from querybench.backends.runtime import Network
from querybench.core.answers import agree, are_probabilities, declared_kind
from querybench.core.images import Array
from querybench.core.losses import Loss
from querybench.core.requests import Pending
from querybench.engine.batched import Backend, Batched, SecondQueue
from querybench.engine.probing import NoTrainingMode, varied
from querybench.engine.target import Target
from querybench.support.errors import QuerybenchError
from querybench.support.usercode import blamed

# After so many passes an image is likely to be one of the last few, if the budget is this large.
EARLY_PASSES, LONG_BUDGET = 256, 1000
REPEATS = 8


def output_width(network: Reader, probe: Array, target: Target) -> int:
    images = torch.tensor(np.concatenate([probe, varied(probe, 16)]), device=target.device)
    with _blamed(probe), torch.no_grad(), NoTrainingMode("surrogate"):
        network.settle(images, 2, target.classes, None, declared_kind(network.network))
        return network(images[:2]).shape[-1]


def _blamed(probe: Array) -> AbstractContextManager[None]:
    return blamed(f"the surrogate failed on images of shape {probe.shape[1:]}")


def _finite(gradients: Array) -> Array:
    if np.isfinite(gradients).all():
        return gradients
    return np.nan_to_num(gradients, nan=0.0, posinf=0.0, neginf=0.0)


class _Forward(SecondQueue):
    def _submit(self, backend: Backend, batch: Array, details: list[Any]) -> Pending:
        owner, images = self.owner, np.asarray(batch)
        logits = owner._in_batches(lambda rows: owner._start(backend, images[rows]), len(batch))
        return lambda: logits().astype(np.float64)


class Surrogate(Batched):
    """Each request's detail is a `Loss`, or weights for the logits."""

    def __init__(self, networks: Sequence[Reader], probe: Array, target: Target) -> None:
        super().__init__(workload := target.workload)
        self.networks, self.members, self.classes = networks, len(networks), target.classes
        self.probe = probe = probe[:2]
        self._probabilities, self._mix = [], np.cos(np.arange(self.classes))
        faster: list[Network] = []
        self._faster = faster
        for network in networks:
            scores = self._check(network)
            self._probabilities.append(are_probabilities(scores))
            faster.append((not workload.plain and self._folded(network, probe, scores)) or network)
        self._inspect(networks, probe)
        self._plain, gradients = (partial(self._gradients, each) for each in (networks, faster))
        self.backend = "plain" if faster == list(networks) else "folded"
        images, goals = map(
            self._tensor, (varied(probe, PROBES), self._goals([self._mix] * PROBES))
        )

        def both_passes(rows: torch.Tensor) -> torch.Tensor:
            """A gradient shows the forward pass's rounding only where that turns a ReLU."""
            scores = (network(images[rows]) for network in faster)
            return torch.cat([gradients(images[rows], goals[rows]).flatten(1), *scores], dim=1)

        self._run = self._padded(gradients, both_passes)
        self._replay(gradients, [probe, self._goals([self._mix])], self._holds)
        self._measure(probe, self._mix)

    def _check(self, network: Reader) -> Array:
        probe = self.probe
        with _blamed(probe), torch.enable_grad(), NoTrainingMode("surrogate"):
            self._settle(network, probe, self.classes, None, declared_kind(network.network))
            output = network(self._tensor(probe).requires_grad_().clone())
        self.passes += len(probe)
        if not output.requires_grad:
            raise QuerybenchError("the surrogate has no gradients; it must be a PyTorch model")
        if output.shape != (len(probe), self.classes):
            raise QuerybenchError(
                f"the surrogate has {output.shape[-1]} classes, but the target has {self.classes}"
            )
        return output.detach().cpu().numpy()

    @cached_property
    def random(self) -> bool:
        """A model may be random in only some passes, but it draws for that in each."""
        with self.workload.lock:
            before = random_state(self.device)
            first, *others = (self._trial(self._plain) for _ in range(REPEATS))
            drew = random_state(self.device) != before
        return drew or not all(agree(each, first) for each in others)

    def _trial(self, backend: Backend) -> Array:
        return self._submit(backend, self.probe, [self._mix] * len(self.probe))()

    def _holds(self, backend: Backend) -> bool:
        reference, found = self._trial(self._plain), self._trial(backend)
        return bool(np.linalg.norm(found - reference) < 0.01 * np.linalg.norm(reference))

    def at_any_size(self, images: Array, details: list[Any]) -> Array:
        """Gradients at images that a defence may have resized."""
        usual = images.shape[1:] == self.probe.shape[1:]
        return self._submit(self._run if usual else self._plain, images, details)()

    def after(self, passes: int) -> Batched:
        """The queue for an image that has had so many passes, which no other image can change."""
        return self if passes < EARLY_PASSES * self.members else self._late

    @cached_property
    def _late(self) -> Batched:
        """A CPU takes the small batches of the last few images several times faster compiled."""
        workload = self.workload
        if self.pure and workload.budget >= LONG_BUDGET and workload.may_compile(self.work):
            # Whatever stops a model from compiling, it still runs as it is.
            with suppress(Exception):
                if self._holds(runner := self._timed(self.compiled)):
                    return SecondQueue(self, runner, self.batch_size)
        return self

    @cached_property
    def forward(self) -> Batched:
        """The queue for its logits alone."""
        with self.workload.lock:
            logits = partial(self._logits, self._faster)
            images = self._tensor(varied(self.probe, PROBES))
            run = self._padded(logits, lambda rows: logits(images[rows]))
        return _Forward(self, run, self.batch_size)

    def compiled(self) -> Backend:
        example = self._tensor(self.probe[:1])
        folded = [Folded(n, example, channels_last=False) for n in self.networks]
        self.passes += 2
        goal = torch.eye(1, self.classes + 1)
        return gradient_backend(lambda *both: self._gradients(folded, *both), [example, goal])

    def _goals(self, details: list[Any]) -> Array:
        """A goal holds weights for the logits, and then the sharpness of a loss, or 0."""
        goals = np.zeros((len(details), self.classes + 1), np.float32)
        for goal, detail in zip(goals, details, strict=True):
            if isinstance(detail, Loss):
                goal[detail.chosen], goal[-1] = -detail.sign, detail.sharpness
            else:
                goal[:-1] = detail[: self.classes]
        return goals

    def _submit(self, backend: Backend, batch: Array, details: list[Any]) -> Pending:
        goals = self._goals(details)
        found = self._in_batches(lambda r: self._start(backend, batch[r], goals[r]), len(batch))
        return found if isinstance(batch, Resident) else lambda: _finite(found())

    def _fetch(self, output: torch.Tensor, inputs: Sequence[Array]) -> Pending:
        """Gradients at images that are on the device stay there."""
        if not isinstance(inputs[0], Resident):
            return super()._fetch(output, inputs)
        finite = Resident(output.nan_to_num(0.0, 0.0, 0.0))
        return when_done(self.device, inputs, finite.copy)

    def _logits(self, networks: Sequence[Network], images: torch.Tensor) -> torch.Tensor:
        outputs = [network(images.clone()).to(images.device) for network in networks]
        members = [
            output.clamp_min(1e-37).log() if probabilities else output
            for output, probabilities in zip(outputs, self._probabilities, strict=True)
        ]
        return members[0] if self.members == 1 else torch.stack(members).mean(dim=0)

    def _gradients(
        self, networks: Sequence[Network], images: torch.Tensor, goals: torch.Tensor
    ) -> torch.Tensor:
        with torch.enable_grad():
            logits = self._logits(networks, images := images.detach().requires_grad_())
        # `Loss.slope`, on the device, so that both passes are one graph.
        weights, sharpness = goals[:, :-1], goals[:, -1:]
        shares = (sharpness * logits.detach() - 1e30 * weights.abs()).softmax(dim=1)
        slopes = weights - sharpness.sign() * weights.sum(dim=1, keepdim=True) * shares
        # Handing the pass to a GPU's own thread would only add a wait.
        with torch.autograd.set_multithreading_enabled(False):
            return torch.autograd.grad(logits, images, slopes.to(logits), materialize_grads=True)[0]
