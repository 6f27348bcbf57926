"""What an attack may yield, and what it is sent in return."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any

from querybench.core.images import Array
from querybench.core.losses import Loss
from querybench.core.regions import lengths

# Work that has been started. Calling it waits for the answer.
type Pending = Callable[[], Array]


@dataclass(slots=True)
class Query:
    """Ask the target about one image (C x H x W) or a stack (N x C x H x W).

    A score-based attack is sent float64 logits, and a label-only attack the predicted class; a
    stack gets one for each image. `counted=False` keeps the query out of `paper_queries`.
    """

    images: Array
    counted: bool = True


@dataclass(slots=True)
class Probes:
    """Ask about `count` random points around `centre`, which are made where the model runs.

    `offsets` turns a stack of standard normal noise, of the image's shape or else `shape`, into
    their offsets. `weigh` turns a stack's answers into a weight for each, or rows of weights.
    Sent back are all the answers, and the weighted sum of the offsets over the largest weight.
    With `clipped`, each offset counts only as far as it stays in [0, 1].
    """

    centre: Array
    count: int
    offsets: Callable[[Array], Array]
    weigh: Callable[[Array], Array]
    shape: tuple[int, ...] | None = None
    latin: bool = False
    clipped: bool = False

    def widened(self, least: float) -> "Probes":
        """With each offset grown to at least this root mean square."""

        def offsets(noise: Array) -> Array:
            found = self.offsets(noise)
            if getattr(found, "ndim", 0) != 4:
                return found  # The engine says what is wrong with it.
            return found * (least * math.sqrt(self.centre.size) / lengths(found)).clip(1, 1e30)

        return replace(self, offsets=offsets)


@dataclass(slots=True)
class Gradient:
    """Ask for the surrogate's gradient at one image or at each of a stack, up to a positive factor.

    `of` is a loss, or weights for a sum of logits, or a row of those for each image; by default
    `task.loss`. `member` picks one model of an ensemble; by default their logits are averaged.
    """

    images: Array
    of: Loss | Array | None = None
    member: int | None = None


@dataclass(slots=True)
class Scores:
    """Ask for the surrogate's logits, for one image or each of a stack. See `Gradient`."""

    images: Array
    member: int | None = None


@dataclass(slots=True)
class Note:
    """Show a value or an image to the experiment's observers, if any. Nothing is sent back."""

    name: str
    value: Any


@dataclass(slots=True)
class State:
    """Declare that all the attack does from here on is fixed by this array.

    If it has declared the same one before, it is going round in a circle, so the engine ends it
    and records the rest of the budget as skipped. Nothing is sent back.
    """

    array: Array


type Request = Query | Probes | Gradient | Scores | Note | State
type Subroutine[T] = Generator[Request, Any, T]
type Search = Subroutine[None]
