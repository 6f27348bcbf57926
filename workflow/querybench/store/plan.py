"""plan.json: all that a report needs besides the jobs' own folders."""

from collections.abc import Sequence
from typing import Any

from querybench.core.threat import Threat
from querybench.store.records import Record, Settings
from querybench.support.values import Frozen


class Traits(Frozen, extra="allow"):
    name: str
    norms: tuple[str, ...]
    label_only: bool
    gradients: str | None
    method: str
    paper: str
    any_answer: bool = False
    adapted: tuple[str, ...] = ()


class PlannedJob(Frozen):
    seed: int
    folder: str
    shards: int


class Names(Frozen):
    experiment: str
    target: str
    threat: str
    attack: str


class LeftOut(Names):
    reason: str


class PlannedCell(Names):
    """One attack on one target under one threat. `sample` and `surrogates` give files."""

    model: str
    defence: str | None
    defence_kind: str | None
    goal: Threat
    traits: Traits
    settings: Settings
    surrogates: dict[str, str]
    sample: str
    images: int
    budget: int
    jobs: list[PlannedJob]


class AboutExperiment(Frozen, extra="allow"):
    dataset: str
    require: list[str] | None
    paper: str | None
    note: str | None


class AboutModel(Frozen, extra="allow"):
    weights: str
    accuracy: float | None
    paper_name: str | None
    note: str | None
    url: str | None = None
    max_queries: int | None = None


class StoredPlan(Record):
    """`config` is the user's. It did not list the white-box `references`, or the safety `nets`."""

    config: dict[str, Any]
    run: list[str]
    experiments: dict[str, AboutExperiment]
    models: dict[str, AboutModel]
    cells: list[PlannedCell]
    references: Sequence[PlannedCell] = ()
    nets: Sequence[PlannedCell] = ()
    folders: Sequence[str] = ()
    left_out: list[LeftOut]
