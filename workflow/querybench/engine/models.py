"""The models of one run, ready to answer."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch

from querybench.backends.devices import default_device
from querybench.backends.outputs import Reader
from querybench.backends.runtime import Network, engine_settings, evaluating
from querybench.backends.workload import Workload
from querybench.core.defence import Defence
from querybench.core.images import Array
from querybench.engine.surrogate import Surrogate, output_width
from querybench.engine.target import Known, Target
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

    def _of(self, networks: Sequence[Reader]) -> Surrogate:
        if (key := tuple(map(id, networks))) not in self._surrogates:
            with self.target.workload.lock:
                if key not in self._surrogates:
                    self._surrogates[key] = Surrogate(networks, self.probe, self.target)
        return self._surrogates[key]

    def query_seconds(self, gradients: bool) -> float:
        """What one query, and perhaps one gradient, cost in full batches."""
        return 1 / self.target.rate + (1 / self.surrogate(None).rate if gradients else 0)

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


@contextmanager
def open_models(
    target: Network,
    surrogates: Sequence[Network],
    known: Known,
    workload: Workload | None = None,
    defence: Defence | None = None,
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
        networks = (*local, *surrogates, getattr(defence, "change", defence))
        for network in {id(each): each for each in networks}.values():
            if isinstance(network, torch.nn.Module):
                stack.enter_context(evaluating(network, workload.device))
        readers = {id(each): Reader(each) for each in (target, *surrogates)}
        first, *others = (readers[id(each)] for each in (target, *surrogates))
        yield Models(kind(first, known, workload, defence), others, known.probe)
