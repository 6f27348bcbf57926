"""The whole plan for a config."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from querybench.config.load import experiments_to_run, load_config
from querybench.config.schema import Model
from querybench.locations import RESULTS, WORKFLOW
from querybench.pipeline.store import FORMAT, part_names
from querybench.planning.catalogue import Catalogue
from querybench.planning.digests import digest, path_digest
from querybench.planning.grid import Grid
from querybench.planning.steps import Steps


class Plan:
    """Validates the config, and knows every step and every file that the run will make."""

    def __init__(self, user_config: Mapping[str, Any]) -> None:
        self.user_config = dict(user_config)
        self.config = load_config(user_config)
        self.steps = Steps()
        catalogue = Catalogue(self.config, self.steps)
        self.grids = [Grid(name, catalogue) for name in experiments_to_run(self.config)]
        self.cells = [cell for grid in self.grids for cell in grid.cells]
        shards: dict[str, int] = {}
        for job in (job for cell in self.cells for job in cell["jobs"]):
            job["shards"] = shards.setdefault(job["folder"], job["shards"])
        self.results = [
            f"{RESULTS}/{folder}/{part}/result.json"
            for folder, count in shards.items()
            for part in part_names(count)
        ]

    @cached_property
    def document(self) -> dict[str, Any]:
        """What results/plan.json holds: all that reports need besides the jobs' own folders."""
        used = {cell["model"] for cell in self.cells}
        used |= {name for cell in self.cells for name in cell["surrogates"]}
        return {
            "format": FORMAT,
            "config": self.user_config,
            "run": self.config.run,
            "experiments": {grid.name: grid.experiment.model_dump() for grid in self.grids},
            "models": {name: _described(self.config.models[name]) for name in sorted(used)},
            "cells": self.cells,
            "left_out": [cell for grid in self.grids for cell in grid.left_out],
        }

    @cached_property
    def key(self) -> str:
        return digest(self.document)[:12]

    @property
    def checks(self) -> list[str]:
        """The files that the checks before any attack read."""
        files = [[cell["sample"], *cell["surrogates"].values()] for cell in self.cells]
        starts = [step.output("starts.json").spec for step in self.steps.by_name["starts"].values()]
        return sorted({file for some in files for file in some}) + starts

    @property
    def aggregate_key(self) -> str:
        return self.steps.code("querybench.reporting.aggregate").key

    @property
    def report_key(self) -> str:
        code = self.steps.code("querybench.reporting.page").key
        return digest([code, path_digest(WORKFLOW / "report")])


def _described(model: Model) -> dict[str, Any]:
    network = model.module or model.timm or model.torchvision or model.pytorchcv or ""
    described = model.model_dump(include={"paper_name", "note", "accuracy"})
    return described | {"network": network, "weights": model.weights_source}
