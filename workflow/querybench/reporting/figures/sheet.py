"""Images in a grid, with captions."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont, ImageOps

from querybench.core.images import Array
from querybench.support.files import replacing

COLUMNS, SIDE, GAP, LINE, LETTERS = 4, 224, 12, 18, 28


def as_picture(image: Array) -> Image.Image:
    pixels = np.rint(image.clip(0, 1) * 255).astype(np.uint8)
    return Image.fromarray(pixels[:3].transpose(1, 2, 0) if len(pixels) >= 3 else pixels[0])


def write_sheet(
    path: Path, images: Array, captions: Sequence[Sequence[str]], marked: Sequence[bool]
) -> None:
    """Small images are enlarged without smoothing. A `marked` one's caption is red."""
    width, height = SIDE + GAP, SIDE + GAP + LINE * max(map(len, captions))
    size = (width * min(COLUMNS, len(images)), height * math.ceil(len(images) / COLUMNS))
    sheet = Image.new("RGB", (size[0] + GAP, size[1] + GAP), "white")
    font = ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", 14)
    for number, (image, lines, mark) in enumerate(zip(images, captions, marked, strict=True)):
        left, top = GAP + width * (number % COLUMNS), GAP + height * (number // COLUMNS)
        picture = ImageOps.contain(as_picture(image), (SIDE, SIDE), Image.Resampling.NEAREST)
        sheet.paste(picture, (left, top))
        text = "\n".join(line[:LETTERS] for line in lines)
        colour = "#b3261e" if mark else "black"
        ImageDraw.Draw(sheet).text((left, top + picture.height + 2), text, colour, font)
    with replacing(path) as scratch:
        sheet.save(scratch)
