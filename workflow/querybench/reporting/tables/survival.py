"""The first screen: how much accuracy is left after all attacks together."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from querybench.reporting.numbers import count, number, percent
from querybench.reporting.statistics.verdicts import Verdict, verdicts
from querybench.reporting.tables.table import DASH, MISSING, Entry, Table, shown
from querybench.store.results import Cell, Results

BUDGETS = (10, 100, 1000, 10_000)


def cheapest(cells: Sequence[Cell]) -> tuple[Cell, float]:
    """The attack with the fewest mean queries. Two are compared on the images that both ran on."""
    budget = max(cell.budget for cell in cells)
    costs = {cell: cell.by_image(np.minimum(cell.needed(), budget)) for cell in cells}
    best, *others = sorted(cells, key=lambda cell: -len(costs[cell]))
    for cell in others:
        if (costs[cell] - costs[best]).sum() < 0:
            best = cell
    return best, costs[best].mean()


def survival_tables(results: Results) -> list[Table]:
    """One table for untargeted threats and one for targeted ones, with and without labels."""
    tables = []
    kinds: dict[tuple[bool, bool], list[Verdict]] = {}
    for verdict in verdicts(results, by_sample=True):
        kinds.setdefault((verdict.unlabelled, verdict.cells[0].goal.targeted), []).append(verdict)
    for (unlabelled, targeted), some in sorted(kinds.items()):
        ends = {max(cell.budget for cell in verdict.cells) for verdict in some}
        budgets = sorted({b for b in BUDGETS if b <= max(ends)} | ends)
        left = "Decisions that hold" if unlabelled else "Accuracy left"
        columns = [("", "Clean accuracy"), ("", "Images attacked")]
        columns += [(f"{left} at a budget of", f"{b:,}") for b in budgets]
        columns += [("", "Left by the white-box reference"), ("", "Cheapest attack")]
        heads = [(v.cells[0].target, v.cells[0].threat, v.cells[0].dataset) for v in some]
        samples, rows = Counter(heads), []
        for (target, threat, dataset), verdict in zip(heads, some, strict=True):
            experiments = ", ".join(dict.fromkeys(cell.experiment for cell in verdict.cells))
            data = dataset + f" ({experiments})" * (samples[target, threat, dataset] > 1)
            rows.append(
                ([target, threat.replace(", untargeted", ""), data], _row(verdict, budgets))
            )
        name, title, notes = _words(unlabelled, targeted)
        apart = {c.attack for verdict in some for c in verdict.cells if c.sees == "white box"}
        if apart:
            notes.append(
                f"White-box attacks count only in the reference: {', '.join(sorted(apart))}."
            )
        tables.append(Table(name, title, ["Target", "Threat", "Data"], columns, rows, notes))
    return tables


def _row(verdict: Verdict, budgets: list[int]) -> list[Entry]:
    if not verdict.cells[0].sampled:
        return [MISSING] * (4 + len(budgets))
    unfiltered = len(verdict.cells[0].sample.unfiltered)
    clean = Entry(DASH, "no labels")
    if verdict.clean_accuracy is not None:
        clean = Entry(percent(verdict.clean_accuracy), f"of {unfiltered:,} images")
    reference = MISSING if verdict.white_box else Entry(DASH, "not run")
    reference = shown(verdict.reference.accuracy, percent) if verdict.reference else reference
    gaps = sum(not cell.whole for cell in verdict.black_box)
    if not verdict.left:
        none = MISSING if gaps else Entry("untested") if verdict.black_box else Entry()
        return [clean, *[none] * (1 + len(budgets)), reference, none]
    done = [cell for cell in verdict.black_box if cell.done]
    longest = max(cell.budget for cell in done)
    figures = [verdict.left_within(b) if b <= longest else None for b in budgets]
    left = [shown(figure and figure.accuracy, percent) for figure in figures]
    lack = "unfinished" if any(cell.cut_short for cell in verdict.black_box) else "missing"
    lacking = f"{gaps} of {len(verdict.black_box)} attacks {lack}" * (gaps > 0)
    sizes = sorted({cell.info.images - cell.untested for cell in done})
    fewer = f"{sizes[0]:,} by some attacks" * (len(sizes) > 1)
    size = Entry(count(sizes[-1]), lacking or fewer, gaps > 0)
    best, cost = cheapest(done)
    winner = Entry(best.attack, f"mean {number(cost)} queries", strong=True)
    caught = any(net.done and net.won.any() for net in verdict.nets)
    none = Entry("only the safety net succeeded" if caught else "none succeeded")
    return [clean, size, *left, reference, winner if best.won.any() else none]


def warnings(results: Results) -> list[str]:
    """Reasons why the first screen may flatter a target."""
    rows = verdicts(results, by_sample=True)
    found = [remark for verdict in rows if (remark := verdict.remark())]
    found += [doubt for verdict in rows for doubt in verdict.doubts()]
    found += [
        f"{cell.attack} left {len(cell.unfinished):,} of {len(cell.all_rows):,} images unfinished "
        f"on {cell.target} under {cell.threat}, as max_queries was reached or the job was "
        "stopped. They do not count as having withstood, and the attack's own figures leave them "
        "out. See logs/, and run the command again."
        for cell in results.cells + results.nets
        if cell.cut_short
    ]
    if gaps := [cell for cell in results.cells if len(cell.seeds) < len(cell.info.jobs)]:
        found.append(
            f"{len(gaps)} of {len(results.cells)} results are missing, wholly or for some seeds, "
            "so targets may look stronger than they are. See logs/, and run the command again."
        )
    if not all(cell.whole for cell in results.references):
        found.append("A white-box reference is missing. See logs/, and run the command again.")
    if any(len(net.seeds) < len(net.info.jobs) for net in results.nets):
        found.append(
            "A safety net has not run, so a trick that blinds the listed attacks may pass for "
            "robustness. See logs/, and run the command again."
        )
    found += [
        f"{cell.attack} could not test {cell.untested:,} of {cell.info.images:,} images on "
        f"{cell.target} under {cell.threat}, as it had no image of their target class to start "
        "from, or sent no query that fits the threat. Its figures leave them out."
        for cell in results.cells
        if cell.untested
    ]
    for cell in results.cells:
        if (cell.sampled and cell.sample.random) or cell.random:
            found.append(
                f"{cell.target} answers at random, so a success counts only if most fresh "
                "answers confirm it."
            )
    experiments = results.plan.experiments
    guided = {cell.experiment for cell in results.cells if cell.info.surrogates}
    sharing = [{cell.experiment for cell in verdict.cells} for verdict in rows]
    blind = {name for names in sharing if not names & guided for name in names}
    if names := ", ".join(name for name in experiments if name in blind):
        found.append(f"No surrogate model guided the attacks in '{names}'. One may break more.")
    if names := ", ".join(name for name in experiments if experiments[name].require):
        found.append(f"In {names}, only images that other models also get right were attacked.")
    return list(dict.fromkeys(found))


def _words(unlabelled: bool, targeted: bool) -> tuple[str, str, list[str]]:
    """A table's name, title and notes."""
    mode = "targeted" if targeted else "untargeted"
    name = "surviving-targeted" if targeted else "surviving-accuracy"
    title = f"Accuracy that survives all {mode} black-box attacks together"
    figure = "Accuracy left is clean accuracy, measured on a random draw of images, times the share"
    if unlabelled:
        name, title = (
            f"decisions-{mode}",
            f"Decisions that hold against all {mode} black-box attacks together",
        )
        figure = (
            "The images have no labels, so the model's own answers stand in, right or wrong. "
            "The figure is the share"
        )
    note = (
        f"{figure} of the attacked images that no black-box attack "
        f"{'moved to their target class' if targeted else 'broke'}. The budget is for each attack, "
        "and for the safety net, if there is one: a last attack on what the listed ones leave. "
        "With several seeds, the figure is their mean. "
        "Where attacks ran on different images, the lowest figure is shown. The white-box "
        "reference is APGD on the model's own gradients, where it has any. Small figures are 95% "
        "intervals. The cheapest attack has the fewest mean queries to the first success, with "
        "failures at the budget."
    )
    return name, title, [note]
