"""Residual networks for 32 x 32 images."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from querybench.models.architectures.blocks import Residual, chain, conv, pool, relu, stage


class _PaddedShortcut(nn.Module):
    """Every second pixel, with zero channels added on both sides (He et al.'s option A)."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        added = images.shape[1] // 2
        return nn.functional.pad(images[:, :, ::2, ::2], (0, 0, 0, 0, added, added))


def _basic(inputs: int, outputs: int, stride: int, padded: bool) -> nn.Module:
    shortcut: dict[str, nn.Module] = {}
    if stride > 1:
        projection = nn.Sequential(conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))
        shortcut["downsample"] = _PaddedShortcut() if padded else projection
    return Residual(
        shortcut, True,
        conv1=conv(inputs, outputs, 3, stride), bn1=nn.BatchNorm2d(outputs), relu=relu(),
        conv2=conv(outputs, outputs, 3), bn2=nn.BatchNorm2d(outputs),
    )  # fmt: skip


def _preactivated(inputs: int, outputs: int, stride: int) -> nn.Module:
    return Residual(
        {"downsample": nn.Sequential(conv(inputs, outputs, 1, stride))} if stride > 1 else {},
        False, bn1=nn.BatchNorm2d(inputs), relu1=relu(),
        conv1=conv(inputs, outputs, 3, stride),
        bn2=nn.BatchNorm2d(outputs), relu2=relu(), conv2=conv(outputs, outputs, 3),
    )  # fmt: skip


def _stages(block: Callable[[int, int, int], nn.Module], depth: int) -> dict[str, nn.Module]:
    shapes = ((16, 16, 1), (16, 32, 2), (32, 64, 2))
    return {f"layer{i + 1}": stage(block, (depth - 2) // 6, *s) for i, s in enumerate(shapes)}


def resnet(depth: int, classes: int = 10, padded: bool = False) -> nn.Module:
    """He et al.'s network. `padded` gives the shortcuts and key names of Idelbayev's weights."""
    return chain(
        conv1=conv(3, 16, 3), bn1=nn.BatchNorm2d(16), relu=relu(),
        **_stages(partial(_basic, padded=padded), depth),
        pool=pool(), **{"linear" if padded else "fc": nn.Linear(64, classes)},
    )  # fmt: skip


def preresnet(depth: int, classes: int = 10) -> nn.Module:
    """The pre-activation form."""
    return chain(
        conv1=conv(3, 16, 3), **_stages(_preactivated, depth),
        bn=nn.BatchNorm2d(64), relu=relu(), pool=pool(), fc=nn.Linear(64, classes),
    )  # fmt: skip


def resnet4b(classes: int = 10) -> nn.Module:
    """Four blocks without batch norm, from the neural network verification competition."""

    def block(inputs: int, outputs: int, stride: int) -> nn.Module:
        projection = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride))
        return Residual(
            {"shortcut": projection} if stride > 1 else {}, True,
            conv1=nn.Conv2d(inputs, outputs, 3, stride, 1), relu=relu(),
            conv2=nn.Conv2d(outputs, outputs, 3, 1, 1),
        )  # fmt: skip

    return chain(
        conv1=nn.Conv2d(3, 16, 3, 2, 1), relu1=relu(),
        layer1=stage(block, 2, 16, 32, 2), layer2=stage(block, 2, 32, 32, 2), flatten=nn.Flatten(),
        linear1=nn.Linear(32 * 4 * 4, 100), relu2=relu(), linear2=nn.Linear(100, classes),
    )  # fmt: skip


def resnet3b2(classes: int = 10) -> nn.Module:
    """Three strided blocks with batch norm, from work on verification."""

    def block(inputs: int, outputs: int) -> nn.Module:
        shortcut = nn.Sequential(
            nn.Identity(), conv(inputs, outputs, 1, 2), nn.BatchNorm2d(outputs)
        )
        branch = nn.Sequential(
            conv(inputs, outputs, 3, 2), nn.BatchNorm2d(outputs), relu(),
            conv(outputs, outputs, 3), nn.BatchNorm2d(outputs),
        )  # fmt: skip
        return nn.Sequential(Residual({"path_a": shortcut}, True, path_b=branch))

    return nn.Sequential(
        conv(3, 16, 3, 2), nn.BatchNorm2d(16), relu(), block(16, 32), block(32, 64), block(64, 128),
        nn.Flatten(), nn.Linear(128 * 2 * 2, 100), relu(), nn.Linear(100, classes),
    )  # fmt: skip


def resnet20_v2(classes: int = 10) -> nn.Module:
    """The bottleneck network that LHS-BA calls ResNet-20."""

    def block(inputs: int, outputs: int, stride: int) -> nn.Module:
        inner = 16 if outputs == 64 else outputs // 2
        lead = nn.Identity() if inputs == 16 else nn.Sequential(nn.BatchNorm2d(inputs), relu())
        return Residual(
            {"shortcut": nn.Conv2d(inputs, outputs, 1, stride)} if inputs != outputs else {}, False,
            lead=lead, conv1=nn.Conv2d(inputs, inner, 1, stride),
            bn2=nn.BatchNorm2d(inner), relu2=relu(), conv2=nn.Conv2d(inner, inner, 3, 1, 1),
            bn3=nn.BatchNorm2d(inner), relu3=relu(), conv3=nn.Conv2d(inner, outputs, 1),
        )  # fmt: skip

    return nn.Sequential(
        nn.Conv2d(3, 16, 3, 1, 1), nn.BatchNorm2d(16), relu(),
        stage(block, 2, 16, 64, 1), stage(block, 2, 64, 128, 2), stage(block, 2, 128, 256, 2),
        nn.BatchNorm2d(256), relu(), pool(), nn.Linear(256, classes),
    )  # fmt: skip


def resnext29(groups: int, classes: int = 10) -> nn.Module:
    """ResNeXt-29 with groups of width 64."""

    def block(inputs: int, outputs: int, stride: int) -> nn.Module:
        inner = groups * outputs // 4
        projection = chain(
            shortcut_conv=conv(inputs, outputs, 1, stride), shortcut_bn=nn.BatchNorm2d(outputs)
        )
        return Residual(
            {"shortcut": projection} if inputs != outputs else {}, True,
            conv_reduce=conv(inputs, inner, 1), bn_reduce=nn.BatchNorm2d(inner), relu1=relu(),
            conv_conv=conv(inner, inner, 3, stride, groups), bn=nn.BatchNorm2d(inner), relu2=relu(),
            conv_expand=conv(inner, outputs, 1), bn_expand=nn.BatchNorm2d(outputs),
        )  # fmt: skip

    stages = {}
    for number, shape in enumerate(((64, 256, 1), (256, 512, 2), (512, 1024, 2)), start=1):
        blocks = enumerate(stage(block, 3, *shape))
        stages[f"stage_{number}"] = chain(
            **{f"stage_{number}_bottleneck_{i}": layer for i, layer in blocks}
        )
    return chain(
        conv_1_3x3=conv(3, 64, 3), bn_1=nn.BatchNorm2d(64), relu=relu(),
        **stages, pool=pool(), classifier=nn.Linear(1024, classes),
    )  # fmt: skip


class _WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), conv(outputs, outputs, 3)
        self.dropout = nn.Dropout(0.3)
        self.convShortcut = conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        activated = self.bn1(images).relu_()
        branch = self.conv2(self.dropout(self.bn2(self.conv1(activated)).relu_()))
        return branch + (images if self.convShortcut is None else self.convShortcut(activated))


def wide_resnet(depth: int, classes: int = 10) -> nn.Module:
    """WRN with ten times the width, and dropout."""
    shapes = ((16, 160, 1), (160, 320, 2), (320, 640, 2))
    blocks = {
        f"block{i + 1}": chain(layer=stage(_WideBlock, (depth - 4) // 6, *shape))
        for i, shape in enumerate(shapes)
    }
    return chain(
        conv1=conv(3, 16, 3), **blocks,
        bn1=nn.BatchNorm2d(640), relu=relu(), pool=pool(), fc=nn.Linear(640, classes),
    )  # fmt: skip
