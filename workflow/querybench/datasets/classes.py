"""From a data set's labels to a model's output numbers."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from querybench.core.classes import imagenet, places
from querybench.datasets.spec import Basis, DataKeys, Dataset, by_names
from querybench.support.errors import QuerybenchError, unknown

ORDERS = ("sorted", "natural", "listed", "numbers", "imagenet")
# A name is taken for a typo if it is so like another, and has at most this share of its images.
ALIKE, RARE = 0.75, 0.02


def listed_classes(order: list[str] | str | None) -> list[str] | None:
    """The names that `classes` gives, in the config or in a file of one a line."""
    if order == "imagenet":
        return [*imagenet().values()]
    if isinstance(order, str) and order not in ORDERS:
        lines = Path(order).expanduser().read_text(encoding="utf-8-sig").splitlines()
        return [line.strip() for line in lines if line.strip()]
    return order if isinstance(order, list) else None


def numbered(found: Dataset, keys: DataKeys, own: Sequence[str] | None = None) -> Dataset:
    """With the numbers that the config's `classes` give, or else the model's `own` names."""
    order, listed = keys.classes, listed_classes(keys.classes)
    wanted = listed or (None if order else own)
    basis: Basis = "given" if order else "model"
    if found.basis == "none":
        return replace(found, classes=wanted or found.classes)
    named = _as_names(found)
    names = list(named.classes or ())
    if not wanted and order in ("sorted", "natural", "listed"):
        return _renumbered(named, _in_order(names, str(order)), "given")
    used = np.unique(named.labels).tolist()
    matches = places(names, wanted) if wanted else []
    # An array's numbers are never names, unless it says what they stand for.
    may_match = found.classes or found.files or not order
    if wanted and may_match and all(matches[number] is not None for number in used):
        table = np.array([-1 if match is None else match for match in matches])
        return replace(named, labels=table[named.labels], classes=wanted, basis=basis)
    moved = any(match not in (None, number) for number, match in enumerate(matches))
    counted = keys.first_label is not None
    numeric = all(name.isdecimal() for name in names)
    if found.basis == "assumed" and not (numeric and (order or counted or _sorts_by_value(names))):
        if wanted and not numeric:
            raise _stranger(next(names[n] for n in used if matches[n] is None), wanted, order)
        return _assumed(found, names, order)
    if found.basis == "assumed":
        labels = np.array([*map(int, names)])[found.labels]
        found = replace(found, labels=labels, classes=None if order or counted else sorted(names))
    elif wanted and found.classes and not order and moved:
        raise _stranger(next(names[n] for n in used if matches[n] is None), wanted, order)
    if keys.first_label and not found.labels.min():
        raise QuerybenchError("`first_label` is 1, but an image has the label 0")
    labels = found.labels - (keys.first_label or 0)
    return replace(found, labels=labels, classes=wanted or found.classes, basis="numbers")


def _as_names(found: Dataset) -> Dataset:
    if found.classes and found.labels.max() < len(found.classes):
        return found
    labels, names = by_names([*map(str, found.labels.tolist())])
    return replace(found, labels=labels, classes=names)


def _in_order(names: list[str], order: str) -> list[str]:
    """torchvision sorts by character. timm ignores case, and takes digits as numbers."""

    def natural(name: str) -> list[object]:
        return [int(s) if s.isdecimal() else s for s in re.split(r"(\d+)", name.lower())]

    return names if order == "listed" else sorted(names, key=natural if order == "natural" else str)


def _renumbered(named: Dataset, classes: list[str], basis: Basis) -> Dataset:
    numbers = {name: number for number, name in enumerate(classes)}
    table = np.array([numbers[name] for name in named.classes or ()])
    return replace(named, labels=table[named.labels], classes=classes, basis=basis)


def _sorts_by_value(names: list[str]) -> bool:
    return [int(name) for name in sorted(names)] == [*range(len(names))]


def _assumed(found: Dataset, names: list[str], order: list[str] | str | None) -> Dataset:
    if order:
        raise QuerybenchError("`classes: numbers` needs class names that are all whole numbers")
    if all(name.isdecimal() for name in names) and found.order == "sorted":
        raise QuerybenchError(
            f"the classes {', '.join(sorted(names)[:4])}... are numbers that do not sort into "
            "0, 1, 2...; give the data set `classes: numbers` if they are the model's outputs, "
            "or `classes: sorted` for the alphabetical order of torchvision's ImageFolder"
        )
    if found.order == "sorted":
        counts = np.bincount(found.labels, minlength=len(names)).tolist()
        _check_spelling({name: count for name, count in zip(names, counts, strict=True) if count})
    return _renumbered(found, _in_order(names, found.order), "assumed")


def _stranger(name: str, wanted: Sequence[str], order: object) -> QuerybenchError:
    fault = unknown("class", name, wanted)
    if order:
        return QuerybenchError(f"`classes` lacks one of the data's: {fault}")
    return QuerybenchError(
        f"the model's own classes lack one of the data's: {fault} Rename it, or give the data set "
        "`classes`: its own names in the model's order"
    )


def _check_spelling(counts: dict[str, int]) -> None:
    """A typo would become a class, and shift the number of each later one."""
    cure = "Mend it; or, if both are classes, give the data set `classes: sorted`"
    seen: dict[str, str] = {}
    for name in sorted(counts):
        if (other := seen.setdefault(name.casefold(), name)) != name:
            raise QuerybenchError(f"the labels {other!r} and {name!r} differ only in case. {cure}")
    usual, most = sum(counts.values()) / len(counts) / 2, max(counts.values())
    for name, count in counts.items():
        if count >= usual or count > max(1, RARE * most):
            continue
        letters = re.sub(r"\d", "", name)
        common = (n for n in counts if count < counts[n] and count <= max(1, RARE * counts[n]))
        others = [other for other in common if re.sub(r"\d", "", other) != letters]
        if like := difflib.get_close_matches(name, others, 1, ALIKE):
            raise QuerybenchError(
                f"the label {name!r}, which only {count} image{'s have' if count > 1 else ' has'}, "
                f"looks like a typo for {like[0]!r}. {cure}"
            )
