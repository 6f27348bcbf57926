"""Everything that an attack's file needs to import."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from pydantic import create_model

from querybench.core.dct import basis, inverse_dct
from querybench.core.images import Array
from querybench.core.losses import Loss
from querybench.core.regions import Norm, clip, length, lengths, unit
from querybench.core.requests import (
    Gradient,
    Note,
    Probes,
    Query,
    Scores,
    Search,
    State,
    Subroutine,
)
from querybench.core.task import Setup, Task
from querybench.support import values
from querybench.support.errors import QuerybenchError
from querybench.support.values import Count, NonNegative, Positive, Share, Whole

__all__ = [
    "Array", "Attack", "Count", "Gradient", "Loss", "NonNegative", "Note", "Positive", "Probes",
    "Query", "Scores", "Search", "Setup", "Share", "State", "Subroutine", "Task", "Whole", "attack",
    "auto", "basis", "clip", "inverse_dct", "length", "lengths", "unit",
]  # fmt: skip
OFF_GRID = "may be blind on the 8-bit images that this target takes, as it is not marked `on_grid`"


@dataclass(frozen=True)
class _Auto:
    rule: Callable[[Setup], Any]


def auto(rule: Callable[[Setup], Any]) -> Any:
    """A default setting that depends on the threat or the size of the images."""
    return _Auto(rule)


class _Settings(values.Strict):
    key_word = "setting"


@dataclass(frozen=True)
class Attack:
    """A generator function and what the engine and the report need to know about it.

    `gradients` says whose gradients it asks for, if any; "target" makes it white-box.
    `paper_extra` is how many queries its paper counts before the first real one. `stack` is the
    largest stack that it sends, so that the engine can limit memory ahead of time. One that
    usually `ends_by` so many queries is spared the compiling that its budget would repay.
    `observable` says that it yields the notes of the `switching` and `cosine` observers.
    `any_radius` says that it never looks at epsilon, so that one search serves all; `coarse`, that
    its steps are a good part of epsilon, so that a GPU may answer in TF32; and `on_device`, that
    it mostly does arithmetic on its images, so that large ones may stay on a GPU.
    `on_grid` says that it keeps its strength when queries are rounded to 8 bits: its own steps
    are large enough, and its small ones are `Probes`.
    `targeted` says that it has a targeted form. A score-based attack that `uses_start` is then
    given an image of the target class, as every label-only one is.
    One that has `needs_surrogate` false also runs with none. One for `any_answer` ends at its first
    success, as a score-based one does, but takes labels too, as rows with a 1 for the class.
    One that `averages` noise out by itself gains nothing from repeats.
    `adapted` names the wrappers around it.
    A built-in attack's results are kept until its `version` is raised.
    """

    search: Callable[..., Search]
    norms: tuple[Norm, ...] = ("l2", "linf")
    label_only: bool = False
    gradients: Literal["surrogate", "target"] | None = None
    method: str = ""
    paper: str = ""
    paper_extra: int = 0
    stack: int = 1
    ends_by: int | None = None
    observable: bool = False
    any_radius: bool = False
    coarse: bool = False
    on_device: bool = False
    on_grid: bool = False
    targeted: bool = True
    uses_start: bool = False
    needs_surrogate: bool = True
    any_answer: bool = False
    averages: bool = False
    adapted: tuple[str, ...] = ()
    version: int = 1

    def __post_init__(self) -> None:
        if self.any_radius and not self.label_only:
            raise QuerybenchError(f"attack {self.name!r}: `any_radius` needs `label_only`")

    def lacks(self, norm: str, targeted: bool) -> str | None:
        """Why it cannot run under a threat."""
        if norm not in self.norms:
            return f"has no {norm} form"
        return "has no targeted form" if targeted and not self.targeted else None

    @property
    def needs_scores(self) -> bool:
        return not (self.label_only or self.any_answer)

    def likely_queries(self, budget: int) -> int:
        return min(budget, self.ends_by or budget)

    @property
    def name(self) -> str:
        return self.search.__name__

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.search, eval_str=True).parameters.values())[1:]

    @cached_property
    def _schema(self) -> type[_Settings]:
        types = {float: values.Number, inspect.Parameter.empty: Any}
        fields: dict[str, Any] = {
            p.name: (types.get(p.annotation, p.annotation), ... if p.default is p.empty else None)
            for p in self._parameters
        }
        return create_model(self.name, __base__=_Settings, **fields)

    def check(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Validate the settings that a user gave."""
        with values.readable_errors():
            return self._schema.model_validate(dict(settings)).model_dump(exclude_unset=True)

    def changes(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The given settings, without those that spell out a fixed default."""
        defaults = {p.name: repr(p.default) for p in self._parameters}
        return {k: v for k, v in self.check(settings).items() if repr(v) != defaults[k]}

    def shown(self, setup: Setup) -> Setup:
        """The setup as the attack sees it. One for any radius cannot depend on which it is."""
        return replace(setup, epsilon=math.nan) if self.any_radius else setup

    def resolve(self, settings: Mapping[str, Any], setup: Setup) -> dict[str, Any]:
        """All settings: those given, and the defaults for this setup."""
        setup = self.shown(setup)
        defaults = {
            p.name: p.default.rule(setup) if isinstance(p.default, _Auto) else p.default
            for p in self._parameters
        }
        return defaults | self.check(settings)


def attack(**traits: Any) -> Callable[[Callable[..., Search]], Attack]:
    """Make a generator function an attack. The traits are the fields of `Attack`."""
    return lambda search: Attack(search, **traits)
