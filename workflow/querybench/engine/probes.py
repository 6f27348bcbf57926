"""Makes the points of a `Probes` request, and sums their offsets."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from querybench.backends.resident import Resident, resident
from querybench.core.images import Array, described
from querybench.core.noise import Noise
from querybench.core.regions import Region
from querybench.core.requests import Probes
from querybench.engine.scheduler import Calls
from querybench.support.errors import QuerybenchError

# The least root mean square of a probe's offset on the 8-bit grid.
LEAST_LEVELS = 1.0


def check_probes(probes: Probes, image: tuple[int, ...]) -> None:
    _expect("`centre` must be", probes.centre, image)
    if not isinstance(probes.count, int | np.integer) or probes.count < 1:
        raise QuerybenchError(f"`count` must be a whole number from 1 up, not {probes.count!r}")
    if not (callable(probes.offsets) and callable(probes.weigh)):
        raise QuerybenchError("`offsets` and `weigh` must be functions")


def _expect(what: str, value: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(value, np.ndarray | Resident) or value.shape != shape:
        raise QuerybenchError(f"{what} a NumPy array of shape {shape}, not {described(value)}")


def _weights(probes: Probes, answer: Array) -> Array:
    weights, count = np.asarray(probes.weigh(answer), np.float64), len(answer)
    if weights.ndim not in (1, 2) or weights.shape[-1] != count or not np.isfinite(weights).all():
        raise QuerybenchError(
            f"`weigh` must return {count} finite numbers, or rows of {count}; its result has "
            f"shape {weights.shape}"
        )
    return weights


def on_grid(probes: Probes, region: Region) -> Probes:
    """For 8-bit queries. Offsets grow until they survive rounding, and count as they are sent."""

    wide = probes.widened(LEAST_LEVELS / 255)

    def offsets(noise: Array) -> Array:
        levels = 255 * np.asarray(wide.offsets(noise))
        _expect("`offsets` must return", levels, (len(noise), *probes.centre.shape))
        return np.rint(levels) / 255

    return replace(probes, centre=region.on_grid(probes.centre), offsets=offsets)


def ask_probes(
    probes: Probes, noise: Noise, ask: Callable[[Array], Calls[Array | None]]
) -> Calls[tuple[Array, Array] | None]:
    """All is done where `noise` draws. The sum goes to where the centre came from.

    Nothing is returned once `ask` has ended the attack.
    """
    centre = probes.centre.astype(np.float32, copy=False)
    draw = noise.latin_chunks if probes.latin else noise.normal_chunks
    answers, largest = [], 0.0
    total: Any = None
    for drawn in draw(probes.count, *(probes.shape or centre.shape), size=centre.size):
        offsets = probes.offsets(drawn)
        _expect("`offsets` must return", offsets, (len(drawn), *centre.shape))
        if isinstance(offsets, Resident) and not isinstance(centre, Resident):
            centre = resident(centre, offsets.tensor.device)
        if probes.clipped:
            offsets += centre
            answer = yield from ask(offsets.clip(0.0, 1.0, out=offsets))
            offsets -= centre
        else:
            answer = yield from ask(centre + offsets)
        if answer is None:
            return None
        answers.append(answer)
        # Scaled by the largest so far, a confident model's tiny weights fit in float32.
        weights = _weights(probes, answer)
        earlier, largest = largest, max(largest, float(np.abs(weights).max()))
        part = (weights / (largest or 1.0)).astype(np.float32) @ offsets.reshape(len(answer), -1)
        total = part if total is None else part + total * (earlier / (largest or 1.0))
    total = total.reshape(*total.shape[:-1], *centre.shape)
    on_host = not isinstance(probes.centre, Resident)
    return np.concatenate(answers), np.asarray(total) if on_host else total
