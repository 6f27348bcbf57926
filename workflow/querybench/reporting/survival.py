"""The first screen: how much accuracy is left after all attacks together."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from querybench.reporting import intervals
from querybench.reporting.intervals import Estimate, wilson
from querybench.reporting.measures import together
from querybench.reporting.paired import contrast
from querybench.reporting.stored import Cell, Results, grouped
from querybench.reporting.table import MISSING, Entry, Table, number, percent, shown

BUDGETS = (10, 100, 1000, 10_000)
# Two 97.5% intervals hold together at least 95% of the time.
Z_EACH = 2.241403
FLAT_SHARE = 0.25


def surviving(correct: int, unfiltered: int, unbroken: float, attacked: int) -> Estimate:
    """Clean accuracy, times the share of correctly classified images that nothing broke."""
    clean, held = wilson(correct, unfiltered, Z_EACH), wilson(unbroken * attacked, attacked, Z_EACH)
    return Estimate(correct / unfiltered * unbroken, clean[0] * held[0], clean[1] * held[1])


def cheapest(cells: Sequence[Cell]) -> tuple[Cell, float]:
    """The attack with the fewest mean queries. Two are compared on the images that both ran on."""
    budget = max(cell.budget for cell in cells)
    costs = {cell: cell.by_image(np.minimum(cell.needed(), budget)) for cell in cells}
    best, *others = sorted(cells, key=lambda cell: -len(costs[cell]))
    for cell in others:
        if (found := contrast(costs[cell], costs[best])) and found.lead < 0:
            best = cell
    return best, costs[best].mean()


def _by_sample(cells: Sequence[Cell]) -> dict[tuple[str, str, str, str], list[Cell]]:
    """Experiments on the same images share a row."""
    return grouped(cells, lambda c: (c.dataset, c.target, c.threat, c.info["sample"]))


def survival_tables(results: Results) -> list[Table]:
    """One table for untargeted threats, and one for targeted ones, if there are any."""
    tables = []
    for targeted, cells in sorted(grouped(results.cells, lambda c: c.goal["targeted"]).items()):
        panels = _by_sample(cells)
        ends = {max(cell.budget for cell in panel) for panel in panels.values()}
        budgets = sorted({b for b in BUDGETS if b <= max(ends)} | ends)
        block = "Not driven to the target class" if targeted else "Accuracy left"
        columns = [("", "Clean accuracy"), ("", "Images attacked")]
        columns += [(f"{block} at a budget of", f"{b:,}") for b in budgets]
        columns += [("", "Cheapest attack")]
        samples, rows = Counter(key[:3] for key in panels), []
        for (dataset, target, threat, _), panel in panels.items():
            experiments = ", ".join(dict.fromkeys(cell.experiment for cell in panel))
            data = dataset + f" ({experiments})" * (samples[dataset, target, threat] > 1)
            rows.append(([target, threat.replace(", untargeted", ""), data], _row(panel, budgets)))
        name, title, notes = TARGETED if targeted else UNTARGETED
        tables.append(Table(name, title, ["Target", "Threat", "Data"], columns, rows, notes))
    return tables


def _row(panel: list[Cell], budgets: list[int]) -> list[Entry]:
    sample = panel[0].sample
    if not sample:
        return [MISSING] * (3 + len(budgets))
    correct, unfiltered = sample["correct"], len(sample["unfiltered"])
    clean = Entry(percent(correct / unfiltered), f"of {unfiltered:,} images")
    black_box = [cell for cell in panel if cell.sees != "white box"]
    if not (done := [cell for cell in black_box if cell.done]):
        return [clean, *[MISSING if black_box else Entry()] * (2 + len(budgets))]
    needed = together(done)
    images = needed.index.get_level_values(1).to_numpy()
    attacked, left = len(np.unique(images)), []
    for budget in budgets:
        unbroken = needed.to_numpy() > budget
        if budget > max(cell.budget for cell in done):
            left.append(Entry())
        elif panel[0].goal["targeted"]:
            left.append(shown(intervals.share(unbroken, images), percent))
        else:
            left.append(shown(surviving(correct, unfiltered, unbroken.mean(), attacked), percent))
    gaps = sum(not cell.whole for cell in black_box)
    count = Entry(
        f"{attacked:,}", f"{gaps} of {len(black_box)} attacks missing" if gaps else "", gaps > 0
    )
    best, cost = cheapest(done)
    if not best.won.any():
        return [clean, count, *left, Entry("none succeeded")]
    return [clean, count, *left, Entry(best.attack, f"mean {number(cost)} queries", strong=True)]


def warnings(results: Results) -> list[str]:
    """Reasons why the first screen may flatter a target."""
    found = []
    if gaps := [cell for cell in results.cells if not cell.whole]:
        found.append(
            f"{len(gaps)} of {len(results.cells)} results are missing, wholly or for some seeds, "
            "so targets may look stronger than they are. See logs/, and run the command again."
        )
    for cell in results.cells:
        if (cell.sample.get("flat_share") or 0) >= FLAT_SHARE:
            found.append(
                f"Small probes often leave the scores of {cell.target} unchanged. That blinds "
                "attacks that estimate gradients, without making the target robust."
            )
        if cell.sample.get("random"):
            found.append(
                f"{cell.target} answers at random, so a success counts only if most of 11 fresh "
                "answers confirm it."
            )
    experiments = results.plan["experiments"]
    guided = {cell.experiment for cell in results.cells if cell.info["surrogates"]}
    rows = [{cell.experiment for cell in row} for row in _by_sample(results.cells).values()]
    blind = {name for row in rows if not row & guided for name in row}
    if names := ", ".join(name for name in experiments if name in blind):
        found.append(f"In {names} no surrogate was used, so the strongest attacks did not run.")
    if names := ", ".join(name for name in experiments if experiments[name]["require"]):
        found.append(f"In {names}, only images that other models also get right were attacked.")
    return list(dict.fromkeys(found))


EACH = (
    "The budget is for each attack, and an image counts as broken if any black-box attack broke "
    "it. Small figures are 95% intervals. The cheapest attack has the fewest mean queries to the "
    "first success, with failures at the budget."
)
UNTARGETED = (
    "surviving-accuracy",
    "Accuracy that survives all untargeted attacks together",
    [
        "Accuracy left is clean accuracy, measured on unfiltered images, times the share of the "
        "attacked images that stayed unbroken. " + EACH
    ],
)
TARGETED = ("surviving-targeted", "Images that withstand all targeted attacks together", [EACH])
