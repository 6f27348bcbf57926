"""ComDefend (Jia et al., 2019): compress to 12 noisy bits a pixel, and reconstruct."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from querybench.backends.devices import is_gpu
from querybench.core.images import Array
from querybench.core.noise import Noise

WIDTHS = (16, 32, 64, 128, 256, 128, 64, 32)
BITS = 12
TRAINING_NOISE = 20.0


def _network(widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ELU(inplace=True)]
    return nn.Sequential(*layers[:-1])


class ComDefend(nn.Module):
    """A random filter: its noise is new for every query, from that image's own stream."""

    def __init__(self, channels: int = 3) -> None:
        super().__init__()
        self.encoder = _network((channels, *WIDTHS, BITS))
        self.decoder = _network((BITS, *WIDTHS[::-1], channels))

    @torch.no_grad()
    def forward(self, batch: Array, clients: Sequence[Noise]) -> Array:
        device = next(self.parameters()).device
        images = torch.from_numpy(batch).to(device, memory_format=torch.channels_last)
        draws = np.stack([client.normal(BITS, *batch.shape[2:]) for client in clients])
        noise, restored = torch.from_numpy(draws).to(device), []
        # On a CPU, image by image is as fast, and rounds alike in any batch.
        for rows in torch.arange(len(batch)).split(len(batch) if is_gpu(device) else 1):
            code = self.encoder(images[rows] - 0.5) + noise[rows] > 0
            restored.append(self.decoder(code.float()).sigmoid())
        return torch.cat(restored).contiguous().cpu().numpy()

    def loss(self, images: torch.Tensor) -> torch.Tensor:
        """Reconstruction error under strong noise, which drives the code towards 0 and 1."""
        logits = self.encoder(images - 0.5)
        code = (logits + TRAINING_NOISE * torch.randn_like(logits)).sigmoid()
        error = nn.functional.mse_loss(self.decoder(code).sigmoid(), images)
        return error + 1e-4 * code.square().mean()


def own_keys(files: Sequence[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    """Rename the published weights (an encoder and a decoder file), or SWITCH's authors'."""
    renamed = {}
    for part, weights in zip(("encoder", "decoder"), files, strict=False):
        for key, tensor in weights.items():
            key = key.removeprefix("module.")
            if match := re.fullmatch(r"conv(\d)\.(\w+)", key):
                key = f"{part}.{2 * int(match[1])}.{match[2]}"
            elif match := re.fullmatch(r"com_cnn\.c\.(\d+)\.(\w+)", key):
                key = f"encoder.{int(match[1]) - 1}.{match[2]}"
            renamed[key.replace("rec_cnn.c.", "decoder.")] = tensor
    return renamed
