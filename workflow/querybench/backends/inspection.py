"""Watches one pass of a model, for how much it computes and whether it has side effects.

One that counts, logs or calls out must really be run for every query, and for no padding. Any
doubt counts against the model.
"""

import dis
import sys
from collections.abc import Callable
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from querybench.backends.runtime import Network, uncollected

TRUSTED = (
    "torch.", "torchvision.", "timm.", "transformers.", "pytorchcv.", "querybench.", "contextlib.",
)  # fmt: skip
HARMLESS = {len, isinstance, getattr, hasattr, min, max, abs, round, sum, any, all, iter}
STORES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR"}


class Inspection(TorchFunctionMode):
    """`work` is the multiply-adds that PyTorch did. `pure` says that the pass left no mark,
    unless on its input, which `writes` tells."""

    def __init__(self, network: Network, example: torch.Tensor) -> None:
        super().__init__()
        self.work, self.pure = 0, True
        modules = network.modules() if isinstance(network, nn.Module) else ()
        held = (v for m in modules for v in (vars(m) | m._parameters | m._buffers).values())
        tensors = [v for v in held if isinstance(v, torch.Tensor) and not v.is_inference()]
        versions, profiler = [tensor._version for tensor in tensors], sys.getprofile()
        given = example.clone()
        # A finaliser that happened to run now would pass for the model's own doing.
        with torch.no_grad(), uncollected(), self:
            sys.setprofile(self._watch)
            try:
                network(given)
            finally:
                sys.setprofile(profiler)
        self.writes = not torch.equal(given, example)
        self.pure &= versions == [tensor._version for tensor in tensors]

    def _watch(self, frame: FrameType, event: str, function: Any) -> None:
        if not f"{frame.f_globals.get('__name__')}.".startswith(TRUSTED):
            self.pure &= not (event == "call" and _stores(frame.f_code))
            self.pure &= event != "c_call" or _is_harmless(function)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if len(args) > 1 and name.startswith(("conv", "linear", "matmul")):
            self.work += result.numel() * (
                args[1][0].numel() if "conv" in name else args[0].size(-1)
            )
        return result


@cache
def _stores(code: CodeType) -> bool:
    return any(
        step.opname in STORES or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        for step in dis.get_instructions(code)
    )


def _is_harmless(function: Any) -> bool:
    of_tensors = isinstance(function.__self__, torch.Tensor)
    own = str(function.__module__).startswith(("torch", "math"))
    return of_tensors or own or function in HARMLESS
