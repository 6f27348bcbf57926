"""Lays a plot out as a scene."""

import math
import textwrap
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from querybench.core.images import Array
from querybench.reporting.figures.plots import Line, Plot, bin_names, round_budgets
from querybench.reporting.figures.scene import RULE, Scene, Shape, Stroke, Text, box

WIDTH, HEIGHT = 440, 290
LEFT, RIGHT, TOP, BOTTOM = 44, 418, 26, 250
ROW, FIRST_ROW, NAMES = 26, 44, 112
# With more lines than this, bands would hide them.
MOST_BANDS = 5
type Scale = Callable[[Any], Any]


def laid_out(plot: Plot) -> Scene:
    return _rows(plot) if plot.kind == "histogram" else _curves(plot)


def _scale(low: float, high: float, start: float, end: float, log: bool) -> Scale:
    def warp(values: Any) -> Any:
        return np.log(np.clip(values, low, high)) if log else np.asarray(values)

    return lambda values: (
        start + (end - start) * (warp(values) - warp(low)) / (warp(high) - warp(low))
    )


def _x_axis(plot: Plot) -> tuple[Scale, dict[float, str]]:
    if plot.kind == "epsilon":
        most, ticks = plot.lines[0].x.max(), {0.0: "0"}
        for epsilon, name in zip(plot.lines[0].x.tolist(), plot.x_names, strict=True):
            if epsilon - max(ticks) >= most / 9:
                ticks[epsilon] = name
        return _scale(0, most, LEFT, RIGHT, False), ticks
    most = max(plot.budgets[-1], 2)
    tens = [each for each in round_budgets(most, (1,)) if each == most or each <= most / 2]
    return _scale(1, most, LEFT, RIGHT, True), {each: f"{each:,}" for each in tens}


def _y_axis(plot: Plot) -> tuple[Scale, dict[float, str]]:
    if plot.kind != "distance":
        return _scale(0, 1, BOTTOM, TOP, False), {n / 5: f"{20 * n}%" for n in range(6)}
    seen = np.concatenate([line.y for line in plot.lines])
    seen = seen[np.isfinite(seen) & (seen > 0)]
    low, high = (seen.min() / 1.3, seen.max() * 1.3) if len(seen) else (0.1, 10)
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    ticks = (step * 10.0**power for power in powers for step in steps)
    return _scale(low, high, BOTTOM, TOP, True), {t: f"{t:.3g}" for t in ticks if low <= t <= high}


def _points(x: Array, y: Array) -> list[tuple[float, float]]:
    return [*zip(x.round(1).tolist(), y.round(1).tolist(), strict=True)]


def _curves(plot: Plot) -> Scene:
    (across, x_ticks), (down, y_ticks) = _x_axis(plot), _y_axis(plot)
    scene = Scene(WIDTH, HEIGHT, facts={"top": TOP, "bottom": BOTTOM})
    for value, text in x_ticks.items():
        x = round(float(across(value)), 1)
        scene.frame += [Stroke([(x, TOP), (x, BOTTOM)], RULE), Text(x, BOTTOM + 15, text, "middle")]
    for value, text in y_ticks.items():
        y = round(float(down(value)), 1)
        scene.frame += [Stroke([(LEFT, y), (RIGHT, y)], RULE), Text(LEFT - 5, y + 4, text, "end")]
    scene.frame += [
        Stroke([(LEFT, TOP), (LEFT, BOTTOM), (RIGHT, BOTTOM)]),
        Text(4, 14, plot.y_label),
        Text((LEFT + RIGHT) / 2, BOTTOM + 32, plot.x_label, "middle"),
    ]
    for line in plot.lines:
        shapes: list[Shape] = []
        known, (colour, dash) = np.isfinite(line.y), line.look
        if line.band is not None and (some := np.isfinite(line.band).all(axis=0)).any():
            low, high = (_points(across(line.x[some]), down(end[some])) for end in line.band)
            shapes.append(Stroke(low + high[::-1], colour, fill=0.13, role="band"))
        curve = _points(across(line.x[known]), down(line.y[known]))
        scene.series.append([*shapes, Stroke(curve, colour, 1.7, dash, role="curve")])
    scene.facts["across"] = across(plot.lines[0].x).round(1).tolist()
    return scene


def _rows(plot: Plot) -> Scene:
    """A row of bars for each attack, each with its share written on it."""
    names = bin_names(plot.lines[0].x)
    width = (WIDTH - NAMES - 12) / len(names)
    starts = [NAMES + n * width + 10 * (n + 1 == len(names)) for n in range(len(names))]
    scene = Scene(WIDTH, FIRST_ROW + ROW * len(plot.lines) + 4, facts={"row": ROW, "tall": ROW - 4})
    scene.frame.append(Text(4, 14, f"% of images, by {plot.x_label.lower()}"))
    for start, lines in zip(starts, names, strict=True):
        texts = zip((29, 39), lines, strict=True)
        scene.frame += [
            Text(round(start + width / 2, 1), y, t, "middle", 8.5) for y, t in texts if t
        ]
    for number, line in enumerate(plot.lines):
        base = FIRST_ROW + ROW * (number + 1)
        shapes: list[Shape] = [
            Text(4, base - 7, _short(line.label), size=9.5),
            Stroke([(NAMES, base), (WIDTH - 2, base)], RULE),
        ]
        for place, (start, share) in enumerate(zip(starts, line.y.tolist(), strict=True)):
            if share or place + 1 == len(names):
                shapes += _bar(line, place, round(start, 1), round(width, 1), base, share)
        scene.series.append(shapes)
    return scene


def _bar(
    line: Line, place: int, start: float, width: float, base: int, share: float
) -> list[Shape]:
    failed = math.isinf(line.x[place])
    role, colour = ("failed", "#888888") if failed else (f"bin-{place}", line.look.colour)
    corners = box(start + 1, round(base - share * (ROW - 4), 1), round(start + width - 1, 1), base)
    text = "<1" if 0 < share < 0.005 else f"{100 * share:.0f}"
    label = Text(round(start + width / 2, 1), base - 7, text, "middle", 9.5, role=role)
    return [Stroke(corners, colour, fill=0.5, role=role), label]


def _short(label: str, most: int = 21) -> str:
    return (
        label if len(label) <= most else f"{label[: most - 9]}\N{HORIZONTAL ELLIPSIS}{label[-8:]}"
    )


def standing_alone(plot: Plot, scene: Scene) -> Scene:
    """With the title and the key, which on the page are text beside it."""
    few, height = len(plot.lines) <= MOST_BANDS, scene.height
    shapes = [*scene.frame, *(s for each in scene.series for s in each if few or s.role != "band")]
    columns = 3 if max(len(line.label) for line in plot.lines) <= 20 else 2
    for number, line in enumerate(plot.lines if plot.kind != "histogram" else ()):
        x, height = 8 + number % columns * WIDTH / columns, height + 14 * (number % columns == 0)
        key = Stroke([(x, height - 8), (x + 24, height - 8)], line.look.colour, 1.7, line.look.dash)
        shapes += [key, Text(x + 29, height - 5, _short(line.label, 38), size=9.5)]
    for text in textwrap.wrap(plot.title, 68):
        shapes.append(Text(WIDTH / 2, (height := height + 15), text, "middle", bold=True))
    return replace(scene, height=height + 8, frame=shapes, series=[])
