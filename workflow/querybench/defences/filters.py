"""Defences that change the input in NumPy. Each is named as its kind."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from querybench.core.dct import basis
from querybench.core.images import Array
from querybench.core.noise import Noise

BLOCK = 8
STEPS = np.where(np.add.outer(range(BLOCK), range(BLOCK)) <= 4, 1.5, 41.5).astype(np.float32)


def _to_bytes(batch: Array) -> Array:
    """N x H x W x C, truncated as in the paper; a pixel that is on the grid keeps its level."""
    return (batch.clip(0, 1) * 255 + 1e-4).astype(np.uint8).transpose(0, 2, 3, 1)


def _to_pixels(batch: Array) -> Array:
    return batch.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255


def rnd(batch: Array, clients: Sequence[Noise], sigma: float) -> Array:
    """Add new Gaussian noise to each query (Qin et al., 2021)."""
    noise = np.stack([client.normal(*batch.shape[1:]) for client in clients])
    return (batch + sigma * noise).clip(0, 1)


def bit_depth(batch: Array, clients: Sequence[Noise], bits: int) -> Array:
    """Round each value to so many bits (Xu, Evans and Qi, 2018)."""
    return np.rint(batch * (2**bits - 1)) / (2**bits - 1)


def jpeg(batch: Array, clients: Sequence[Noise], quality: int = 75) -> Array:
    """Encode and decode (Guo et al., 2018)."""
    decoded = []
    for image in _to_bytes(batch):
        file = io.BytesIO()
        picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
        picture.save(file, "JPEG", quality=quality)
        decoded.append(np.asarray(Image.open(file, formats=["JPEG"])).reshape(image.shape))
    return _to_pixels(np.stack(decoded))


def feature_distillation(batch: Array, clients: Sequence[Noise]) -> Array:
    """Quantise each block's low frequencies finely, and the rest coarsely (Liu et al., 2019)."""
    count, channels, height, width = batch.shape
    planes = _convert(_to_bytes(batch), "RGB", "YCbCr").transpose(0, 3, 1, 2)
    padding = ((0, 0), (0, 0), (0, -height % BLOCK), (0, -width % BLOCK))
    padded = np.pad(planes, padding, mode="edge").astype(np.float32) - 128
    blocks = padded.reshape(count * channels, -1, BLOCK, padded.shape[3] // BLOCK, BLOCK)
    blocks = blocks.swapaxes(2, 3)
    transform = np.kron(basis(BLOCK, BLOCK), basis(BLOCK, BLOCK))
    # A product for each image rounds alike in any batch.
    spectrum = blocks.reshape(count, -1, BLOCK**2) @ transform.T
    kept = np.rint(spectrum / STEPS.ravel()) * STEPS.ravel()
    restored = (kept @ transform).reshape(blocks.shape).swapaxes(2, 3).reshape(padded.shape)
    planes = np.rint(restored[:, :, :height, :width] + 128).clip(0, 255).astype(np.uint8)
    return _to_pixels(_convert(planes.transpose(0, 2, 3, 1), "YCbCr", "RGB"))


def _convert(batch: Array, source: str, goal: str) -> Array:
    """Change the colour space of a whole batch, as one tall picture. Grey stays as it is."""
    count, height, width, channels = batch.shape
    if channels == 1:
        return batch
    tall = Image.frombytes(source, (width, count * height), batch.tobytes())
    return np.asarray(tall.convert(goal)).reshape(batch.shape)
