"""The headline: the accuracy that survives all black-box attacks, and the white-box reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from querybench.reporting.numbers import percent
from querybench.reporting.statistics.intervals import Estimate, share_bounds
from querybench.reporting.statistics.measures import together
from querybench.store.results import Cell, Results, grouped

FAR_APART, NET_MATTERS, FLAT_SHARE = 0.1, 0.05, 0.25
MOST_IMAGES = 10**6


class Survival(NamedTuple):
    accuracy: Estimate
    images: int


class Standing:
    """Which images withstand some attacks, at any budget.

    Images that an attack did not run on would dilute the figure. So take each attack's images and
    seeds in turn, with all attacks on them, and keep the lowest. `more` cells, such as safety
    nets, add what they broke, but get no turn.

    An image that any attack left unfinished has not withstood, but the interval allows for that.
    Nor has one for which a defence `misled` its attacker, though there is no example to show.
    """

    def __init__(self, cells: Sequence[Cell], more: Sequence[Cell] = ()) -> None:
        self.done, self._turns = [cell for cell in cells if cell.done], []
        if not self.done:
            return
        every = [*self.done, *(cell for cell in more if cell.done)]
        needed = together(every)
        for cell in (cell for cell in every if cell.misled):
            needed = needed.mask(needed.index.isin(cell.misled), needed.clip(upper=cell.budget))
        unfinished = [key for cell in (*cells, *more) for key in cell.unfinished]
        taken: list[pd.Index] = []
        for cell in self.done:
            keys = cell.keys.union(cell.unfinished) if cell.unfinished else cell.keys
            if not any(map(keys.equals, taken)):
                taken.append(keys)
                own = needed.reindex(keys, fill_value=np.inf).to_numpy()
                ended = ~keys.isin(unfinished) if unfinished else np.ones(len(keys), bool)
                self._turns.append((own, ended, keys.get_level_values(1).nunique()))

    def within(self, budget: float = math.inf) -> Survival | None:
        figures = []
        for needed, ended, images in self._turns:
            unbroken = np.isinf(needed) | (needed > budget)
            figures.append((float((unbroken & ended).mean()), -images, float(unbroken.mean())))
        if not figures:
            return None
        (least, fewest, most), sample = min(figures), self.done[0].sample
        clean = None if sample.own_labels else (sample.correct, len(sample.unfiltered))
        low, high = (surviving(clean, share, -fewest) for share in (least, most))
        return Survival(low._replace(high=high.high), -fewest)


def survival(cells: Sequence[Cell], more: Sequence[Cell] = ()) -> Survival | None:
    return Standing(cells, more).within()


def surviving(clean: tuple[int, int] | None, unbroken: float, attacked: int) -> Estimate:
    """Clean accuracy, as right and all images, times the share of the right that nothing broke."""
    if not clean:
        return Estimate(unbroken, *share_bounds(unbroken * attacked, attacked))
    if attacked == clean[0]:
        # Every image that is right was attacked, so this is one share of them all.
        return Estimate(
            unbroken * attacked / clean[1], *share_bounds(unbroken * attacked, clean[1])
        )
    # Two 97.5% intervals hold together at least 95% of the time.
    right, held = share_bounds(*clean, 0.025), share_bounds(unbroken * attacked, attacked, 0.025)
    return Estimate(clean[0] / clean[1] * unbroken, right[0] * held[0], right[1] * held[1])


def images_to_decide(
    clean: float | None, seen: int, left: float, attacked: int, least: float
) -> int | None:
    """How many attacked images would move the interval off a threshold, were the shares to stay."""
    count = attacked
    while (count := math.ceil(1.05 * count)) <= MOST_IMAGES:
        total = max(seen, count)
        right = None if clean is None else (round(clean * total), total)
        _, low, high = surviving(right, left / (clean or 1), count)
        if (low or 0) >= least or (high or 1) < least:
            return count
    return None


@dataclass
class Verdict:
    """One target under one threat. `cells` are the attacks that were listed.

    What was broken at the `smaller` radii of the same threat is broken at this one too.
    """

    cells: list[Cell]
    references: list[Cell]
    nets: list[Cell]
    smaller: Sequence["Verdict"] = ()

    def __post_init__(self) -> None:
        self.black_box = [cell for cell in self.cells if cell.sees != "white box"]
        self.white_box = [c for c in self.cells if c.sees == "white box"] + self.references

    @cached_property
    def left(self) -> Survival | None:
        return self._standing.within()

    @cached_property
    def _standing(self) -> Standing:
        return Standing(self.black_box, self.beside)

    def left_within(self, budget: float) -> Survival | None:
        return self._standing.within(budget)

    @property
    def beside(self) -> list[Cell]:
        """The black-box jobs that count besides the listed ones."""
        return self.nets + [cell for each in self.smaller for cell in each.black_box + each.nets]

    @property
    def whole(self) -> bool:
        every = (self, *self.smaller)
        return all(c.whole for each in every for c in each.cells + each.references + each.nets)

    @cached_property
    def left_by_listed(self) -> Survival | None:
        return survival(self.black_box, more=[c for each in self.smaller for c in each.black_box])

    @property
    def net_ran(self) -> bool:
        nets = self.nets + [cell for cell in self.cells if cell.traits.any_answer]
        return bool(nets) and all(net.whole for net in nets)

    @cached_property
    def reference(self) -> Survival | None:
        return survival(self.white_box, more=[c for each in self.smaller for c in each.white_box])

    @property
    def unlabelled(self) -> bool:
        """Whether the figures are shares of the model's own decisions."""
        return bool((sample := self.cells[0].sampled) and sample.own_labels)

    @property
    def clean_accuracy(self) -> float | None:
        sample = self.cells[0].sampled
        return sample.correct / len(sample.unfiltered) if sample and not self.unlabelled else None

    @property
    def blinded(self) -> bool:
        """Whether a score-based attack ran on scores that small changes often do not move."""
        flat = ((cell.sampled and cell.sampled.flat_share) or 0 for cell in self.black_box)
        return max(flat, default=0) >= FLAT_SHARE and any(c.sees == "scores" for c in self.cells)

    def doubts(self) -> list[str]:
        """What a reader of the figure must know about the target's answers."""
        first, found = self.cells[0], []
        if self.left and self.left_by_listed:
            after, before = self.left.accuracy.value, self.left_by_listed.accuracy.value
            if before - after >= NET_MATTERS - 1e-9:
                found.append(
                    f"Under {first.threat}, the listed attacks leave {first.target} at "
                    f"{percent(before)}, and the safety net brings that down to {percent(after)}. "
                    "So they were too weak or were misled, and their figures flatter the target."
                )
        if misled := {image for cell in self.black_box + self.nets for _, image in cell.misled}:
            found.append(
                f"Under {first.threat}, {first.target} gave an attacker the wrong class for "
                f"{len(misled):,} images, but not a new client who sent the same query. So its "
                "defence's memory can be turned against it, and those images count as broken."
            )
        if first.sampled and first.sampled.remembers and self.left and self.left.accuracy.value:
            found.append(
                f"{first.target} remembers its clients, and each image was attacked from one. An "
                "attacker who can open new accounts faces the model without that memory."
            )
        if self.blinded and not self.net_ran:
            found.append(
                f"Small probes often leave the scores of {first.target} unchanged. That blinds "
                "score-based attacks, without making the target robust. Add label-only attacks, "
                "or a surrogate."
            )
        done = [cell for cell in self.black_box if cell.done]
        others = sum((c.rows["adversarial_class"][c.won] >= c.sample.classes).sum() for c in done)
        if others:
            found.append(
                f"Under {first.threat}, {others:,} of {sum(c.won.sum() for c in done):,} successes "
                f"made {first.target} answer with a class that the data lacks, or with none."
            )
        return found

    def still_falling(self) -> str | None:
        """A sentence, if the second half of the budget broke many."""
        half = max(cell.budget for cell in self.cells) // 2
        if not (self.left and (earlier := self.left_within(half))):
            return None
        before, after = earlier.accuracy.value, self.left.accuracy.value
        if not after or before - after < NET_MATTERS - 1e-9:
            return None
        return (
            f"The figure was still falling: it stood at {percent(before)} after {half:,} queries. "
            "A larger budget would leave less."
        )

    def remark(self) -> str | None:
        """A plain sentence, if the two figures are far apart."""
        if not (self.left and self.reference):
            return None
        black, white = self.left.accuracy.value, self.reference.accuracy.value
        if abs(black - white) < FAR_APART - 1e-9:
            return None
        first = self.cells[0]
        figures = (
            f"Under {first.threat}, {first.target} keeps {percent(black)} against the black-box "
            f"attacks, and {percent(white)} against the white-box reference."
        )
        if black > white:
            return (
                f"{figures} The model is weaker than the black-box figure suggests: these "
                "attacks or their budget miss examples that exist."
            )
        return (
            f"{figures} The model's gradients mislead (they are masked), so a white-box test "
            "makes it look more robust than it is."
        )

    def row(self) -> dict[str, Any]:
        """The columns of verdict.csv."""
        first, left = self.cells[0], self.left
        value, low, high = left.accuracy if left else (None, None, None)
        finished = [cell.all_rows for cell in self.black_box + self.nets if cell.seeds]
        return {
            **first.info.model_dump(include={"experiment", "target", "threat"}),
            **first.goal.model_dump(include={"norm", "epsilon", "targeted"}),
            "budget": first.budget,
            "images": left.images if left else 0,
            "status": "done" if self.whole and (left or not self.black_box) else "partial",
            "clean_accuracy": self.clean_accuracy,
            "surviving_accuracy": value,
            "surviving_low": low,
            "surviving_high": high,
            "whitebox_accuracy": self.reference and self.reference.accuracy.value,
            "queries": sum(int((r["queries"] - r["skipped_queries"]).sum()) for r in finished),
            "blinded": self.blinded,
            "listed_accuracy": self.left_by_listed and self.left_by_listed.accuracy.value,
        }


@lru_cache(maxsize=2)
def verdicts(results: Results, by_sample: bool = False) -> list[Verdict]:
    """One for each experiment, target and threat; or `by_sample`, for all on the same images."""

    def key(cell: Cell) -> tuple[str, ...]:
        whose = (cell.dataset, cell.info.sample) if by_sample else (cell.experiment,)
        return cell.target, cell.threat, *whose

    references, nets = grouped(results.references, key), grouped(results.nets, key)
    listed = grouped(results.cells, key).items()
    found = [Verdict(cells, references.get(k, []), nets.get(k, [])) for k, cells in listed]
    sweeps: dict[tuple[str, ...], list[Verdict]] = {}
    for verdict in sorted(found, key=lambda each: each.cells[0].goal.epsilon):
        (target, _, *whose), goal = key(first := verdict.cells[0]), first.goal
        sweep = sweeps.setdefault((target, goal.model_dump_json(exclude={"epsilon"}), *whose), [])
        verdict.smaller = [*sweep]
        sweep.append(verdict)
    return found
