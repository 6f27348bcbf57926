"""Turns image files and arrays into pixels."""

import io
import re
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from querybench.core.images import Array, check_range
from querybench.support.errors import QuerybenchError

# Pillow only recognises these, or starts another program for them.
NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
DEEP_COLOUR = re.compile(r"(RGB[AX]?|[RGBA]);16([BLN])")
USUAL_BITS = (8, 10, 12, 14, 16, 32)


@cache
def _formats() -> dict[str, str]:
    registered = Image.registered_extensions().items()
    return {end: kind for end, kind in registered if kind in Image.OPEN.keys() - NOT_DECODED}


def has_image_ending(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _formats()


def is_hidden(name: str) -> bool:
    """A hidden file, or an archiver's or a file manager's leftover."""
    parts = [part for part in name.split("/") if part != "."]
    leftover = parts[-1].lower() in ("thumbs.db", "desktop.ini")
    return leftover or any(part.startswith((".", "__MACOSX", "__pycache__")) for part in parts)


def is_image(name: str) -> bool:
    return has_image_ending(name) and not is_hidden(name)


def decode(source: Path | bytes, name: str) -> Array:
    """An upright RGB image, with transparent parts on white. Values beyond 8 bits are kept."""
    try:
        with _open(source) as file:
            deep_colour = any(DEEP_COLOUR.match(_raw_mode(tile)) for tile in file.tile)
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith(("I", "F")):
                values = np.asarray(image)
                return values.astype(values.dtype.newbyteorder("="))[..., None].repeat(3, axis=2)
            if deep_colour and not _shows_through(image):
                return (np.asarray(image).astype(np.uint16) << 8 | _low_bytes(source))[..., :3]
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            return np.asarray(image.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        tiff = isinstance(error, UnidentifiedImageError) and ".tif" in name.lower()
        hint = ". Pillow reads no TIFF of 64-bit or colour floats; save those as an .npz" * tiff
        raise QuerybenchError(f"cannot read the image {name}: {error}{hint}") from error


def _open(source: Path | bytes) -> ImageFile.ImageFile:
    kinds = [*dict.fromkeys(["JPEG", "PNG", *_formats().values()])]
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=kinds)


def _shows_through(image: Image.Image) -> bool:
    return image.mode == "RGBA" and np.asarray(image)[..., 3].min() < 255


def _raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _low_bytes(source: Path | bytes) -> Array:
    """Of 16-bit colour, Pillow keeps the high bytes. In the other byte order it keeps the low."""
    with _open(source) as file:
        for number, tile in enumerate(file.tile):
            mode = DEEP_COLOUR.sub(lambda m: f"{m[1]};16{'BL'[m[2] == 'B']}", _raw_mode(tile))
            args = (mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
            file.tile[number] = tile._replace(args=args)
        return np.asarray(ImageOps.exif_transpose(file))


def full_range(extremes: Array) -> tuple[float, float]:
    """Black and white, if the least and greatest values of some images leave no doubt."""
    low, high, whole = extremes.min().item(), extremes.max().item(), extremes.dtype.kind != "f"
    if low >= 0 and extremes.dtype == np.uint16 and high >= 2**14:
        return 0, 2**16 - 1
    if low >= 0 and 1 < high <= 255 and whole and extremes.dtype != np.uint16:
        return 0, 255
    if not (whole or high > 16) or not np.isfinite(low + high) or 0 <= low <= high <= 1:
        check_range(extremes)
        return 0, 1
    white = next((2**bits - 1 for bits in USUAL_BITS if high < 2**bits), high)
    likely = f"[{low:g}, {high:g}]" if low < 0 else white
    kind = f"{8 * extremes.itemsize}-bit {'integers' if whole else 'floats'}"
    raise QuerybenchError(
        f"the images hold {kind} from {low:,g} to {high:,g}, so the value of white is in doubt. "
        f"Give the data set the one that the model's training used, as in `range: {likely}`"
    )


def scaled(image: Array, low: float, high: float) -> Array:
    """8-bit values, or else float32 in [0, 1]."""
    if (low, high) == (0, 255) and image.dtype.kind != "f":
        return image.clip(0, min(255, np.iinfo(image.dtype).max)).astype(np.uint8, copy=False)
    if not np.isfinite(image).all():
        raise QuerybenchError("it holds values that are not finite")
    return ((image.astype(np.float64) - low) / (high - low)).clip(0, 1).astype(np.float32)
