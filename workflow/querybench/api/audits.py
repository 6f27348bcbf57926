"""From a model and images to a verdict, with no choice of attack."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from querybench.api.attacks import Result, as_array, run_attack
from querybench.backends.runtime import Network
from querybench.core.images import Array
from querybench.core.threat import Threat
from querybench.models.services.service import Service
from querybench.planning.experiments import REFERENCE, REFERENCE_STEPS
from querybench.reporting.figures.gallery import as_address
from querybench.reporting.statistics.intervals import Estimate, share_bounds
from querybench.reporting.statistics.verdicts import FAR_APART
from querybench.reporting.tables.headline import Headline
from querybench.support.errors import QuerybenchError

PICTURED = 6


@dataclass(frozen=True, repr=False)
class Verdict:
    """Accuracies are shares of all the images given. `table` and `examples` are as in `Result`."""

    clean_accuracy: float
    surviving_accuracy: float
    surviving_low: float
    surviving_high: float
    whitebox_accuracy: float | None
    table: pd.DataFrame
    examples: Array
    _lines: list[str] = field(default_factory=list)
    _pairs: list[tuple[Array, Array, str]] = field(default_factory=list)

    def __repr__(self) -> str:
        return "\n".join(self._lines)

    def _repr_html_(self) -> str:
        picture = '<img src="{}" alt="{}" width="96" style="image-rendering: pixelated">'
        figures = (
            '<figure style="display: inline-block; margin: 0 1em 0 0">'
            f"{picture.format(as_address(clean), 'original')} "
            f"{picture.format(as_address(example), 'adversarial example')}"
            f"<figcaption>{caption}</figcaption></figure>"
            for clean, example, caption in self._pairs
        )
        return f"<p>{'<br>'.join(map(html.escape, self._lines))}</p>{''.join(figures)}"


def audit(
    target: Network,
    images: Any,
    labels: Any,
    *,
    norm: str,
    epsilon: float | str,
    budget: int = 1000,
    surrogate: Network | Sequence[Network] | None = None,
    reference: bool = True,
    **options: Any,
) -> Verdict:
    """Run `auto`, and the white-box reference if it can. `options` are those of `run_attack`."""
    options |= {"norm": norm, "epsilon": epsilon}
    found = run_attack(
        "auto", target, images, labels, budget=budget, surrogate=surrogate, **options
    )
    held, count = _held(found, bool(options.get("defence"))), len(found.table)
    left = Estimate(float(held.mean()), *share_bounds(held.sum(), count))
    white = _white_box(target, images, labels, options) if reference else None
    threat = Threat.model_validate({k: v for k, v in options.items() if k in Threat.model_fields})
    clean = float(found.correct.mean())
    lines = Headline("The model", threat.title, budget, clean, count, left, count, white).lines()
    if white is not None and left.value - white >= FAR_APART:
        lines.append("The model is weaker than the black-box figure suggests; try a larger budget.")
    broken = found.table[found.table["success"] & found.correct & (found.table["queries"] > 0)]
    stages = (f"{name} {n:,}" for name, n in broken["stage"].value_counts().items())
    lines.append(f"Images broken by each stage: {', '.join(stages) or 'none'}.")
    pairs = [
        (as_array(images[n]), found.examples[n], f"class {label} as {taken_for}")
        for n, label, taken_for in broken[["label", "adversarial_class"]][:PICTURED].itertuples()
    ]
    return Verdict(clean, *left, white, found.table, found.examples, lines, pairs)  # type: ignore[arg-type]


def _held(found: Result, defended: bool) -> Array:
    """An image that could not be tested has not withstood, nor has one that misled a defence."""
    table = found.table
    misled = table["lucky"] & (defended and not found.random_target)
    return found.correct & ~(table["success"] | table["untested"] | misled).to_numpy(bool)


def _white_box(target: Network, images: Any, labels: Any, options: dict[str, Any]) -> float | None:
    if isinstance(target, Service):
        return None
    # It takes few steps on most models, which would not repay compiling.
    own: dict[str, Any] = options | {
        "settings": None,
        "adapt": (),
        "batch_size": options.get("batch_size") or 64,
    }
    try:
        found = run_attack(REFERENCE, target, images, labels, budget=REFERENCE_STEPS, **own)
    except QuerybenchError:  # The target gives no gradients, or the threat has no such attack.
        return None
    return float(np.mean(_held(found, defended=False)))
