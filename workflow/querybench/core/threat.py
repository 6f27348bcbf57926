"""What the attacker may do, and must achieve."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, model_validator

from querybench.core.images import Array
from querybench.core.regions import SPARSE, Norm
from querybench.support.errors import unknown
from querybench.support.values import Positive, Strict, Whole


def _norm(value: Any) -> Any:
    name = str(value).lower().replace("_", "").removeprefix("l")
    if name not in ("2", "inf", "0", "patch"):
        raise ValueError(unknown("norm", value, ("l2", "linf", *SPARSE)))
    return name if name == "patch" else f"l{name}"


class Threat(Strict):
    """A region, a goal, and whether queries are 8-bit images."""

    norm: Annotated[Norm, BeforeValidator(_norm)]
    epsilon: Positive
    targeted: bool = False
    target_class: Literal["next", "random"] | Whole = "next"
    source_classes: list[Whole] | None = None
    quantize: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.norm == "linf" and self.epsilon > 1:
            raise ValueError(
                f"epsilon is in pixels of [0, 1]; for {self.epsilon:g} levels "
                f"write {self.epsilon:g}/255"
            )
        if self.norm in SPARSE and not self.epsilon.is_integer():
            what = "number of pixels" if self.norm == "l0" else "side in pixels"
            raise ValueError(f"for {self.norm}, epsilon is a {what}, and so a whole number")
        if self.target_class != "next" and not self.targeted:
            raise ValueError("`target_class` needs `targeted: true`")
        if self.target_class in (self.source_classes or ()):
            raise ValueError("`target_class` is one of the `source_classes`")
        return self

    @property
    def title(self) -> str:
        """For people: 'linf 8/255, untargeted'."""
        levels = self.epsilon * 255
        in_levels = self.norm == "linf" and abs(levels - round(levels)) < 1e-6 and levels < 50
        radius = f"{round(levels)}/255" if in_levels else str(float(f"{self.epsilon:.6g}"))
        radius = str(int(self.epsilon)) if self.norm in SPARSE else radius
        goal = "targeted" if self.targeted else "untargeted"
        parts = [f"{self.norm} {radius}", goal]
        if self.target_class != "next":
            parts[1] += f" at class {self.target_class}".replace("class random", "a random class")
        if self.source_classes:
            parts.append(f"from classes {' '.join(map(str, self.source_classes))}")
        return ", ".join(parts + ["8-bit queries"] * self.quantize)

    def aim(self, index: int, label: int, classes: int, present: Array) -> int | None:
        """The target class of one image. It depends on no seed, so all attacks share it."""
        if not self.targeted:
            return None
        if self.target_class == "next":
            return (label + 1) % classes
        if self.target_class == "random":
            others = present[present != label]
            others = others if len(others) else np.delete(np.arange(classes), label)
            return int(np.random.default_rng(index).choice(others))
        return self.target_class
