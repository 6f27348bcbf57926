"""DenseNet-BC for 32 x 32 images."""

import torch
from torch import nn

from querybench.models.architectures.blocks import chain, conv, pool, relu


class _Layer(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv(inputs, 4 * growth, 1)
        self.bn2, self.conv2 = nn.BatchNorm2d(4 * growth), conv(4 * growth, growth, 3)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        narrow = self.conv1(self.bn1(images).relu_())
        return torch.cat([images, self.conv2(self.bn2(narrow).relu_())], dim=1)


def densenet_bc(depth: int, growth: int, classes: int = 10, nested: bool = False) -> nn.Module:
    """`nested` names the layers `block1.layer.0` and `bn1`, rather than `dense1.0` and `bn`."""
    count, width = (depth - 4) // 6, 2 * growth
    layers: dict[str, nn.Module] = {"conv1": conv(3, width, 3)}
    for number in (1, 2, 3):
        block = nn.Sequential(*(_Layer(width + i * growth, growth) for i in range(count)))
        layers |= {f"block{number}": chain(layer=block)} if nested else {f"dense{number}": block}
        width += count * growth
        if number < 3:
            layers[f"trans{number}"] = chain(
                bn1=nn.BatchNorm2d(width),
                relu=relu(),
                conv1=conv(width, width // 2, 1),
                pool=nn.AvgPool2d(2),
            )
            width //= 2
    layers["bn1" if nested else "bn"] = nn.BatchNorm2d(width)
    return chain(**layers, relu=relu(), pool=pool(), fc=nn.Linear(width, classes))
