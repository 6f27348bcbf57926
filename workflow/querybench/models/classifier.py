"""A network behind its preprocessing, so that it takes pixels in [0, 1]."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from torch import nn

from querybench.backends.onnx_runner import OnnxRunner
from querybench.backends.runtime import Network, set_mode
from querybench.core.answers import declared_kind
from querybench.core.classes import columns_for
from querybench.core.images import Geometry
from querybench.models.graphs import Graph
from querybench.models.spec import ModelSpec
from querybench.support import usercode
from querybench.support.errors import QuerybenchError, at

if TYPE_CHECKING:
    from querybench.models.services.endpoint import Endpoint


class Classifier(nn.Module):
    """Applies range, channel order, mean and std, and layout, in that order.

    `geometry` is the images that it takes, and `weights` a hash of its tensors as loaded.
    `classes` are its own names for its outputs, and `spec` has all the keys that it gave itself.
    """

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, network: Network, spec: ModelSpec, geometry: Geometry) -> None:
        super().__init__()
        self.network, self.geometry, self.key = network, geometry, spec.key
        self.weights, self.spec = "", spec
        self.answer_kind, self.answer_part = spec.answer_kind or declared_kind(network), spec.output
        self.answer_background = bool(spec.background and not spec.url)
        self.answer_columns: list[int] | None = None
        self.classes = spec.classes and spec.classes[bool(spec.background) :]
        self.eight_bit = isinstance(network, Graph) and network.dtype.itemsize == 1
        self.scope = usercode.scope(usercode.split(spec.module)[0]) if spec.module else None
        self.reverse, self.channels_last = spec.channels == "bgr", spec.layout == "nhwc"
        low, high = spec.range or (0.0, 1.0)
        mean, std = (
            torch.tensor(given or [default], dtype=torch.float64).view(-1, 1, 1)
            for given, default in ((spec.mean, 0.0), (spec.std, 1.0))
        )
        if len(mean) != len(std) and 1 not in (len(mean), len(std)):
            raise QuerybenchError("`mean` and `std` differ in length")
        self.register_buffer("scale", ((high - low) / std).float())
        self.register_buffer("shift", ((low - mean) / std).float())
        self.rescales = bool((self.scale != 1).any() or self.shift.any())

    def align(self, classes: Sequence[str]) -> Self:
        """Answer in a target's order of classes, if both have names."""
        with at(f"model {self.spec.name!r}"):
            self.answer_columns = columns_for(self.classes, classes) if self.classes else None
        return self

    @property
    def runner(self) -> OnnxRunner | None:
        """That of a user's ONNX file."""
        run = self.network.run if isinstance(self.network, Graph) else None
        return run if isinstance(run, OnnxRunner) else None

    @property
    def on_host(self) -> bool:
        """Whether the network is given its images on the CPU, whatever the job's device."""
        if self.runner:
            return not self.runner.on_gpu
        return bool(self.endpoint) or not isinstance(self.network, nn.Module)

    @property
    def endpoint(self) -> "Endpoint | None":
        """That of a service."""
        return cast("Endpoint", self.network) if self.spec.url else None

    def prepared(self, images: torch.Tensor) -> torch.Tensor:
        if self.reverse:
            images = images.flip(-3)
        if self.rescales:
            images = torch.addcmul(self.shift, images, self.scale)
        return images.movedim(-3, -1).contiguous() if self.channels_last else images

    def forward(self, images: torch.Tensor) -> Any:
        images = self.prepared(images)
        if not isinstance(self.network, nn.Module):
            # Nothing can move a function's model, so it gets images where a caller would keep them.
            images = images.cpu()
        if not self.scope:
            return self.network(images)
        # The user's `forward` may import, too.
        with self.scope:
            return self.network(images)

    def train(self, mode: bool = True) -> Self:
        """PyTorch would pass over an `eval` of the network's own."""
        self.training = mode
        if isinstance(self.network, nn.Module):
            set_mode(self.network, mode)
        return self
