"""Users' folders of images: one folder a class, a list of labels, or no labels at all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

import numpy as np

from querybench.datasets import headings, lists
from querybench.datasets.images import decode, is_hidden, is_image
from querybench.datasets.spec import NO_LABELS, Dataset, DataSpec, FileKeys, by_names, no_labels
from querybench.support.errors import QuerybenchError, at
from querybench.support.files import files_under

OWN_LISTS = ("labels.csv", "_classes.csv")


@dataclass
class Contents:
    """Each image's label, or "" if there are none, by its path from `folder`.

    `listing` is the file that gave the labels. `classes` may have no image here, and `passed_over`
    are the files that are no images.
    """

    folder: Path
    by_file: dict[str, str]
    listing: Path | None = None
    classes: Sequence[str] = ()
    passed_over: list[str] = field(default_factory=list)
    split: str = ""
    order: str = "sorted"


def folder_contents(path: Path, part: str, keys: FileKeys) -> Contents | None:
    """`path` may be the list itself. None if there is no training split."""
    folder, given = (path.parent, path) if path.is_file() else (path, keys.labels_file)
    splits = [] if given or _own_list(folder, OWN_LISTS) else _splits(folder, keys.split)
    if not splits:
        return _contents(folder, given, part, keys)
    if not (split := headings.choose_split(splits, part, keys.split)):
        return None
    found = _contents(folder / split, None, "test", keys.model_copy(update={"split": None}))
    assert found
    labelled = any(found.by_file.values())
    with_classes = [name for name in splits if _folders(folder / name)]
    if not labelled and with_classes and keys.labels != NO_LABELS:
        raise QuerybenchError(
            f"its split {split!r} has no labels; give the data set `split: {with_classes[-1]}`, "
            "or `labels: none` to take the model's own answers for them"
        )
    # A class that this split lacks still had its number in training.
    if not found.listing and (train := headings.choose_split(splits, "train", None)):
        found.classes = _folders(folder / train)
    return replace(found, split=split)


def read_folder(path: Path, part: str, spec: DataSpec) -> Dataset | None:
    if not (found := folder_contents(path, part, spec)):
        return None
    folder, files, names = found.folder, list(found.by_file), list(found.by_file.values())
    if not found.listing and spec.labels != NO_LABELS:
        _check_folders(found, spec.classes)
    if not files:
        raise QuerybenchError("found no images")
    notes = [f"the split {found.split}"] * bool(found.split)
    notes += [f"labels from {found.listing}"] * bool(found.listing)
    notes += [f"passed over: {_endings(found.passed_over)}"] * bool(found.passed_over)
    shown = [f"{found.split}/{name}" for name in files] if found.split else files
    dataset = Dataset(
        no_labels(len(files)), lambda i: decode(folder / files[i], shown[i]), None, shown, "none"
    )
    dataset = replace(dataset, notes=notes)
    if not names[0]:
        return dataset
    labels, classes = by_names(names, found.classes)
    numbers = [name.isdecimal() for name in classes]
    if found.listing and found.order == "sorted" and any(numbers):
        if all(numbers) and all(len(name) < 10 for name in classes):
            numbered = np.array([*map(int, classes)])[labels]
            if not any(name != str(int(name)) for name in classes) or spec.classes is None:
                return replace(dataset, labels=numbered, basis="numbers")
        elif spec.classes is None and not all(numbers):
            label = classes[numbers.index(False)]
            stranger = files[names.index(label)] if label in names else "a row"
            raise QuerybenchError(
                f"{found.listing}: {stranger} has the label {label!r}, but others have class "
                "numbers; mend it, or give the data set `classes` if all are names"
            )
    return replace(dataset, labels=labels, classes=classes, basis="assumed", order=found.order)


def _contents(folder: Path, given: Path | str | None, part: str, keys: FileKeys) -> Contents | None:
    unlabelled = keys.labels == NO_LABELS
    if given or (not unlabelled and (given := _own_list(folder, OWN_LISTS))):
        return _listed(folder, Path(given), part, keys)
    names = [name for name in files_under(folder) if not is_hidden(name)]
    images = [name for name in names if is_image(name)]
    in_classes = {name: name.partition("/")[0] for name in images if "/" in name and not unlabelled}
    if not (in_classes or unlabelled) and (given := _own_list(folder, ("metadata.csv",))):
        return _listed(folder, given, part, keys)
    if part == "train":
        return None
    by_file = in_classes or dict.fromkeys(images, "")
    return Contents(folder, by_file, passed_over=[name for name in names if name not in by_file])


def _listed(folder: Path, listing: Path, part: str, keys: FileKeys) -> Contents | None:
    with at(str(listing)):
        if not (listed := lists.read_list(listing, folder, part, keys)):
            return None
    by_file = dict.fromkeys(listed.by_file, "") if keys.labels == NO_LABELS else listed.by_file
    order = "listed" if listed.columns else "sorted"
    return Contents(folder, by_file, listing, listed.columns or listed.others, order=order)


def _own_list(folder: Path, names: Sequence[str]) -> Path | None:
    return next((path for path in folder.iterdir() if path.name.lower() in names), None)


def _folders(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("*/") if not is_hidden(path.name))


def _splits(folder: Path, chosen: str | None) -> list[str]:
    """The folders, if they are splits. `train` and `test_tube` may also be two classes."""
    names = _folders(folder)
    splits = [name for name in names if headings.split_word(name)]
    words = {headings.split_word(name) for name in splits}
    plainly = all(name.lower() == headings.split_word(name) for name in names)
    if chosen or plainly:
        return names
    return splits if len(words) > 1 and any(_folders(folder / name) for name in splits) else []


def _check_folders(found: Contents, order: list[str] | str | None) -> None:
    """No class, and no list of labels, may be passed over in silence."""
    known = set(found.by_file.values())
    for name in _folders(found.folder):
        if name in known or (isinstance(order, list) and name not in order):
            continue
        if unread := [file for file in found.passed_over if file.startswith(f"{name}/")]:
            raise QuerybenchError(
                f"the folder {name!r} has no image that Pillow can read, but {_endings(unread)}. "
                "Convert them; or, if it is no class, list the others as the data set's `classes`"
            )
        if order is None and name < max(known, default="") and name not in found.classes:
            raise QuerybenchError(
                f"the folder {name!r} has no images, so the class numbers are in doubt; "
                "remove it, or give the data set `classes` in the model's order"
            )
    beside = (name for name in found.passed_over if name.lower().endswith(lists.ENDINGS))
    if known == {""} and (listing := next(beside, None)):
        raise QuerybenchError(
            f"the images are in no class folders; give the data set `labels: "
            f"{found.folder / listing}`, or `labels: none` to take the model's own answers"
        )


def _endings(names: Sequence[str]) -> str:
    counts = Counter(PurePath(name).suffix.lower() or "with no ending" for name in names)
    return ", ".join(f"{count:,} {ending}" for ending, count in counts.most_common(5)) + " files"
