"""Pieces from which networks are put together under given key names."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import nn


def chain(**layers: nn.Module) -> nn.Sequential:
    """Named layers, one after the other."""
    return nn.Sequential(OrderedDict(layers))


def conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """A convolution without bias that keeps the size at stride 1."""
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def pool() -> nn.Module:
    """Global average pooling to a vector."""
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def stage(
    block: Callable[[int, int, int], nn.Module], count: int, inputs: int, outputs: int, stride: int
) -> nn.Sequential:
    """`count` blocks, of which the first changes the width and the size."""
    rest = (block(outputs, outputs, 1) for _ in range(count - 1))
    return nn.Sequential(block(inputs, outputs, stride), *rest)


class Residual(nn.Module):
    """Named layers whose output is added to the input, or to a named shortcut of it."""

    def __init__(self, shortcut: dict[str, nn.Module], activate: bool, **branch: nn.Module) -> None:
        super().__init__()
        self.branch_names, self.shortcut_names = list(branch), list(shortcut)
        self.activate = activate
        for name, layer in (branch | shortcut).items():
            self.add_module(name, layer)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        branch = images
        for name in self.branch_names:
            branch = getattr(self, name)(branch)
        for name in self.shortcut_names:
            images = getattr(self, name)(images)
        branch += images
        return branch.relu_() if self.activate else branch
