"""One verdict in words, and whether it lets a release pass."""

from dataclasses import dataclass
from typing import Self

from querybench.reporting.numbers import percent
from querybench.reporting.statistics.intervals import Estimate
from querybench.reporting.statistics.verdicts import Verdict, images_to_decide

PASSED, FAILED, UNDECIDED = 0, 3, 4


@dataclass(frozen=True)
class Headline:
    """`clean` is measured on `seen` images. It is None if they have no labels."""

    target: str
    threat: str
    budget: int
    clean: float | None
    seen: int
    left: Estimate
    attacked: int
    white_box: float | None
    whole: bool = True
    labels_only: bool = False

    @classmethod
    def of(cls, verdict: Verdict) -> Self | None:
        if not (left := verdict.left):
            return None
        first, white = verdict.cells[0], verdict.reference and verdict.reference.accuracy.value
        clean = verdict.clean_accuracy, len(first.sample.unfiltered)
        about = verdict.whole, first.sample.labels_only
        return cls(first.target, first.threat, first.budget, *clean, *left, white, *about)

    def lines(self) -> list[str]:
        value, low, high = (percent(each or 0) for each in self.left)
        what, clean = "Decisions that hold", "the images have no labels"
        if self.clean is not None:
            what, clean = "Accuracy left", f"clean accuracy {percent(self.clean)}"
            clean += f" on {self.seen:,} images"
        who = self.target + ", giving only labels," * self.labels_only
        white = "" if self.white_box is None else f" White box: {percent(self.white_box)}."
        return [
            f"{who} under {self.threat}: {clean}.",
            f"{what} after {self.budget:,} queries an image: {value} (95% interval {low} to "
            f"{high}, from {self.attacked:,} images).{white}",
        ]

    def gate(self, least: float) -> tuple[int, str]:
        """An exit code, and its reason."""
        (value, low, high), wanted = self.left, percent(least)
        if high is not None and high < least:
            return FAILED, f"FAIL: the whole interval is below {wanted}."
        if not self.whole:
            return UNDECIDED, "UNDECIDED: the run is not finished."
        if low is not None and low >= least:
            below = self.white_box is not None and self.white_box < least
            but = ", though the white-box figure is not" * below
            return PASSED, f"PASS: the whole interval is at or above {wanted}{but}."
        count = images_to_decide(self.clean, self.seen, value, self.attacked, least)
        advice = (
            f"about {count:,} attacked images would tell"
            if count
            else "no number of images may tell"
        )
        return UNDECIDED, f"UNDECIDED: the interval holds {wanted}; at these rates {advice}."
