"""The whole plan for a config."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from querybench.config.limits import JOBS
from querybench.config.load import experiments_to_run, load_config, storable
from querybench.config.schema import Config, Model
from querybench.models.spec import SOURCES
from querybench.planning.catalogue import Catalogue, Found
from querybench.planning.experiments import ExperimentJobs, job_count
from querybench.planning.specs import StartsSpec
from querybench.planning.steps import StepIndex
from querybench.planning.sweeps import Sweeps
from querybench.store.nets import Nets
from querybench.store.plan import AboutExperiment, AboutModel, StoredPlan
from querybench.store.shards import shard_names
from querybench.support.errors import QuerybenchError
from querybench.support.locations import RESULTS
from querybench.support.secrets import plain_address


class Plan:
    """Validates the config, and knows every step and every file that the run will make.

    Until `fingerprints` has those of the users' models in `uses`, their steps' names are not final.
    """

    def __init__(
        self, user: Mapping[str, Any], fingerprints: Found | None = None, draft: Self | None = None
    ) -> None:
        self.user_config = storable(user)
        self.config: Config = draft.config if draft else load_config(self.user_config)
        names = experiments_to_run(self.config)
        if (count := sum(job_count(self.config.experiments[name]) for name in names)) > JOBS:
            shown = f"{count:,}" if count < 10**15 else "far more"
            raise QuerybenchError(
                f"a run may have {JOBS:,} jobs, and this one has {shown}: targets times attacks "
                "times swept values times threats times seeds times shards"
            )
        self.steps: StepIndex = StepIndex(draft.steps.digest if draft else None)
        catalogue = Catalogue(self.config, self.steps, fingerprints)
        self._experiments = each = [ExperimentJobs(name, catalogue) for name in names]
        self.uses, self._fingerprints = catalogue.uses, catalogue.fingerprints
        self.cells = [cell for experiment in each for cell in experiment.cells]
        self.references = [cell for experiment in each for cell in experiment.references]
        self.nets = [cell for experiment in each for cell in experiment.nets]
        shards = (f / name for f, count in self.steps.shards.items() for name in shard_names(count))
        self.results = [f"{folder.as_posix()}/result.json" for folder in shards]

    @cached_property
    def sweeps(self) -> Sweeps:
        return Sweeps(self.steps)

    @cached_property
    def net_inputs(self) -> Nets:
        return Nets(self.stored)

    @cached_property
    def stored(self) -> StoredPlan:
        used = {name for cell in self.cells + self.nets for name in (cell.model, *cell.surrogates)}
        return StoredPlan(
            config=self.user_config,
            run=self.config.run,
            experiments={
                e.name: AboutExperiment(**e.experiment.model_dump()) for e in self._experiments
            },
            models={name: _described(self.config.models[name]) for name in sorted(used)},
            cells=self.cells,
            references=self.references,
            nets=self.nets,
            folders=sorted(self.folders),
            left_out=[cell for experiment in self._experiments for cell in experiment.left_out],
        )

    @property
    def folders(self) -> set[str]:
        """The names of all that it uses, so that `querybench clean` can spare them."""
        found = {each.folder for use, each in self._fingerprints.items() if use in self.uses}
        return found.union(*self.steps.by_name.values())

    @property
    def before_fingerprints(self) -> list[str]:
        """The files that they need, and all downloads, which should not wait."""
        inputs = {
            p for steps in self.steps.by_name.values() for s in steps.values() for p in s.inputs
        }
        downloads = {path for path in inputs if path.startswith(f"{RESULTS}/downloads/")}
        return sorted(downloads.union(*(use.inputs for use in self.uses.values())))

    @property
    def checks(self) -> list[str]:
        """The files that the checks before any attack read."""
        cells = self.cells + self.nets
        files = {file for cell in cells for file in (cell.sample, *cell.surrogates.values())}
        return sorted(files) + [s.output("starts.json").spec for s in self.steps.of(StartsSpec)]


def _described(model: Model) -> AboutModel:
    about = model.model_dump(include={"paper_name", "note", "accuracy", "max_queries"})
    about["network"] = next(filter(None, (getattr(model, key) for key in SOURCES[:-3])), "")
    about["url"] = model.url and plain_address(model.url)
    return AboutModel(weights=model.weights_source, **about)
