"""The process-wide settings under which models run."""

import ctypes
import gc
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from querybench.backends.devices import is_cuda
from querybench.support.errors import QuerybenchError

type Network = Callable[[torch.Tensor], Any]


@contextmanager
def engine_settings(device: torch.device) -> Iterator[None]:
    """True float32, as finite differences drown in the rounding of autocast and TF32; cuDNN
    kernels that round the same each time; and threads set for speed."""
    cudnn = torch.backends.cudnn
    habits = cudnn.deterministic, cudnn.benchmark
    # An attack's small products gain nothing from threads, which would spin against the model's.
    blas = ThreadpoolController().select(internal_api="openblas")
    no_autocast = torch.autocast("cuda" if is_cuda(device) else "cpu", enabled=False)
    try:
        cudnn.deterministic, cudnn.benchmark = True, False
        with precision(tf32=False), no_autocast, blas.limit(limits=1):
            yield
    finally:
        cudnn.deterministic, cudnn.benchmark = habits


@contextmanager
def precision(tf32: bool) -> Iterator[None]:
    """Whether a GPU may round the factors of products to 10 bits. A CPU never does."""
    backends: Any = torch.backends
    gpu = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    switches = [*gpu, backends.mkldnn.matmul, backends.mkldnn.conv]
    before = [switch.fp32_precision for switch in switches]
    products = "highest"
    with suppress(RuntimeError):
        products = torch.get_float32_matmul_precision()
    try:
        # `cudnn.flags` and the compiler read these older switches, and raise if the newer differ.
        backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = tf32
        for switch in switches:
            switch.fp32_precision = "tf32" if tf32 and switch in gpu else "ieee"
        yield
    finally:
        backends.cudnn.allow_tf32 = before[1] == "tf32"
        torch.set_float32_matmul_precision(products)
        for switch, earlier in zip(switches, before, strict=True):
            switch.fp32_precision = earlier


@contextmanager
def uncollected() -> Iterator[None]:
    """Without garbage collection."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def expect_large_blocks() -> None:
    """glibc reuses blocks up to the largest that was ever freed, and faults larger ones in anew.

    So freeing one array, as any program may, spares a convolution that. No setting changes.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def keep_freed_memory() -> None:
    """Stop glibc from handing activations back to the kernel, to fault them in again each pass.

    This cannot be undone, so it is only for processes of our own.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arenas = -1, -3, -8
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**29)
        libc.mallopt(mmap_threshold, 2**25)
        libc.mallopt(arenas, 1)


@contextmanager
def evaluating(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Lend a model in eval mode on the device."""
    tensors = list(chain(model.parameters(), model.buffers()))
    if any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors):
        raise QuerybenchError("the model has 16-bit weights; convert it with model.float()")
    home = tensors[0].device if tensors else device
    modes = [(module, module.training) for module in model.modules()]
    try:
        # An adapter may merge its weights each time that it is told.
        if any(training for _, training in modes):
            set_mode(model, training=False)
        model.to(device)
        yield
    finally:
        model.to(home)
        for module, training in modes:
            if module.training != training:
                set_mode(module, training)


def set_mode(module: nn.Module, training: bool) -> None:
    """Through the module's own `train` or `eval`, which may do more than set a flag."""
    try:
        module.train() if training else module.eval()
    except NotImplementedError:
        # A loaded `torch.export` program refuses both; it is fixed in the mode it was saved in.
        module.training = training
        for child in module.children():
            if child.training != training:
                set_mode(child, training)
