"""The last checks before any attack starts, on what sampling learnt of the models."""

from functools import cache
from pathlib import Path

from querybench.core.answers import Kind, as_kind
from querybench.reporting.statistics.intervals import share_bounds
from querybench.store.plan import PlannedCell, StoredPlan
from querybench.store.records import Accuracy, Sample
from querybench.support.errors import QuerybenchError, at

THREE_SIGMA = 0.0027


def check_plan(path: Path, passed: Path) -> None:
    """`passed` then names the plan."""
    plan, read_sample, read_check = StoredPlan.read(path), cache(Sample.read), cache(Accuracy.read)
    for cell in plan.cells:
        sample = read_sample(cell.sample)
        with at(f"experiment {cell.experiment!r}"):
            _check_cell(cell, sample)
            # A declared accuracy is that of the bare model on all classes.
            if cell.goal.source_classes or sample.own_labels:
                continue
            if not cell.defence:
                _check_accuracy(cell.model, plan, sample)
            for name, check in cell.surrogates.items():
                _check_accuracy(name, plan, read_check(check))
    passed.write_text(path.name, encoding="utf-8")


def refuse_scores(cell: PlannedCell, kind: Kind | None) -> None:
    """For a target that gives only labels."""
    if not (cell.traits.label_only or cell.traits.any_answer):
        raise QuerybenchError(
            f"model {cell.model!r} gives only labels{as_kind(kind)}, but {cell.attack} needs "
            "scores; give the model `labels_only: true` to leave such attacks out"
        )


def _check_cell(cell: PlannedCell, sample: Sample) -> None:
    if sample.labels_only:
        refuse_scores(cell, sample.answers)
    aim = cell.goal.target_class
    if isinstance(aim, int) and aim >= sample.classes:
        raise QuerybenchError(
            f"`target_class` is {aim}, but model {cell.model!r} has {sample.classes} classes"
        )


def _check_accuracy(name: str, plan: StoredPlan, measured: Accuracy) -> None:
    check_accuracy(name, plan.models[name].accuracy, measured.correct, len(measured.unfiltered))


def check_accuracy(name: str, expected: float | None, correct: int, count: int) -> None:
    if expected and share_bounds(correct, count, THREE_SIGMA)[1] < expected - 1e-9:
        raise QuerybenchError(
            f"model {name!r} should have an accuracy of {expected:.1%}, but gets "
            f"{correct / count:.1%} of {count} clean images right. Check its weights, "
            "`mean`, `std`, `channels` and `range`, and the data set's class order."
        )
