"""How a defence is described."""

from typing import Annotated, Any, Literal

from pydantic import Field

from querybench.support.values import Count, Positive, Strict, Whole

# Each kind with its settings.
KINDS: dict[str, tuple[str, ...]] = {
    "jpeg": ("quality",),
    "feature_distillation": (),
    "comdefend": (),
    "rnd": ("sigma",),
    "bit_depth": ("bits",),
    "aaa": ("form", "period", "calibrated"),
    "round": ("digits",),
    "top_k": ("k",),
    "blacklight": ("threshold",),
}


class DefenceKeys(Strict):
    """Those that a job gets as the config has them. It has a `kind`, or else a `module`."""

    kind: str | None = None
    module: str | None = None
    args: dict[str, Any] = Field(default={})
    quality: Annotated[Count, Field(le=100)] = 75
    sigma: Annotated[Positive, Field(le=1)] = 0.02
    bits: Annotated[Count, Field(le=16)] = 5
    form: Literal["linear", "sine"] = "linear"
    period: Positive = 6.0
    calibrated: bool = False
    digits: Annotated[Whole, Field(le=15)] = 2
    k: Count = 1
    threshold: Annotated[Whole, Field(lt=50)] = 25

    @property
    def settings(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in KINDS[self.kind]} if self.kind else self.args


class DefenceSpec(DefenceKeys):
    """`then` is the next of a list, which stands nearer to the model."""

    name: str
    weights: list[str]
    then: "DefenceSpec | None" = None

    @property
    def chain(self) -> list["DefenceSpec"]:
        return [self, *(self.then.chain if self.then else ())]
