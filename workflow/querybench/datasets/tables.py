"""Hugging Face data sets: Parquet files, and the Arrow files of `save_to_disk`."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from querybench.core.images import Array, as_classes
from querybench.datasets import headings
from querybench.datasets.images import decode
from querybench.datasets.spec import NO_LABELS, Dataset, DataSpec, by_names, no_labels
from querybench.support.errors import QuerybenchError

ENDINGS = (".parquet", ".arrow")
# A Parquet file gives its rows only in whole groups, so the last few are kept.
KEPT_BYTES = 2**28


def split_files(names: Iterable[str], part: str, chosen: str | None) -> list[str]:
    """Those of one split, which a file's name or its folder's gives."""
    splits: dict[str, list[str]] = {}
    for path in (PurePosixPath(name) for name in sorted(names) if name.endswith(ENDINGS)):
        named = [path.name.partition("-0")[0].removesuffix(path.suffix), path.parent.name]
        split = next((name for name in named if name == chosen or headings.split_word(name)), "")
        splits.setdefault(split, []).append(str(path))
    if not splits.keys() - {""}:
        return splits.get("", []) * (part == "test")
    files = splits.get(headings.choose_split(splits.keys() - {""}, part, chosen) or "?", [])
    if len(folders := sorted({str(PurePosixPath(name).parent) for name in files})) > 1:
        raise QuerybenchError(
            f"it holds several data sets ({', '.join(folders[:8])}); add one to its `path` or `hub`"
        )
    return files


def read_tables(paths: Sequence[Path], spec: DataSpec) -> Dataset | None:
    import pyarrow

    try:
        return _read(paths, spec) if paths else None
    except (pyarrow.ArrowException, KeyError) as error:
        raise QuerybenchError(f"cannot read {paths[0].name} as a table: {error}") from error


def _groups(path: Path) -> tuple[Any, list[tuple[int, Callable[[str], Any]]]]:
    """A file's schema, and for each group of rows its bytes and a way to read a column."""
    import pyarrow.parquet

    if path.suffix == ".arrow":
        table = pyarrow.ipc.open_stream(pyarrow.memory_map(str(path))).read_all()
        return table.schema, [(0, table.column)]
    file = pyarrow.parquet.ParquetFile(path)

    def column(group: int, name: str) -> Any:
        return file.read_row_group(group, [name]).column(name)

    sizes = (file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
    return file.schema_arrow, [(size, partial(column, n)) for n, size in enumerate(sizes)]


def _read(paths: Sequence[Path], spec: DataSpec) -> Dataset:
    opened = [*map(_groups, paths)]
    schema, groups = opened[0][0], [group for _, some in opened for group in some]
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    image, label = _columns(schema, features, spec)
    columns = [read(label or image) for _, read in groups] if label else None
    ends = np.cumsum([len(each) for each in columns or (read(image) for _, read in groups)])
    largest = max([1, *(size for size, _ in groups)])
    images_of = lru_cache(max(1, KEPT_BYTES // largest))(lambda group: groups[group][1](image))

    def read(index: int) -> Array:
        group = int(np.searchsorted(ends, index, side="right"))
        value = images_of(group)[int(index - (ends[group - 1] if group else 0))].as_py()
        source = (value["bytes"] or value["path"]) if isinstance(value, dict) else value
        if not source:
            raise QuerybenchError(f"row {index} has no image")
        return decode(paths[0].parent / source if isinstance(source, str) else source, f"{index}")

    count, notes = int(ends[-1]) if groups else 0, [f"{paths[0].name}, column {image}"]
    if not columns:
        return Dataset(no_labels(count), read, basis="none", notes=notes)
    values = [value for column in columns for value in column.to_pylist()]
    if None in values or -1 in values:
        raise QuerybenchError(
            f"some rows of {paths[0].name} have no label; give the data set another `split`, or "
            "`labels: none` to take the model's own answers"
        )
    if values and isinstance(values[0], str):
        labels, classes = by_names(values)
        return Dataset(labels, read, classes, basis="assumed", notes=notes)
    names = features.get(label, {}).get("names")
    return Dataset(as_classes(values, count, str(label)), read, names, notes=notes)


def _columns(schema: Any, features: dict[str, Any], spec: DataSpec) -> tuple[str, str | None]:
    names: list[str] = schema.names

    def one(key: str, likely: list[str], usual: Sequence[str]) -> str:
        if given := getattr(spec.columns, key):
            return names[headings.named(names, given, len(names))]
        if (place := 0 if len(likely) == 1 else headings.usual(likely, usual)) is None:
            raise headings.in_doubt(key, likely or names)
        return likely[place]

    encoded = [field.name for field in schema if "binary" in str(field.type)]
    image = one("file", encoded or names, headings.FILES)
    others = [name for name in names if name != image]
    if spec.labels == NO_LABELS or not others:
        return image, None
    classed = [name for name in others if "names" in features.get(name, ())]
    return image, one("label", classed or others, headings.LABELS)
