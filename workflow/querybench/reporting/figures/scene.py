"""A drawing as a list of shapes, which the page shows as SVG and the exports as PDF."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

INK, RULE = "ink", "rule"


class Stroke(NamedTuple):
    """A line through points, or with `fill`, the area inside them at that opacity.

    `role` is for the page's styles and script.
    """

    points: Sequence[tuple[float, float]]
    colour: str = INK
    width: float = 0.6
    dash: tuple[float, ...] = ()
    fill: float = 0.0
    role: str = ""


class Text(NamedTuple):
    """`y` is that of its baseline, and grows downwards."""

    x: float
    y: float
    text: str
    anchor: Literal["start", "middle", "end"] = "start"
    size: float = 11.0
    bold: bool = False
    role: str = ""


type Shape = Stroke | Text


@dataclass
class Scene:
    """`series` has each line's own shapes. `facts` are what the page's script needs to know."""

    width: float
    height: float
    frame: list[Shape] = field(default_factory=list)
    series: list[list[Shape]] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)


def box(left: float, top: float, right: float, bottom: float) -> list[tuple[float, float]]:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]
