"""The plan, as the rules' inputs and params."""

import json
import os
import shlex
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from querybench.planning.plan import Plan
from querybench.planning.specs import FingerprintSpec, TrainSpec
from querybench.steps.snakefile.invocation import Invocation
from querybench.steps.snakefile.launching import Launcher
from querybench.store.layout import (
    CALLED_AS,
    COMMAND,
    PASSED,
    PENDING,
    latest_fingerprints,
    lock_results,
)
from querybench.store.manifest import Manifest
from querybench.store.plan import StoredPlan
from querybench.store.records import Accuracy, Sample
from querybench.store.shards import READY, finished_shard, shard_names
from querybench.support.digests import digest
from querybench.support.errors import exit_with_message
from querybench.support.files import write_json
from querybench.support.locations import RESULTS, SCRATCH
from querybench.support.secrets import without_secrets


class Session:
    """One reading of the Snakefile, which gives it Snakemake's `ancient` and `checkpoints`.

    The `draft` has the steps that come before the fingerprints of users' models, and `plan` all.
    """

    def __init__(
        self, call: Invocation, config: dict[str, Any], ancient: Any, checkpoints: Any
    ) -> None:
        self.call, self._ancient, self._checkpoints = call, ancient, checkpoints
        with exit_with_message():
            self.draft = Plan(config)
        called = os.environ.get(CALLED_AS) or shlex.join(["snakemake", *sys.argv[1:]])
        self._command = without_secrets(called, config)
        # Snakemake's own report shows this.
        config.update(self.draft.user_config)
        self.launch = Launcher(call, self.draft.config.jobs_per_gpu, cache(self._unfinished))
        self.started, self._token, self._prepared = time.time(), uuid.uuid4().hex, False
        self._lock: object = None

    @cached_property
    def plan(self) -> Plan:
        """With the last fingerprints taken, which in a real run are that run's."""
        if not self.draft.uses:
            return self.draft
        with exit_with_message():
            return Plan(self.draft.user_config, latest_fingerprints(), self.draft)

    def planned(self, pick: Callable[[], Any]) -> Callable[[Any], Any]:
        """An input function, which first has the fingerprints taken."""

        def inputs(wildcards: Any) -> Any:
            if self.call.executing and not self._prepared:
                self.begin()
                if self.draft.uses:
                    self._checkpoints.fingerprint.get(run=self._token)
                    vars(self).pop("plan", None)
                self.plan.stored.write(PENDING)
                COMMAND.write_text(self._command, encoding="utf-8")
                _reopen_spoilt(self.plan)
                self._forget_forced("attack", self.plan.results)
                self._prepared = True
            return pick()

        return inputs

    def begin(self) -> None:
        """Take the folder for this run."""
        if self._lock:
            return
        with exit_with_message():
            self._lock = lock_results(RESULTS)
            Manifest(RESULTS).check_usual()
        shutil.rmtree(SCRATCH, ignore_errors=True)
        uses = FingerprintSpec(uses={name: use.spec for name, use in self.draft.uses.items()})
        write_json(SCRATCH / f"{self._token}.json", uses.model_dump())
        trained = (s.output("weights.safetensors").spec for s in self.draft.steps.of(TrainSpec))
        self._forget_forced("train", trained)

    def _forget_forced(self, rule: str, outputs: Iterable[str]) -> None:
        """Snakemake removes only a job's output, and the job would go on from what is beside it."""
        for output in (path for path in outputs if self.call.forces(rule, path)):
            for name in ("progress.json", "epoch.pt", "best.pt"):
                Path(output).with_name(name).unlink(missing_ok=True)

    @cached_property
    def _plan_path(self) -> Path:
        return SCRATCH / f"plan-{digest(self.plan.stored.model_dump())[:12]}.json"

    @property
    def passed(self) -> bool:
        """Whether this plan is the last that passed its checks."""
        ready = (self._prepared or not self.call.executing) and PASSED.exists()
        return ready and PASSED.read_text(encoding="utf-8") == self._plan_path.name

    @cached_property
    def plan_file(self) -> str:
        """Written anew, so that the CSVs are out of date unless they are of this very plan."""
        self.plan.stored.write(path := self._plan_path)
        shown = StoredPlan.read_if_whole(RESULTS / "plan.json") == StoredPlan.read(path)
        return self._ancient(str(path)) if shown and self.passed else str(path)

    def _plan_of(self, rule: str) -> Plan:
        return self.draft if rule in ("download", "train") else self.plan

    def spec(self, rule: str) -> Callable[..., str]:
        return lambda w: json.dumps(self._plan_of(rule).steps.find(rule, w.name).spec.model_dump())

    def attack_spec(self, wildcards: Any) -> str:
        step = self.plan.steps.find("attack", wildcards.name)
        return json.dumps(self.plan.sweeps.spec(step.folder.name).model_dump())

    def searched_by(self, wildcards: Any) -> list[str]:
        """The unfinished jobs of a sweep that a shard waits for. The first will make its rows."""
        own = self.plan.steps.find("attack", wildcards.name).folder
        folders = [own, *self.plan.sweeps.earlier(own.name)]
        result, *others = (
            f"{folder.as_posix()}/{wildcards.shard}/result.json" for folder in folders
        )
        return [*filter(self._is_due, others)] if others and self._is_due(result) else []

    def listed_before(self, wildcards: Any) -> list[str]:
        """What a safety net waits for."""
        shards = self.plan.net_inputs.after(wildcards.name, wildcards.shard)
        return [f"{RESULTS}/{shard}/result.json" for shard in shards]

    def _is_due(self, result: str) -> bool:
        return not Path(result).exists() or self.call.forces("attack", result)

    def passed_before(self, wildcards: Any) -> str:
        """New checks rerun no attack. But behind them, Snakemake would overlook a forced one."""
        result = f"{RESULTS}/jobs/{wildcards.name}/{wildcards.shard}/result.json"
        return str(PASSED) if self.call.forces("attack", result) else self._ancient(str(PASSED))

    def attack_gpu(self, wildcards: Any) -> int:
        return 0 if self.call.local and self.searched_by(wildcards) else self.launch.gpu(wildcards)

    def inputs(self, rule: str) -> Callable[..., list[str]]:
        return lambda w: self.files(self._plan_of(rule).steps.find(rule, w.name).inputs)

    def files(self, paths: Iterable[str]) -> list[str]:
        """Users' files and downloads are known by their content, so their times rerun nothing."""
        timeless = ("/", f"{RESULTS}/downloads/")
        # Snakemake would take braces for a wildcard.
        return [self._ancient(p) if p.startswith(timeless) else p for p in paths if "{" not in p]

    def _unfinished(self, rule: str) -> int:
        if rule == "attack":
            shards = (Path(path).parent for path in self.plan.results if not Path(path).exists())
            searches = self.plan.steps.searches
            return len({(searches.get(each.parent, each.parent), each.name) for each in shards})
        output = "weights.safetensors" if rule == "train" else "*.json"
        steps = self._plan_of(rule).steps.by_name[rule].values()
        return sum(not any(step.folder.glob(output)) for step in steps)


def _reopen_spoilt(plan: Plan) -> None:
    """A shard that a report would not take is finished again, from its last whole row."""
    sample, check = cache(Sample.read_if_whole), cache(Accuracy.read_if_whole)
    for cell in plan.cells + plan.references + plan.nets:
        for job in cell.jobs:
            for folder in (RESULTS / job.folder / name for name in shard_names(job.shards)):
                (folder / READY).unlink(missing_ok=True)
                if not finished_shard(folder, cell, sample(cell.sample), check):
                    (folder / "result.json").unlink(missing_ok=True)
