"""Models that come as one file: ONNX, and `torch.export`."""

import ast
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_map

from querybench.backends.devices import default_device, is_gpu
from querybench.backends.onnx_runner import OnnxRunner
from querybench.backends.padding import padded
from querybench.backends.runtime import Network
from querybench.models.exported import load_program
from querybench.models.spec import ModelSpec
from querybench.support.errors import QuerybenchError

ANY = 2**30
TYPES = {"float": "float32", "double": "float64"}


class Graph(nn.Module):
    """A stored graph. `shape` is its input's, with None where any size will do.

    One that was saved for a fixed batch size is given whole batches of that size, and one for
    a range of sizes, batches within `limits`.
    """

    def __init__(
        self,
        run: Network | OnnxRunner,
        shape: list[Any],
        dtype: torch.dtype,
        limits: tuple[int, int] = (1, ANY),
    ) -> None:
        super().__init__()
        self.run, self.dtype = run, dtype
        self.shape = [size if isinstance(size, int) and size > 0 else None for size in shape]
        self.least, self.most = ((self.shape or [None])[0] or limit for limit in limits)
        self.classes: Any = None

    def forward(self, images: torch.Tensor) -> Any:
        rows, images = len(images), self._as_stored(images)
        if short := max(0, self.least - (rows % self.most or self.most)):
            images = padded(images, rows + short)
        if isinstance(self.run, OnnxRunner):
            self.run.part = self.shape[0] or 0
            parts = self.run.in_parts(images.detach().cpu().contiguous().numpy())()
            sizes = [size for size, _ in parts]
            outputs = [_by_name(self.run.outputs, output) for _, output in parts]
        else:
            batches = images.split(self.most)
            sizes, outputs = [*map(len, batches)], [*map(self.run, batches)]
        return tree_map(lambda *each: _joined(each, sizes, rows), *outputs)

    def _as_stored(self, images: torch.Tensor) -> torch.Tensor:
        if len(self.shape) == 2:
            if (values := math.prod(images.shape[1:])) != (self.shape[1] or values):
                raise QuerybenchError(
                    f"it takes {self.shape[1]:,} values, but each image has {values:,}; give the "
                    "model its `size`, and `channels: grey` or `channels: rgb`"
                )
            images = images.flatten(1)
        elif len(self.shape) == 3:
            images = images[:, 0]
        if not self.dtype.is_floating_point:
            limits = torch.iinfo(self.dtype)
            images = images.round().clamp(limits.min, limits.max)
        return images.to(self.dtype)

    def own_keys(self, spec: ModelSpec) -> dict[str, Any]:
        """What the input's shape and type say about the images."""
        shape, own = self.shape, {"classes": self.classes}
        if not self.dtype.is_floating_point and spec.range is None:
            if self.dtype == torch.int8:
                raise QuerybenchError("its input is int8; give its `range`, such as [-128, 127]")
            own["range"] = (0, 255)
        if len(shape) == 2:
            grey = math.isqrt(shape[1] or 2) ** 2 == shape[1] or spec.channels == "grey"
            if not (grey or spec.layout):
                raise QuerybenchError(
                    "its input is flat, so the order of the values is in doubt; give the model "
                    "`layout: nchw`, `layout: nhwc` or `channels: grey`"
                )
            return own | {"channels": "grey" if grey else "rgb"}
        if len(shape) == 3 and 3 not in (shape[0], shape[2]):
            return own | {"channels": "grey", "size": shape[1:] if all(shape[1:]) else None}
        if len(shape) != 4:
            raise QuerybenchError(f"its input has shape {shape}, not that of a batch of images")
        last = shape[1] not in (1, 3) and shape[3] in (1, 3)
        layout = spec.layout or ("nhwc" if last else "nchw")
        size, channels = (shape[1:3], shape[3]) if layout == "nhwc" else (shape[2:], shape[1])
        own["channels"] = {1: "grey", 3: "rgb"}.get(channels or 0)
        return own | {"layout": layout, "size": size if all(size) else None}


def _by_name(names: Sequence[str], outputs: Sequence[Any]) -> Any:
    """scikit-learn's exporter gives each image's probabilities as a mapping."""
    arrays = (
        np.array([[*row.values()] for row in each]) if isinstance(each, list) else each
        for each in outputs
    )
    found = {
        name: torch.from_numpy(array)
        for name, array in zip(names, arrays, strict=True)
        if array.dtype.kind in "fiub"
    }
    return found if len(names) > 1 or not found else found[names[0]]


def _joined(parts: Sequence[Any], sizes: Sequence[int], rows: int) -> Any:
    """A squeezed output lacks its first axis for a part of one image."""
    if not isinstance(parts[0], torch.Tensor):
        return None
    whole = [
        part if part.shape[:1] == (size,) else part[None]
        for part, size in zip(parts, sizes, strict=True)
    ]
    return torch.cat(whole)[:rows]


def load_onnx(path: str) -> Graph:
    """Run with ONNX Runtime, on a GPU if its GPU build is installed."""
    runner = OnnxRunner(path, torch.get_num_threads(), gpu=is_gpu(default_device()))
    if len(runner.shapes) != 1:
        raise QuerybenchError(f"it has the inputs {', '.join(runner.shapes)}, not images alone")
    kind = runner.input_type.removeprefix("tensor(").removesuffix(")")
    if not isinstance(dtype := getattr(torch, TYPES.get(kind, kind), None), torch.dtype):
        raise QuerybenchError(f"its input is of type {kind}, not pixels")
    graph = Graph(runner, next(iter(runner.shapes.values())), dtype)
    # As Ultralytics stores them.
    with suppress(KeyError, ValueError, SyntaxError):
        graph.classes = ast.literal_eval(runner.metadata["names"])
    return graph


def external_files(path: str | None) -> list[Path]:
    """The files beside an ONNX model that hold its weights."""
    if not path:
        return []
    import onnx

    tensors = onnx.load(path, load_external_data=False).graph.initializer
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return sorted({Path(path).parent / e.value for e in entries if e.key == "location"})


def load_exported(path: str) -> Graph:
    """Load a .pt2 file on the default device."""
    from torch.export.passes import move_to_device_pass

    program = move_to_device_pass(load_program(path), default_device())
    name = program.graph_signature.user_inputs[0]
    source = next(node for node in program.graph.nodes if node.name == name).meta["val"]
    shape, limits = [*source.shape], (1, ANY)
    symbol = isinstance(shape[0], torch.SymInt) and shape[0].node.expr
    if sizes := program.range_constraints.get(symbol):
        # PyTorch lets a batch of one pass for a least size of two.
        limits = int(sizes.lower) if sizes.lower > 2 else 1, int(min(sizes.upper, ANY))
    return Graph(program.module(check_guards=False), shape, source.dtype, limits)
