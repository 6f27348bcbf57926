"""The 8-bit images to try in place of an example, as a PNG file would hold it."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from querybench.core.images import Array
from querybench.core.noise import Noise
from querybench.core.regions import SPARSE, Ball, region_around

# An example on the boundary is moved out by these factors, as far as the ball allows.
OUTWARD = (1.05, 1.2, 1.5, 2.5, 6.0, 1e3)
MOST_ROUNDINGS, IF_RANDOM = 16, 3


def roundings(region: Ball, example: Array, random: bool = False) -> Iterator[Array]:
    """All are inside the threat. The nearest comes first, and the same ones come each time."""
    ball = region_around(np.asarray(region.centre), region.norm, region.epsilon)
    rounded = map(ball.to_8bit, _nearby(ball, example))
    inside = (each for each in islice(rounded, MOST_ROUNDINGS) if ball.allows(ball.distance(each)))
    return islice(inside, IF_RANDOM if random else None)


def _nearby(ball: Ball, example: Array) -> Iterator[Array]:
    yield example
    if ball.norm in SPARSE:
        return
    room, offset = ball.epsilon / (ball.distance(example) or 1), example - ball.centre
    for factor in OUTWARD:
        if room > 1.01:
            yield ball.project(ball.centre + float(min(factor, room)) * offset)
        if factor >= room:
            break
    # Where there is no room, another choice of up or down for each pixel may do.
    noise, far = Noise(0), ball.centre + float(min(room, 1.2)) * offset
    while True:
        yield ball.project(far + (noise.uniform(*example.shape) - 0.5) / 510)
