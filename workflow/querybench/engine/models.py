"""The models of one run, ready to answer."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch

from querybench.backends.devices import default_device
from querybench.backends.outputs import Reader
from querybench.backends.runtime import Network, engine_settings, evaluating
from querybench.backends.workload import Workload
from querybench.core.defence import Defence
from querybench.core.images import Array
from querybench.engine.surrogate import Surrogate, output_width
from querybench.engine.target import Known, Target
from querybench.engine.unmasking import Unmasked
from querybench.models.classifier import Classifier


@dataclass
class Models:
    """The target and its surrogates. Each form of gradient is prepared on first use."""

    target: Target
    networks: Sequence[Reader]
    probe: Array

    def __post_init__(self) -> None:
        self.members = len(self.networks)
        self._surrogates: dict[tuple[int, ...], Surrogate] = {}
        if self.target.label_only and self.networks and self.networks[0] is not self.target.network:
            # Labels do not say how many classes there are, but a surrogate does.
            classes = output_width(self.networks[0], self.probe, self.target)
            self.target.answers.classes = max(self.target.classes, classes)

    def surrogate(self, member: int | None) -> Surrogate:
        """One member of the ensemble, or all of them."""
        return self._of(self.networks if member is None else [self.networks[member]])

    @property
    def true_gradient(self) -> Surrogate:
        return self._of([self.target.network])

    @cached_property
    def unmasked(self) -> tuple[Unmasked, Unmasked]:
        """For a white-box attack on a defended target: the queues for logits and for gradients."""
        with self.target.workload.lock:
            given = self.target, self.true_gradient, self.probe
            return Unmasked(*given), Unmasked(*given)

    def _of(self, networks: Sequence[Reader]) -> Surrogate:
        if (key := tuple(map(id, networks))) not in self._surrogates:
            with self.target.workload.lock:
                if key not in self._surrogates:
                    self._surrogates[key] = Surrogate(networks, self.probe, self.target)
        return self._surrogates[key]

    def query_seconds(self, gradients: bool) -> float:
        """What one query, and perhaps one gradient, cost in full batches."""
        guided = gradients and self.members
        return 1 / self.target.rate + (1 / self.surrogate(None).rate if guided else 0)

    @property
    def model_seconds(self) -> float:
        return sum(model.seconds for model in (self.target, *self._surrogates.values()))

    @property
    def random_gradients(self) -> bool:
        return any(model.random for model in [*self._surrogates.values()])

    @property
    def white_box_passes(self) -> int:
        """Images that went through the target for a gradient."""
        models = self._surrogates.values()
        return sum(model.passes for model in models if self.target.network in model.networks)


def defence_networks(defences: Sequence[Defence]) -> list[torch.nn.Module]:
    found = (getattr(each, "change", each) for each in defences)
    return [each for each in found if isinstance(each, torch.nn.Module)]


@contextmanager
def open_models(
    target: Network,
    surrogates: Sequence[Network],
    known: Known,
    workload: Workload | None = None,
    defences: Sequence[Defence] = (),
) -> Iterator[Models]:
    """Put the models in eval mode on the device, and leave them afterwards as they were.

    With no `workload`, the models run just as they are.
    """
    workload = workload or Workload(default_device(), 16, plain=True)
    with ExitStack() as stack:
        stack.enter_context(engine_settings(workload.device))
        kind, local = Target, [target]
        if endpoint := isinstance(target, Classifier) and target.endpoint:
            # Only a job on a service waits for the libraries that this imports.
            from querybench.engine.remote import RemoteTarget

            kind, local = RemoteTarget, []
            stack.callback(endpoint.rest)
        networks = (*local, *surrogates, *defence_networks(defences))
        for network in {id(each): each for each in networks}.values():
            if isinstance(network, torch.nn.Module):
                stack.enter_context(evaluating(network, workload.device))
        readers = {id(each): Reader(each) for each in (target, *surrogates)}
        first, *others = (readers[id(each)] for each in (target, *surrogates))
        yield Models(kind(first, known, workload, defences), others, known.probe)
