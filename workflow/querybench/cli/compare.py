"""`querybench compare`: whether a new model is clearly weaker than an old one."""

from pathlib import Path

from querybench.reporting.numbers import percent
from querybench.reporting.statistics.comparison import compared
from querybench.reporting.statistics.verdicts import Verdict, verdicts
from querybench.reporting.tables.headline import FAILED, PASSED
from querybench.store.results import Results
from querybench.support.errors import QuerybenchError, at


def compare(old: Path, new: Path) -> int:
    """Print each comparison, and return the exit code."""
    before, after = _finished(old), _finished(new)
    pairs = [(each, _partner(each, before, after)) for each in after]
    if not any(partner for _, partner in pairs):
        threats = (", ".join(map(_name, some)) for some in (before, after))
        raise QuerybenchError("the runs have no threat in common: {}; and {}".format(*threats))
    weaker = False
    for verdict, partner in pairs:
        if not partner:
            print(f"{_name(verdict)}: not in {old}")
            continue
        with at(_name(verdict)):
            found = compared(partner, verdict)
        value, low, high = (100 * (each or 0) for each in found.change)
        word = (
            "CLEARLY WEAKER" if high < 0 else "clearly stronger" if low > 0 else "no clear change"
        )
        weaker |= high < 0
        print(
            f"{_name(verdict)}: {word}.\n  Accuracy left after {found.budget:,} queries an image: "
            f"{percent(found.old)} before, {percent(found.new)} now, on {found.images:,} images."
            f"\n  Change: {value:+.1f} points (95% interval {low:+.1f} to {high:+.1f})."
        )
        for what, (then, now) in _conditions(partner, verdict).items():
            if then != now:
                print(f"  {what} differs: {then} before, {now} now.")
    return FAILED if weaker else PASSED


def _finished(folder: Path) -> list[Verdict]:
    nested = folder / "results"
    results = Results(nested if (nested / "plan.json").exists() else folder)
    if not results.whole or results.superseded:
        raise QuerybenchError(f"the last run in {folder} is not finished; run its command again")
    for name, about in results.plan.experiments.items():
        if about.require or getattr(about, "balance", False):
            raise QuerybenchError(
                f"{folder}: experiment {name!r} chose its images with `require` or `balance`, so "
                "it is not known which were misclassified"
            )
    return [each for each in verdicts(results, by_sample=True) if each.left]


def _partner(verdict: Verdict, before: list[Verdict], after: list[Verdict]) -> Verdict | None:
    """The only one under its threat in each run, whatever its name; or else its namesake."""
    first = verdict.cells[0]
    old, new = ([v for v in some if v.cells[0].goal == first.goal] for some in (before, after))
    if len(old) == len(new) == 1:
        return old[0]
    return next((each for each in old if _name(each) == _name(verdict)), None)


def _name(verdict: Verdict) -> str:
    first = verdict.cells[0]
    return f"{first.target} on {first.dataset} under {first.threat}"


def _conditions(*both: Verdict) -> dict[str, list[str]]:
    """What may explain a change, or cast doubt on it."""

    def of(verdict: Verdict) -> dict[str, str]:
        cells, white = verdict.black_box + verdict.nets, verdict.reference
        return {
            "The budget": f"{max(cell.budget for cell in cells):,}",
            "What the attacker is told": "labels" if cells[0].sample.labels_only else "scores",
            "The list of attacks": " ".join(sorted({cell.traits.name for cell in cells})),
            "The number of surrogates": str(max(len(cell.info.surrogates) for cell in cells)),
            "The white-box figure": percent(white.accuracy.value) if white else "none",
        }

    found = [*map(of, both)]
    return {what: [each[what] for each in found] for what in found[0]}
