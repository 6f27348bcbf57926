"""Images and labels as arrays, and checks that they are."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from querybench.support.errors import QuerybenchError

type Array = NDArray[Any]


@dataclass(frozen=True)
class Geometry:
    """The input that a model takes; None leaves the images as they are.

    The image is resized to cover, to fill exactly, or to fit inside `size` divided by `crop`, and
    its centre is cut out. `fill` is the 8-bit colour of any border. With `rounds_down`, an odd
    margin is split as transformers splits it.
    """

    size: tuple[int, int] | None = None
    crop: float = 1.0
    channels: int | None = None
    interpolation: str = "bilinear"
    resize: Literal["crop", "squash", "pad"] = "crop"
    fill: tuple[int, ...] = (0,)
    rounds_down: bool = False


def check_range(images: Array) -> None:
    """Refuse float images that are not pixels in [0, 1], give or take rounding."""
    low, high = float(images.min()), float(images.max())
    if not np.isfinite(low + high):
        raise QuerybenchError("the images hold values that are not finite")
    if low >= -1e-5 and high <= 1 + 1e-5:
        return
    cure = (
        "Divide them by 255."
        if low >= 0 and 16 < high <= 255
        else "They look normalised: give the plain pixels, and put the mean and std inside the "
        "model (in a config, its `mean` and `std`), so that epsilon is measured in pixels."
    )
    raise QuerybenchError(f"pixels must be in [0, 1], but run from {low:.3g} to {high:.3g}. {cure}")


def as_pixels(images: Array) -> Array:
    """Unsigned integers as shares of their largest value; floats as they are."""
    if images.dtype.kind == "u":
        return images.astype(np.float32, order="C") / np.iinfo(images.dtype).max
    return images.astype(np.float32, order="C").clip(0.0, 1.0)


def as_8bit(images: Array) -> Array:
    return np.rint(images * 255) / 255


def as_classes(values: Any, count: int, name: str) -> Array:
    """One class number for each of `count` images, from a vector, a column or one-hot rows."""
    classes = np.asarray(values)
    if classes.ndim == 2 and classes.shape[1] == 1:
        classes = classes[:, 0]
    elif classes.ndim == 2 and np.isin(classes, (0, 1)).all() and (classes.sum(1) == 1).all():
        classes = classes.argmax(axis=1)
    if classes.shape != (count,):
        raise QuerybenchError(f"{name} has shape {classes.shape}, but there are {count} images")
    if classes.dtype.kind not in "iubf" or (classes < 0).any() or (classes != classes // 1).any():
        raise QuerybenchError(f"{name} must hold class numbers: 0, 1, 2 and so on")
    return classes.astype(np.int64)


def described(value: object) -> str:
    """For messages about what came in place of images."""
    shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
    return type(value).__name__ + shape
