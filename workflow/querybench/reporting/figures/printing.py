"""A scene as a PDF file, and that as a PNG file."""

import io
import re
from functools import cache

import pypdfium2
from matplotlib import get_data_path
from reportlab.pdfbase import pdfmetrics, ttfonts
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfgen.canvas import Canvas

from querybench.reporting.figures.scene import INK, RULE, Scene, Stroke, Text

COLOURS = {INK: "#1c2127", RULE: "#d5dae0"}
PIXELS_A_POINT = 2.5
# The PDF's reader supplies these, for Korean, Japanese and Chinese.
ASIAN = {
    "HYGothic-Medium": "[\uac00-\ud7af]",
    "HeiseiKakuGo-W5": "[\u3040-\u30ff]",
    "STSong-Light": "[\u4e00-\u9fff]",
}


def as_pdf(scene: Scene) -> bytes:
    canvas = Canvas(io.BytesIO(), (scene.width, scene.height), invariant=True, pageCompression=1)
    for shape in scene.frame:
        if isinstance(shape, Text):
            _write(canvas, shape, scene.height)
        elif shape.points:
            _stroke(canvas, shape, scene.height)
    return canvas.getpdfdata()


def as_png(pdf: bytes) -> bytes:
    with pypdfium2.PdfDocument(pdf) as document:
        picture = document[0].render(PIXELS_A_POINT).to_pil()
        picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def _write(canvas: Canvas, text: Text, height: float) -> None:
    """Every reader has Helvetica, so a font is embedded only for the letters that it lacks."""
    plain = text.text.encode("cp1252", "ignore").decode("cp1252") == text.text
    canvas.setFont("Helvetica" + "-Bold" * text.bold if plain else _font_for(text.text), text.size)
    draw = {"start": canvas.drawString, "middle": canvas.drawCentredString}
    draw.get(text.anchor, canvas.drawRightString)(text.x, height - text.y, text.text)


def _font_for(text: str) -> str:
    return _font(next((name for name, script in ASIAN.items() if re.search(script, text)), None))


@cache
def _font(asian: str | None) -> str:
    path = f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf"
    pdfmetrics.registerFont(UnicodeCIDFont(asian) if asian else ttfonts.TTFont("DejaVu", path))
    return asian or "DejaVu"


def _stroke(canvas: Canvas, stroke: Stroke, height: float) -> None:
    path, (first, *others) = canvas.beginPath(), [(x, height - y) for x, y in stroke.points]
    path.moveTo(*first)
    for point in others:
        path.lineTo(*point)
    canvas.saveState()
    colour = COLOURS.get(stroke.colour, stroke.colour)
    if stroke.fill:
        canvas.setFillColor(colour, stroke.fill)
    else:
        canvas.setStrokeColor(colour)
        canvas.setLineWidth(stroke.width)
        canvas.setDash([*stroke.dash])
    canvas.drawPath(path, stroke=not stroke.fill, fill=bool(stroke.fill))
    canvas.restoreState()
