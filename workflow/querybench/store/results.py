"""Reads a results folder: its plan, and the rows of each job that has finished."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from querybench.core.images import Array
from querybench.store.layout import COMMAND, PENDING
from querybench.store.plan import PlannedCell, StoredPlan
from querybench.store.records import Accuracy, Sample, ShardResult
from querybench.store.shards import (
    BEGUN,
    Row,
    begun_rows,
    current_record,
    finished_shard,
    read_rows,
    shard_names,
    shard_places,
)
from querybench.support.errors import QuerybenchError
from querybench.support.locations import RESULTS
from querybench.support.replay import Replay

UNFINISHED: Row = {
    "success": False, "queries": 0, "skipped_queries": 0, "first_success": None,
    "paper_queries": None, "distance": None, "surrogate_passes": 0, "confirmed": False,
    "success_8bit": False, "adversarial_class": None, "lucky": False, "untested": False,
    "curve": [], "seconds": 0.0, "model_seconds": 0.0, "unfinished": True,
}  # fmt: skip


class Shard(NamedTuple):
    """A shard of a job. `record` is its result.json. On a service, it need not be finished."""

    folder: Path
    record: ShardResult
    state: Literal["finished", "begun", "waiting"] = "finished"


@dataclass(eq=False)
class Cell:
    """One attack on one target under one threat, with all its finished seeds.

    `info` is its entry in the plan. `sampled` is None until images have been chosen.
    """

    info: PlannedCell
    dataset: str
    sampled: Sample | None
    shards: list[Shard]
    seeds: list[int]

    def __post_init__(self) -> None:
        info = self.info
        self.experiment, self.target = info.experiment, info.target
        self.attack, self.threat, self.goal = info.attack, info.threat, info.goal
        self.traits, self.budget = info.traits, info.budget
        self.cut_short = any(shard.state != "finished" for shard in self.shards)
        self.whole = len(self.seeds) == len(info.jobs) and not self.cut_short

    @property
    def sample(self) -> Sample:
        """Of a cell with a finished seed."""
        assert self.sampled
        return self.sampled

    @property
    def done(self) -> bool:
        """Whether there is anything to measure."""
        return bool(self.seeds) and len(self.rows) > 0

    @property
    def sees(self) -> str:
        """What the attack is told by the target. Only attacks that see the same are ranked."""
        if self.traits.gradients == "target":
            return "white box"
        return "labels" if self.traits.label_only else "scores"

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Those of the images that were tested to the end."""
        rows = self.all_rows
        return rows[~(rows["untested"] | rows["unfinished"])].reset_index(drop=True)

    @property
    def untested(self) -> int:
        """Images to which the attack sent no query, under any seed."""
        if not self.seeds:
            return 0
        return self.info.images - self.all_rows["image"][~self.all_rows["untested"]].nunique()

    @property
    def tested(self) -> int:
        return self.rows["image"].nunique() if self.seeds else self.info.images

    @property
    def unfinished(self) -> list[tuple[int, int]]:
        """The seed and image of each row that a cap, an outage or a kill left open."""
        if not self.cut_short:
            return []
        rows = self.all_rows[self.all_rows["unfinished"]]
        return [*zip(rows["seed"], rows["image"], strict=True)]

    @cached_property
    def keys(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([self.rows["seed"], self.rows["image"]])

    @cached_property
    def all_rows(self) -> pd.DataFrame:
        """`part` and `place` say where a row's example is, and `position` where its image is."""
        frames = []
        for number, (folder, record, state) in enumerate(self.shards):
            places = shard_places(folder.name, self.info.images)
            if state == "finished":
                rows = pd.DataFrame(read_rows(folder, record.format)).assign(unfinished=False)
            else:
                rows = pd.DataFrame(self._so_far(folder, places, state == "begun"))
            frames.append(rows.assign(seed=record.spec.seed, part=number, position=places))
        return typed(pd.concat(frames, ignore_index=True))

    def _so_far(self, folder: Path, places: range, begun: bool) -> list[Row]:
        sample, found = self.sample, begun_rows(folder) if begun else {}

        def open_row(place: int, position: int) -> Row:
            image, label = sample.indices[position], sample.labels[position]
            aim = self.goal.aim(image, label, sample.classes, np.array(sample.present))
            row = {"place": place, "image": image, "label": label, "target_class": aim} | UNFINISHED
            return row | {"queries": Replay(folder).queries(image) * begun}

        return [
            found[place] | {"unfinished": False} if place in found else open_row(place, position)
            for place, position in enumerate(places)
        ]

    @cached_property
    def images(self) -> Array:
        return self.rows["image"].to_numpy()

    @cached_property
    def won(self) -> Array:
        return self.rows["success"].to_numpy()

    @property
    def random(self) -> bool:
        return any(shard.record.random for shard in self.shards)

    @property
    def misled(self) -> list[tuple[int, int]]:
        """The seed and image of each row whose attacker alone got a wrong class inside the threat.

        On a target that is not random, only what a defence remembers can do that.
        """
        if not (self.done and self.info.defence) or self.random:
            return []
        return [*self.keys[self.rows["lucky"].to_numpy()]]

    def needed(self, counter: str = "first_success") -> Array:
        """The queries that each row needed; infinite for a failure."""
        return np.where(self.won, self.rows[counter].to_numpy(float, na_value=np.inf), np.inf)

    def cost(self, counter: str = "first_success") -> Array:
        """The same, with failures at the budget."""
        return np.minimum(self.needed(counter), self.budget)

    def distances(self, budgets: Any) -> Array:
        """A label-only attack's best distance for each row and budget; infinite before any."""
        times, distances = self._curves
        wanted = np.arange(len(self.rows))[:, None] * (self.budget + 1)
        return distances[
            np.searchsorted(times, wanted + np.minimum(budgets, self.budget), "right") - 1
        ]

    @cached_property
    def _curves(self) -> tuple[Array, Array]:
        """All rows' curves on one clock, end to end. Each begins at infinity."""
        curves = [[(0, np.inf), *curve] for curve in self.rows["curve"]]
        queries, distances = (
            np.fromiter(chain.from_iterable(chain(*curves)), float).reshape(-1, 2).T
        )
        starts = np.repeat(np.arange(len(curves)) * (self.budget + 1), [*map(len, curves)])
        return starts + queries, distances

    def by_image(self, values: Array) -> "pd.Series[float]":
        """The mean over seeds."""
        return pd.Series(values, self.images, dtype=float).groupby(level=0).mean()

    def class_name(self, number: int) -> str:
        names = self.sample.class_names
        if number >= self.sample.classes:
            return "another class, or none"
        return names[number] if number < len(names) else str(number)


class Results:
    """`cells` follows the plan's order. It did not list `references` or `nets`.

    `new_plan` is a plan that has not been stored in the folder yet.
    """

    def __init__(self, folder: Path, new_plan: Path | None = None) -> None:
        self.folder, self.plan_file = folder, new_plan or folder / "plan.json"
        if not self.plan_file.exists():
            raise QuerybenchError(f"{folder} has no plan.json; give the folder that a run wrote")
        self.plan = StoredPlan.read(self.plan_file)
        self.check = cache(lambda planned: Accuracy.read_if_whole(self.path(planned)))
        self._sample = cache(lambda planned: Sample.read_if_whole(self.path(planned)))
        self.cells = [self._cell(info) for info in self.plan.cells]
        self.references = [self._cell(info) for info in self.plan.references]
        self.nets = [self._cell(info) for info in self.plan.nets]
        self.jobs = self.references + self.nets + self.cells
        self.whole = all(cell.whole for cell in self.jobs)

    @property
    def superseded(self) -> bool:
        """Whether a later run began, and ended before it could change the report."""
        later = StoredPlan.read_if_whole(self.folder / PENDING.relative_to(RESULTS))
        return bool(later and later != self.plan)

    @property
    def command(self) -> str | None:
        """That of the run which these results are of, if it is known."""
        path = self.folder / COMMAND.relative_to(RESULTS)
        return path.read_text(encoding="utf-8") if path.exists() and not self.superseded else None

    def path(self, planned: str) -> Path:
        """Plans call the folder `results`, wherever it has been moved since."""
        return self.folder / planned.partition("/")[2]

    def _cell(self, info: PlannedCell) -> Cell:
        sample, shards, seeds = self._sample(info.sample), [], []
        if sample and len(sample.indices) < info.images:
            info = info.model_copy(update={"images": len(sample.indices)})
        for job in info.jobs:
            folders = [self.folder / job.folder / name for name in shard_names(job.shards)]
            records = {each: finished_shard(each, info, sample, self.check) for each in folders}
            found = [Shard(folder, record) for folder, record in records.items() if record]
            if len(found) < job.shards:
                found = self._with_begun(records, info, sample)
            if found:
                shards += found
                seeds.append(job.seed)
        dataset = self.plan.experiments[info.experiment].dataset
        return Cell(info, dataset, sample, shards, seeds)

    def _with_begun(
        self, finished: dict[Path, ShardResult | None], info: PlannedCell, sample: Sample | None
    ) -> list[Shard]:
        """All shards of a job, if one that is not finished says what it has done."""
        begun = {each: current_record(each / BEGUN, info, sample, self.check) for each in finished}
        if not (first := next(filter(None, begun.values()), None)):
            return []
        return [
            Shard(each, record)
            if record
            else Shard(each, first, "begun" if begun[each] else "waiting")
            for each, record in finished.items()
        ]


def grouped[K, V](cells: Iterable[V], key: Callable[[V], K]) -> dict[K, list[V]]:
    """Group cells, in the order in which keys first appear."""
    groups: dict[K, list[V]] = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return groups


def panels(cells: Iterable[Cell]) -> list[list[Cell]]:
    """The attacks of each experiment, target and threat."""
    return list(grouped(cells, lambda cell: (cell.experiment, cell.target, cell.threat)).values())


def typed(table: pd.DataFrame) -> pd.DataFrame:
    """Keep whole numbers whole beside empty cells."""
    whole = ("target_class", "first_success", "paper_queries", "adversarial_class")
    return table.astype(dict.fromkeys(whole, "Int64") | {"distance": "float64"})
