"""PyramidNet-272 with ShakeDrop (Han et al., 2017; Yamada et al., 2019)."""

import torch
from torch import nn

from querybench.models.architectures.blocks import chain, conv, pool, relu

BLOCKS = 90


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, halve: bool, drop: float) -> None:
        super().__init__()
        self.drop, self.halve = drop, halve
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv(inputs, width, 1)
        self.bn2, self.bn3 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        self.conv2: nn.Module = conv(width, width, 3)
        if halve:
            strided = nn.Conv2d(width, width, 3, 2, bias=False)
            self.conv2 = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), strided)
        self.conv3, self.bn4 = conv(width, 4 * width, 1), nn.BatchNorm2d(4 * width)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        branch = self.bn2(self.conv1(self.bn1(images))).relu_()
        branch = self._shake(self.bn4(self.conv3(self.bn3(self.conv2(branch)).relu_())))
        shortcut = nn.functional.avg_pool2d(images, 2) if self.halve else images
        added = branch.shape[1] - shortcut.shape[1]
        return branch + nn.functional.pad(shortcut, (0, 0, 0, 0, 0, added))

    def _shake(self, branch: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return branch * (1 - self.drop)
        if torch.rand(()) >= self.drop:
            return branch
        forward, backward = torch.rand(2, len(branch), 1, 1, 1, device=branch.device)
        # The value is scaled by U(-1, 1), and the gradient by U(0, 1).
        return backward * branch + (2 * forward - 1 - backward) * branch.detach()


def pyramidnet272(classes: int = 10) -> nn.Module:
    blocks, inputs = [], 16
    for number in range(1, BLOCKS + 1):
        width = round(16 + 200 * number / BLOCKS)
        blocks.append(_Block(inputs, width, number in (31, 61), 0.5 * number / BLOCKS))
        inputs = 4 * width
    return chain(
        conv1=conv(3, 16, 3), bn1=nn.BatchNorm2d(16),
        **{f"layer{i + 1}": nn.Sequential(*blocks[30 * i : 30 * i + 30]) for i in range(3)},
        bn_final=nn.BatchNorm2d(inputs), relu=relu(), pool=pool(), fc=nn.Linear(inputs, classes),
    )  # fmt: skip
