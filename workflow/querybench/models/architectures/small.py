"""Plain stacks of layers."""

from torch import nn

from querybench.models.architectures.blocks import chain, conv


def strided(classes: int = 10) -> nn.Module:
    """Two strided convolutions for 1 x 28 x 28 digits: the default run's target."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2), nn.ReLU(), nn.Conv2d(16, 16, 3, stride=2), nn.ReLU(),
        nn.Flatten(), nn.Linear(16 * 5 * 5, 64), nn.ReLU(), nn.Linear(64, classes),
    )  # fmt: skip


def shallow(classes: int = 10) -> nn.Module:
    """One wide convolution for 1 x 28 x 28 digits: the default run's surrogate."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 7, stride=3), nn.ReLU(),
        nn.Flatten(), nn.Linear(16 * 8 * 8, 48), nn.ReLU(), nn.Linear(48, classes),
    )  # fmt: skip


def generic(channels: int, classes: int) -> nn.Module:
    """Four convolutions for images of any size: what `train` builds when no network is named."""
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((channels, 32, 1), (32, 64, 2), (64, 64, 2), (64, 64, 2)):
        layers += [conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, classes))


def carlini_wagner(classes: int = 10) -> nn.Module:
    """Four convolutions and three dense layers, as LHS-BA describes its MNIST network."""
    return nn.Sequential(
        nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(64 * 4 * 4, 200), nn.ReLU(), nn.Dropout(0.5),
        nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, classes),
    )  # fmt: skip


def convnet4(classes: int = 10) -> nn.Module:
    """Four convolutions for 3 x 32 x 32 images, to which residual networks transfer badly."""

    def unit(inputs: int, outputs: int) -> list[nn.Module]:
        return [conv(inputs, outputs, 3), nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(
        *unit(3, 32), nn.MaxPool2d(2), *unit(32, 64), nn.MaxPool2d(2),
        *unit(64, 128), *unit(128, 128), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(128 * 4 * 4, classes),
    )  # fmt: skip


def vgg19_bn(classes: int = 10) -> nn.Module:
    """VGG-19 with batch norm and a single linear layer, for 32 x 32 images."""
    from torchvision.models import vgg

    return chain(
        features=vgg.make_layers(vgg.cfgs["E"], batch_norm=True),
        flatten=nn.Flatten(),
        classifier=nn.Linear(512, classes),
    )


def cnn_a(classes: int = 10) -> nn.Module:
    """Two strided convolutions for 3 x 32 x 32 images, from work on verification."""
    return nn.Sequential(
        nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(),
        nn.Flatten(), nn.Linear(32 * 8 * 8, 100), nn.ReLU(), nn.Linear(100, classes),
    )  # fmt: skip
