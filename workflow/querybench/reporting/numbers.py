"""How numbers are written."""

import math
from typing import Self


class Written(str):
    """A number as text, which keeps its `value` for the CSVs."""

    value: float

    def __new__(cls, text: str, value: float) -> Self:
        written = super().__new__(cls, text)
        written.value = value
        return written

    def __getnewargs__(self) -> tuple[str, float]:  # type: ignore[override]
        return str(self), self.value


def percent(share: float) -> Written:
    """Only none is 0% and only all is 100%."""
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return Written("<0.1%" if share < 0.5 else ">99.9%", share)
    return Written(f"{100 * share:.1f}%", share)


def number(value: float) -> Written:
    """Three figures, or a whole number from 100 up."""
    if math.isinf(value):
        return Written("\N{INFINITY}", value)
    return Written(f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}", value)


def count(value: int) -> Written:
    return Written(f"{value:,}", value)


def queries_within(budget: int, value: float) -> Written:
    """All that is known of a failure is that it needs more than the budget."""
    return Written(f">{budget:,}", math.inf) if math.isinf(value) else number(value)


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"
