"""How a service is described."""

import re
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import BeforeValidator, ConfigDict, Field

from querybench.support.errors import unknown
from querybench.support.values import Count, Positive, Strict, lowered

type Way = Literal["array", "png", "multipart", "base64"]
# Each protocol's ways to send images. The first is its default.
WAYS: dict[str, tuple[Way, ...]] = {
    "v2": ("array", "base64"),
    "tensorflow": ("array", "base64"),
    "mlflow": ("array", "base64"),
    "torchserve": ("png", "multipart"),
    "huggingface": ("png", "base64"),
    "custom": ("array", "png", "multipart", "base64"),
}
Send = TypedDict(
    "Send",
    {
        "as": NotRequired[Way],
        "field": NotRequired[str],
        "batched": NotRequired[bool],
        "type": NotRequired[Literal["float32", "float64", "float16", "uint8"]],
    },
)
Send.__pydantic_config__ = ConfigDict(extra="forbid")  # type: ignore[attr-defined]
# These change how fast answers come, and whether they do, but not what they are.
MANNERS = (
    "headers",
    "rate",
    "max_queries",
    "binary",
    "connections",
    "batch",
    "timeout",
    "patience",
)


def _send(value: Any) -> Any:
    return {"as": value} if isinstance(value, str) else value


class ServiceKeys(Strict):
    """docs/services.md explains them."""

    url: str | None = None
    protocol: Annotated[str | None, BeforeValidator(lowered)] = None
    headers: dict[str, str] = Field(default={})
    rate: Positive | None = None
    max_queries: Count | None = None
    send: Annotated[Send, BeforeValidator(_send)] = Send()
    answer: str | None = None
    binary: bool = False
    connections: Annotated[Count, Field(le=256)] = 32
    batch: Annotated[Count, Field(le=1024)] | None = None
    timeout: Positive = 60
    patience: Positive = 60

    @property
    def way(self) -> Way:
        return self.send.get("as") or WAYS[self.protocol or "custom"][0]

    @property
    def sends_files(self) -> bool:
        return bool(self.url) and self.way != "array"

    def check_service(self) -> None:
        """For a validator of keys that a user gave."""
        if not self.url:
            if stray := sorted(self.model_fields_set & {*ServiceKeys.model_fields}):
                raise ValueError(f"`{stray[0]}` is for a service, which needs a `url`")
            return
        if not re.match(r"https?://[^/]|\$\{", self.url, re.IGNORECASE):
            raise ValueError("`url` must begin with http:// or https://")
        if not self.protocol:
            raise ValueError(f"a `url` needs a `protocol`: one of {', '.join(WAYS)}")
        if self.protocol not in WAYS:
            raise ValueError(unknown("protocol", self.protocol, WAYS))
        ways = " or ".join(WAYS[self.protocol])
        if self.protocol == "custom" and "as" not in self.send:
            raise ValueError(f"`protocol: custom` needs `send: {{as: WAY}}`, with {ways}")
        if self.way not in WAYS[self.protocol]:
            raise ValueError(f"`protocol: {self.protocol}` sends images as {ways}")
        if self.binary and self.protocol != "v2":
            raise ValueError("`binary` is for `protocol: v2`")
        inside = [key for key in ("mean", "std", "range", "layout") if getattr(self, key, None)]
        if self.sends_files and (inside or getattr(self, "channels", None) == "bgr"):
            raise ValueError(
                "a service that takes image files prepares them itself; remove "
                f"`{[*inside, 'channels'][0]}`"
            )
