"""The names that people give to splits and to columns, in whatever format."""

import re
from collections.abc import Collection, Sequence

from querybench.support.errors import QuerybenchError, unknown

# In the order of choice.
SPLITS = {
    "test": ("test", "testing", "val", "valid", "validation", "dev", "eval"),
    "train": ("train", "training"),
}
LABELS = (
    "label", "labels", "truelabel", "class", "classid", "classname", "classindex", "labelid",
    "labelname", "category", "categoryid", "groundtruth", "target", "targets", "y",
)  # fmt: skip
FILES = (
    "file", "filename", "filepath", "path", "image", "img", "images", "imagepath", "imagename",
    "imageid", "id", "name",
)  # fmt: skip


def split_word(name: str) -> str | None:
    """The "test" in `seg_test`, `x_test` or `test-00000-of-00002.parquet`."""
    words = reversed(re.findall("[a-z]+", name.lower()))
    return next((word for word in words if word in SPLITS["test"] + SPLITS["train"]), None)


def choose_split(names: Collection[str], part: str, chosen: str | None) -> str | None:
    """Which of the splits is attacked ("test"), or trained on ("train")."""
    if part == "test" and chosen:
        if chosen not in names:
            raise QuerybenchError(unknown("split", chosen, names))
        return chosen
    ranked = (
        [n for n in sorted(names) if split_word(n) == word and n != chosen] for word in SPLITS[part]
    )
    found = next(filter(None, ranked), [])
    if part == "test" and len(found) != 1:
        raise QuerybenchError(
            f"it has the splits {', '.join(sorted(names))}; say which to attack, as in "
            f"`split: {min(found or names)}`"
        )
    return found[0] if found else None


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def usual(headings: Sequence[str], names: Sequence[str]) -> int | None:
    """The place of the first of the usual `names` that is a heading."""
    found = [*map(plain, headings)]
    return next((found.index(name) for name in names if name in found), None)


def named(headings: Sequence[str], given: str, count: int) -> int:
    """The place of the column that `columns` gives."""
    if given in headings:
        return headings.index(given)
    if given.isdecimal() and 1 <= int(given) <= count:
        return int(given) - 1
    if (found := usual(headings, [plain(given)])) is None:
        known = headings or [str(number + 1) for number in range(count)]
        raise QuerybenchError(f"columns: {unknown('column', given, known)}")
    return found


def in_doubt(key: str, choices: Sequence[str]) -> QuerybenchError:
    what = "the labels" if key == "label" else "the images"
    return QuerybenchError(
        f"cannot tell which column holds {what}, of {', '.join(choices[:12])}; give the data set "
        f"`columns: {{{key}: {choices[0]}}}` or the like"
    )
