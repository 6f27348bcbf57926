"""The models of one run, ready to answer."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch

from querybench.engine.requests import Array
from querybench.engine.runtime import Network, evaluating, true_float32
from querybench.engine.surrogate import Surrogate, output_width
from querybench.engine.target import Defence, Target
from querybench.engine.tuning import Tuner


@dataclass
class Oracles:
    """The target and its surrogates. Each form of gradient is prepared on first use."""

    target: Target
    networks: Sequence[Network]
    probe: Array
    tuner: Tuner

    def __post_init__(self) -> None:
        self.members = len(self.networks)
        self._surrogates: dict[int | None, Surrogate] = {}
        if self.target.label_only and self.networks and self.networks[0] is not self.target.network:
            # Labels do not say how many classes there are, but a surrogate does.
            classes = output_width(self.networks[0], self.probe, self.tuner)
            self.target.classes = max(self.target.classes, classes + 1)

    def surrogate(self, member: int | None) -> Surrogate:
        """One member of the ensemble, or all of them."""
        member = None if self.members == 1 else member
        if member not in self._surrogates:
            chosen = self.networks if member is None else [self.networks[member]]
            self._surrogates[member] = self._differentiable(chosen)
        return self._surrogates[member]

    @cached_property
    def true_gradient(self) -> Surrogate:
        """The target's own gradient, for observers."""
        return self._differentiable([self.target.network])

    def _differentiable(self, networks: Sequence[Network]) -> Surrogate:
        with self.tuner.lock:
            classes = self.target.classes - self.target.label_only
            return Surrogate(networks, self.probe, classes, self.tuner)

    @property
    def model_seconds(self) -> float:
        return self.target.seconds + sum(model.seconds for model in self._surrogates.values())

    @property
    def white_box_passes(self) -> int:
        """Images that went through the target for a gradient."""
        models = [*self._surrogates.values(), vars(self).get("true_gradient")]
        return sum(m.passes for m in models if m and self.target.network in m.networks)


@contextmanager
def open_oracles(
    target: Network,
    surrogates: Sequence[Network],
    probe: Array,
    classes: int,
    tuner: Tuner,
    defence: Defence | None = None,
) -> Iterator[Oracles]:
    """Put the models in eval mode on the device, and leave them afterwards as they were.

    `probe` is a few clean images. `classes` is used only if the target gives no scores.
    """
    with ExitStack() as stack:
        stack.enter_context(true_float32(tuner.device))
        for network in (target, *surrogates, defence):
            if isinstance(network, torch.nn.Module):
                stack.enter_context(evaluating(network, tuner.device))
        yield Oracles(Target(target, probe, classes, tuner, defence), surrogates, probe, tuner)
