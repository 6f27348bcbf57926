"""How a model is described."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue

from querybench.core.answers import Kind
from querybench.models.services.keys import ServiceKeys
from querybench.support.values import (
    Layout,
    Many,
    Number,
    Positive,
    Range,
    Share,
    Size,
    Strict,
    lowered,
)

SOURCES = (
    "module", "timm", "torchvision", "transformers", "robustbench", "pytorchcv", "onnx", "exported",
    "url",
)  # fmt: skip
# The network of a model that names none. It takes its shape from the data.
GENERIC = "querybench.models.architectures.small:generic"
Interpolation = Literal["bilinear", "bicubic", "nearest", "lanczos", "box", "hamming"]


def as_share(value: Any) -> Any:
    number = float(str(value).removesuffix("%"))
    return number / 100 if number > 1 or str(value).endswith("%") else number


class ModelKeys(ServiceKeys):
    """Those that a job gets as the config has them."""

    module: str | None = None
    timm: str | None = None
    torchvision: str | None = None
    transformers: str | None = None
    robustbench: str | None = None
    pytorchcv: str | None = None
    onnx: str | None = None
    exported: str | None = None
    args: dict[str, JsonValue] = Field(default={})
    mean: Many[Number] | None = None
    std: Many[Positive] | None = None
    size: Size | None = None
    crop: Annotated[Positive, Field(le=2)] | None = None
    resize: Literal["crop", "squash", "pad"] | None = None
    interpolation: Annotated[Interpolation, BeforeValidator(lowered)] | None = None
    channels: Annotated[Literal["rgb", "bgr", "grey"], BeforeValidator(lowered)] | None = None
    layout: Layout | None = None
    range: Range | None = None
    output: str | None = None
    answer_kind: Kind | None = None
    background: bool | None = None
    classes: list[str] | None = None
    checkpoint_key: str | None = None
    labels_only: bool = False
    accuracy: Annotated[Share, BeforeValidator(as_share)] | None = None


class Fingerprint(Strict):
    """The folder with a user's model's answers, its weights' hash, and whether it has gradients."""

    folder: str
    weights: str
    gradients: bool
    eight_bit: bool = False


class ModelSpec(ModelKeys):
    """`key` hashes all but the `weights`, and a transformers model's `folder`, which are paths."""

    name: str
    key: str = ""
    trained: bool = False
    published: bool = False
    weights: str | None = None
    fingerprint: Fingerprint | None = None
    folder: str | None = None
    rounds_down: bool = False
