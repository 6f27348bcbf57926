"""Values as users type them, and validation errors as users can read them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from querybench.support.errors import QuerybenchError, unknown

# The longest list, and the longest side of an image.
LIST, SIDE = 1000, 8192


def _number(value: Any) -> Any:
    """YAML reads `8/255` and `1e-4` as text, and `yes` as something that Python takes for 1."""
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {value}")
    if not isinstance(value, str):
        return value
    numerator, _, denominator = value.partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{value!r} is not a number; write one like 0.5, 1e-4 or 8/255") from None


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(gt=0, le=1)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Count = Annotated[Whole, Field(ge=1)]


def listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def _distinct(items: list[Any]) -> list[Any]:
    return list({repr(item): item for item in items}.values())


def _apart(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] == ends[1]:
        raise ValueError("black and white must differ")
    return ends


def lowered(value: Any) -> Any:
    return value.lower().replace("gray", "grey") if isinstance(value, str) else value


type Many[T] = Annotated[list[T], BeforeValidator(listed), Field(min_length=1, max_length=LIST)]
type Set[T] = Annotated[Many[T], AfterValidator(_distinct)]
Side = Annotated[Count, Field(le=SIDE)]
Size = Annotated[
    tuple[Side, Side], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else (v, v))
]
Range = Annotated[
    tuple[Number, Number],
    BeforeValidator(lambda v: v if isinstance(v, list | tuple) else (0, v)),
    AfterValidator(_apart),
]
Layout = Annotated[Literal["nchw", "nhwc"], BeforeValidator(lowered)]


class Frozen(pydantic.BaseModel):
    """Typed data that is checked once, as it is made or read."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)


class Strict(Frozen):
    """A mapping that refuses unknown keys, and names the nearest valid one."""

    key_word: ClassVar[str] = "key"

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown(cls.key_word, key, cls.model_fields))
        return given


@contextmanager
def readable_errors() -> Iterator[None]:
    """Turn pydantic's errors into one QuerybenchError that gives the place of each."""
    try:
        yield
    except pydantic.ValidationError as error:
        raise QuerybenchError("\n".join(map(_describe, error.errors()))) from None


def _describe(problem: Any) -> str:
    parts = (part for part in problem["loc"] if not str(part).startswith("<"))
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        message = "this key is required"
    elif problem["type"] == "too_short":
        message = f"expected at least {problem['ctx']['min_length']} in this list"
    elif problem["type"] == "too_long":
        message = f"expected at most {problem['ctx']['max_length']:,} in this list"
    elif problem["type"] in ("model_type", "dict_type"):
        message = f"expected `key: value` pairs, not {problem['input']!r}"
    else:
        message = f"{problem['msg'][0].lower()}{problem['msg'][1:]}, not {problem['input']!r}"
    return f"{place.lstrip('.')}: {message}" if place else message
