"""Resizes and crops an image to what a model takes."""

import numpy as np
from PIL import Image

from querybench.core.images import Array, Geometry, as_pixels

LUMA = np.array([0.299, 0.587, 0.114])


def fit(image: Array, geometry: Geometry, prepared: bool = False) -> Array:
    """From H x W x C to float32 C x H x W in [0, 1]. 8-bit images stay on the 8-bit grid.

    A `prepared` image that has the model's size is not cropped again.
    """
    if geometry.channels == 1 and image.shape[2] == 3:
        grey = image @ LUMA
        image = (np.rint(grey) if image.dtype.kind == "u" else grey).astype(image.dtype)[..., None]
    elif geometry.channels == 3 and image.shape[2] == 1:
        image = image.repeat(3, axis=2)
    planes, size = image.transpose(2, 0, 1), geometry.size
    if not size or (image.shape[:2] == size and (prepared or geometry.crop == 1)):
        return as_pixels(planes)
    fills = np.resize(geometry.fill, len(planes)) / (1 if image.dtype == np.uint8 else 255)
    pairs = zip(planes, fills, strict=True)
    return as_pixels(np.stack([_fitted(plane, size, geometry, fill) for plane, fill in pairs]))


def _fitted(plane: Array, size: tuple[int, int], geometry: Geometry, fill: float) -> Array:
    height, width = _resized(plane.shape, size, geometry)
    resampling = Image.Resampling[geometry.interpolation.upper()]
    image = Image.fromarray(np.ascontiguousarray(plane)).resize((width, height), resampling)
    lacking = [max(0, wanted - side) for wanted, side in zip(size, (height, width), strict=True)]
    plane = np.pad(np.asarray(image), [(n // 2, n - n // 2) for n in lacking], constant_values=fill)
    halve = int if geometry.rounds_down else round
    top, left = (halve((side - wanted) / 2) for side, wanted in zip(plane.shape, size, strict=True))
    return plane[top : top + size[0], left : left + size[1]]


def _resized(shape: tuple[int, ...], size: tuple[int, int], geometry: Geometry) -> list[int]:
    """The size before cropping, rounded as torchvision and timm round it."""
    box = [int(side / geometry.crop + 1e-6) for side in size]
    if geometry.resize == "squash":
        return box
    ratios = [side / wanted for side, wanted in zip(shape, box, strict=True)]
    if geometry.resize == "crop" and size[0] == size[1]:
        return [int(side / min(ratios) + 1e-6) for side in shape]
    ratio = min(ratios) if geometry.resize == "crop" else max(ratios)
    return [max(1, round(side / ratio)) for side in shape]
