"""A shard's folder, `part-K-of-N`. Each image's row and example are kept as it ends."""

import json
import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from querybench.core.images import Array
from querybench.store.images import ImageFile
from querybench.store.plan import PlannedCell
from querybench.store.records import FORMAT, Accuracy, Sample, ShardResult
from querybench.support.files import read_json, write_json
from querybench.support.replay import Replay
from querybench.support.values import Frozen

# By column, on its way into a table.
type Row = dict[str, Any]
HEADER_BYTES = 128
# The record of a shard whose rows another job of its sweep has made, until its own job takes it.
READY = "ready.json"
# The record of a shard on a service until it is finished, so that a report can show what was done.
BEGUN = "begun.json"


def shard_names(shards: int) -> list[str]:
    return [f"part-{number}-of-{shards}" for number in range(1, shards + 1)]


def shard_places(name: str, images: int) -> range:
    """The places in the sample that a shard attacks."""
    _, number, _, shards = name.split("-")
    return range(images * (int(number) - 1) // int(shards), images * int(number) // int(shards))


def read_rows(folder: Path, stored_format: int = FORMAT) -> list[Row]:
    """A finished shard's rows, in the sample's order."""
    lines = (folder / "rows.jsonl").read_bytes().splitlines()
    rows = sorted(json.loads(b"[" + b",".join(lines) + b"]"), key=lambda row: row["place"])
    return [*map(_from_format_1, rows)] if stored_format == 1 else rows


def begun_rows(folder: Path) -> dict[int, Row]:
    """By place, the whole rows of a shard that is not finished."""
    lines = (folder / "rows.jsonl").read_bytes().split(b"\n")[:-1]
    return {row["place"]: row for row in map(json.loads, lines)}


def _from_format_1(row: Row) -> Row:
    """There, `success` included what failed its second look."""
    lucky, untested = (
        row["success"] and not row["confirmed"],
        not (row["success"] or row["queries"]),
    )
    return row | {"success": row["confirmed"], "lucky": lucky, "untested": untested}


def finished_shard(
    folder: Path, cell: PlannedCell, sample: Sample | None, check: Callable[[str], Accuracy | None]
) -> ShardResult | None:
    """A shard's record, if it is whole and of the cell's present models.

    Training a model again changes its weights, but not the names of its jobs' folders.
    """
    record = current_record(folder / "result.json", cell, sample, check)
    whole = record and sample and is_whole(folder, min(cell.images, len(sample.indices)))
    return record if whole else None


def current_record(
    path: Path, cell: PlannedCell, sample: Sample | None, check: Callable[[str], Accuracy | None]
) -> ShardResult | None:
    if not (sample and (record := ShardResult.read_if_whole(path))):
        return None
    surrogates = [each and each.weights_sha256 for each in map(check, cell.surrogates.values())]
    now, hashes = (sample.images_sha256, sample.weights_sha256, surrogates), record.hashes
    return record if (hashes.images, hashes.target, hashes.surrogates) == now else None


def is_whole(folder: Path, images: int) -> bool:
    """A copy of the folder, or a crash of the machine, may have cut a file short."""
    try:
        rows, examples = (folder / "rows.jsonl").read_bytes(), ImageFile(folder / "examples.npy")
    except (OSError, ValueError, EOFError):
        return False
    count = sum(line.endswith(b"}") for line in rows.splitlines())
    return count == len(shard_places(folder.name, images)) and examples.is_whole


class Learnt(Frozen):
    random: bool
    one_at_a_time: bool


class Progress(Frozen):
    """`starts` has the rows that each start found, and `learnt` what one found of the target."""

    fingerprint: str = ""
    starts: tuple[int, ...] = ()
    learnt: Learnt | None = None


class Journal:
    """A shard's results so far. Each image is kept as it ends, and a rerun goes on from there.

    What is there is reused only if `fingerprint`, a hash of all that shapes it, is the same.
    """

    def __init__(self, folder: Path, fingerprint: str, count: int, shape: Sequence[int]) -> None:
        self._state_path, self._rows_path = folder / "progress.json", folder / "rows.jsonl"
        examples, self.replay = folder / "examples.npy", Replay(folder)
        whole = all(path.exists() for path in (self._state_path, self._rows_path, examples))
        self.state = Progress.model_validate(read_json(self._state_path) if whole else {})
        if self.state.fingerprint != fingerprint or examples.stat().st_size < HEADER_BYTES:
            self._state_path.unlink(missing_ok=True)
            self.replay.clear()
            self._rows_path.write_bytes(b"")
            ImageFile.create(examples, count, shape)
            self.state = Progress(fingerprint=fingerprint)
        self.examples = ImageFile(examples)
        self.rows = self._recover()
        self._update(starts=(*self.state.starts, len(self.rows)))

    def _update(self, **changes: object) -> None:
        self.state = self.state.model_copy(update=changes)
        write_json(self._state_path, self.state.model_dump())

    @property
    def fruitless_starts(self) -> int:
        """How many earlier starts were killed before they finished an image."""
        return len(self.state.starts) - len(set(self.state.starts))

    def _recover(self) -> dict[int, Row]:
        """Keep the rows up to the first that a kill or a full disk cut short."""
        rows, size = {}, 0
        for line in self._rows_path.read_bytes().split(b"\n")[:-1]:
            try:
                row = json.loads(line)
                if zlib.crc32(self.examples.read(row["place"]).data) != row["crc32"]:
                    break
            except ValueError:
                break
            rows[row["place"]] = row
            size += len(line) + 1
        os.truncate(self._rows_path, size)
        return rows

    def add(self, place: int, row: Row, example: Array) -> None:
        example = np.ascontiguousarray(example, "<f4")
        self.examples.write(place, example)
        row = {"place": place, "crc32": zlib.crc32(example.data)} | row
        with self._rows_path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self.rows[place] = row
        self.replay.drop(row["image"])

    def forget(self, learnt: Learnt) -> None:
        """Drop every row, and keep for later starts what showed that they cannot be trusted."""
        self._rows_path.write_bytes(b"")
        self.replay.clear()
        self.rows = {}
        self._update(learnt=learnt, starts=(0,))

    def flush(self) -> None:
        for path in (self.examples.path, self._rows_path):
            with path.open("rb") as file:
                os.fsync(file.fileno())
