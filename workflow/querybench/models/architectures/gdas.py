"""The network that GDAS found with fixed reduction cells (Dong and Yang, 2019)."""

import torch
from torch import nn

from querybench.models.architectures.blocks import chain, conv

DROP_PATH = 0.2


def _projection(inputs: int, outputs: int) -> nn.Module:
    return chain(op=nn.Sequential(nn.ReLU(), conv(inputs, outputs, 1), nn.BatchNorm2d(outputs)))


class _Halving(nn.Module):
    """Two strided projections, one pixel apart, so that no pixel is ignored."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv_1, self.conv_2 = (conv(inputs, outputs // 2, 1, 2) for _ in range(2))
        self.bn = nn.BatchNorm2d(outputs)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        images = images.relu()
        return self.bn(torch.cat([self.conv_1(images), self.conv_2(images[:, :, 1:, 1:])], dim=1))


def _separable(width: int) -> nn.Module:
    def half() -> list[nn.Module]:
        depthwise = conv(width, width, 3, groups=width)
        return [nn.ReLU(), depthwise, conv(width, width, 1), nn.BatchNorm2d(width)]

    return chain(op=nn.Sequential(*half(), *half()))


def _reducing(width: int) -> nn.Module:
    return nn.Sequential(
        nn.ReLU(),
        nn.Conv2d(width, width, (1, 3), (1, 2), (0, 1), groups=8, bias=False),
        nn.Conv2d(width, width, (3, 1), (2, 1), (1, 0), groups=8, bias=False),
        nn.BatchNorm2d(width), nn.ReLU(), conv(width, width, 1), nn.BatchNorm2d(width),
    )  # fmt: skip


def _pooling(width: int) -> nn.Module:
    return nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.BatchNorm2d(width))


class _Cell(nn.Module):
    def __init__(self, older: int, newer: int, width: int, number: int) -> None:
        super().__init__()
        self.reduces = number in (6, 13)
        self.preprocess0 = (_Halving if number in (7, 14) else _projection)(older, width)
        self.preprocess1 = _projection(newer, width)
        if self.reduces:
            self.ops1 = nn.ModuleList(_reducing(width) for _ in range(2))
            self.ops2 = nn.ModuleList(_pooling(width) for _ in range(2))
        else:
            self._ops = nn.ModuleDict({str(place): _separable(width) for place in (3, 5, 7)})

    def forward(self, older: torch.Tensor, newer: torch.Tensor, drop: float) -> torch.Tensor:
        def dropped(path: torch.Tensor) -> torch.Tensor:
            return (
                path * nn.functional.dropout(path.new_ones(len(path), 1, 1, 1), drop)
                if drop
                else path
            )

        inputs = self.preprocess0(older), self.preprocess1(newer)
        if self.reduces:
            pairs = zip([*self.ops1, *self.ops2], inputs * 2, strict=True)
            return torch.cat([dropped(op(source)) for op, source in pairs], dim=1)
        both = inputs[0] + inputs[1]
        return torch.cat([both, *(inputs[0] + dropped(op(both)) for op in self._ops.values())], 1)


class Gdas(nn.Module):
    """In training it also returns the auxiliary head's logits, and `progress` ramps drop-path."""

    def __init__(self, classes: int = 10) -> None:
        super().__init__()
        self.progress = 0.0
        self.stem = nn.Sequential(conv(3, 108, 3), nn.BatchNorm2d(108))
        self.cells = nn.ModuleList()
        older = newer = 108
        for number in range(20):
            width = 36 * 2 ** ((number >= 6) + (number >= 13))
            self.cells.append(_Cell(older, newer, width, number))
            older, newer = newer, 4 * width
        features = nn.Sequential(
            nn.ReLU(), nn.AvgPool2d(5, 3), conv(newer, 128, 1), nn.BatchNorm2d(128), nn.ReLU(),
            nn.Conv2d(128, 768, 2, bias=False), nn.BatchNorm2d(768), nn.ReLU(), nn.Flatten(),
        )  # fmt: skip
        self.auxiliary_head = chain(features=features, classifier=nn.Linear(768, classes))
        self.classifier = nn.Linear(newer, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
        older = newer = self.stem(images)
        for number, cell in enumerate(self.cells):
            older, newer = newer, cell(older, newer, self.training * DROP_PATH * self.progress)
            if number == 13:
                middle = newer
        logits = self.classifier(newer.mean(dim=(2, 3)))
        return (logits, self.auxiliary_head(middle)) if self.training else logits
