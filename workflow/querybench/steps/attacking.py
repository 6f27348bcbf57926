"""One attack job, or one shard of it, streamed from the sample to the journal."""

import os
import platform
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from querybench.attacks.registry import find_attack
from querybench.backends.devices import CPU, default_device, device_name
from querybench.backends.workload import Workload
from querybench.core.task import Case, Setup
from querybench.defences.loading import load_defences
from querybench.engine.models import Models, defence_networks, open_models
from querybench.engine.run import attack_images, until_trusted
from querybench.engine.scheduler import LONGEST_AT_RISK
from querybench.engine.target import Known, Redo
from querybench.planning.sources import check_unchanged
from querybench.steps.fingerprints import load_planned
from querybench.steps.survivors import broken_before, fill_in
from querybench.store.images import ImageFile
from querybench.store.layout import pulse_file
from querybench.store.nets import made_before
from querybench.store.records import AttackSpec, Hashes, RunAs, Sample, ShardResult, Starts
from querybench.store.shards import BEGUN, READY, Journal, Learnt, shard_places
from querybench.support.digests import digest
from querybench.support.errors import QuerybenchError, at
from querybench.support.locations import SCRATCH
from querybench.support.progress import beating, reporting
from querybench.support.replay import Replay
from querybench.support.weights import weights_digest
from querybench.versions import __version__

LIBRARIES = ("torch", "torchvision", "numpy", "pillow", "timm", "onnxruntime", "onnxruntime-gpu")
ONNX_ON_CPU = (
    "the ONNX model runs on the CPU. For the GPU, `pip uninstall onnxruntime`, and then "
    "`pip install onnxruntime-gpu` in a build for your CUDA version"
)


class Job:
    """A job's attack, models and images, loaded from its spec."""

    def __init__(self, spec: AttackSpec) -> None:
        threat = spec.threat
        self.attack = find_attack(spec.attack, spec.external, spec.adapt)
        self.sample, self.images = Sample.read(spec.sample), ImageFile.beside(spec.sample)
        self.spec = spec.model_copy(update={"images": min(spec.images, self.images.count)})
        self.starts = Starts.read(spec.starts) if spec.starts else None
        self.target, *self.surrogates = map(load_planned, [spec.target.model, *spec.surrogates])
        for surrogate in self.surrogates:
            surrogate.align(self.sample.answer_names)
        self.defences = load_defences(spec.target.defence)
        goal = (threat.norm, threat.epsilon, threat.targeted)
        quantize = threat.quantize or self.target.eight_bit
        self.setup = Setup(*goal, spec.budget, self.images.shape, spec.seed, quantize)
        self.settings = self.attack.resolve(spec.settings, self.setup)

    def hashes(self) -> Hashes:
        networks = torch.nn.ModuleList(defence_networks(self.defences))
        return Hashes(
            target=self.target.weights,
            defence=weights_digest(networks) if networks else None,
            surrogates=[model.weights for model in self.surrogates],
            images=self.sample.images_sha256,
            starts=self.starts.images_sha256 if self.starts else None,
        )

    def models(
        self, learnt: Learnt | None = None, replay: Replay | None = None
    ) -> AbstractContextManager[Models]:
        """`learnt` is what an earlier start found out about the target."""
        spec, sample, probe = self.spec, self.sample, self.images.probe()
        seen = learnt or sample
        surrogates = [self.target] if self.attack.gradients == "target" else self.surrogates
        graph = SCRATCH / f"{digest([self.target.key, spec.sample, sample.weights_sha256])}.onnx"
        sizes = spec.model_dump(include={"batch_size", "images"})
        sizes |= {"replay": replay, "budget": self.attack.likely_queries(spec.budget)}
        sizes["step"] = self.attack.coarse * self.setup.finest_step
        load = Workload(default_device(), plain=bool(learnt), timed=True, graph_file=graph, **sizes)
        known = Known(probe, sample.classes, None, sample.answers, seen.random, seen.one_at_a_time)
        return open_models(self.target, surrogates, known, load, self.defences)

    def cases(self, places: Iterable[int]) -> Iterator[Case]:
        present = np.array(self.sample.present)
        for place in places:
            index, label = self.sample.indices[place], self.sample.labels[place]
            given = self.starts and self.starts.indices[place] is not None
            start = ImageFile.beside(str(self.spec.starts)).read(place) if given else None
            aim = self.spec.threat.aim(index, label, self.sample.classes, present)
            yield Case(index, self.images.read(place), label, aim, start)


def run_shard(spec: AttackSpec, output: Path) -> None:
    """Attack the shard's images that have no row yet, and then write `output`."""
    job, folder = Job(spec), output.parent
    spec = job.spec
    check_unchanged(spec.sources)
    places, hashes = shard_places(folder.name, spec.images), job.hashes()
    if hashes.target != job.sample.weights_sha256:
        raise QuerybenchError(
            "the target's weights are not those that its images were chosen with; "
            "run the command again with --forcerun sample"
        )
    specs, journals = _sweep(spec, output), {}
    broken = broken_before(folder) if spec.net else set()
    with ExitStack() as stack:
        for path, each in specs.items():
            if path != output:
                stack.enter_context(FileLock(path.with_name(".lock")))
            identity = digest([each.key, hashes.model_dump(), *sorted(broken)])
            journal = Journal(path.parent, identity, len(places), job.images.shape)
            journals[each.threat.epsilon] = journal
            if job.target.endpoint:
                begun = _record(job, hashes).model_copy(update={"spec": each})
                begun.write(path.with_name(BEGUN))
        learnt = next(filter(None, (each.state.learnt for each in journals.values())), None)
        own = journals[spec.threat.epsilon]

        def fill() -> None:
            if spec.net:
                fill_in(own, job.cases(places), broken, made_before(folder, spec.net, hashes))

        fill()
        if spec.net and len(own.rows) == len(places):
            own.flush()
            _record(job, hashes).write(output)
            output.with_name(BEGUN).unlink(missing_ok=True)
            return
        stack.enter_context(
            at(f"model {spec.target.name!r}") if job.target.endpoint else nullcontext()
        )
        models = stack.enter_context(job.models(learnt, own.replay))
        target = models.target

        def state() -> tuple[int, str]:
            return len(own.rows), f"{target.passes:,} passes"

        def forget(reason: Redo) -> None:
            print(f"{folder.parent.name}: {reason}, so its images start again", flush=True)
            for journal in journals.values():
                journal.forget(Learnt(random=target.random, one_at_a_time=target.one_at_a_time))
            fill()

        if job.target.runner and job.target.on_host and target.on_gpu:
            print(f"{folder.parent.name}: {ONNX_ON_CPU}", flush=True)
        pulse = beating(pulse_file(folder), lambda: target.passes)
        with reporting(folder.parent.name, len(places), state), pulse:
            until_trusted(partial(_attack_rest, job, models, journals, places), forget)
        record = _record(job, hashes, models)
        for path, each in reversed(specs.items()):
            journals[each.threat.epsilon].flush()
            record.model_copy(update={"spec": each}).write(path)
            path.with_name(BEGUN).unlink(missing_ok=True)
        own.replay.clear()


def _sweep(spec: AttackSpec, output: Path) -> dict[Path, AttackSpec]:
    """Where this job's record goes, and that of each later job of its sweep with work left."""
    found = {output: (own := spec.model_copy(update={"more_radii": ()}))}
    for radius in spec.more_radii:
        folder = output.parents[2] / radius.folder / output.parent.name
        if not all((folder / name).exists() for name in (output.name, "progress.json")):
            threat = spec.threat.model_copy(update={"epsilon": radius.epsilon})
            found[folder / READY] = own.model_copy(update={"key": radius.key, "threat": threat})
    return found


def _record(job: Job, hashes: Hashes, models: Models | None = None) -> ShardResult:
    """With no `models`, that of a job that has not asked its target anything, or not yet."""
    runner, guide = job.target.runner, None
    device = models.target.device if models and not job.target.on_host else CPU
    run_as = models.target.run_as if models else {"backend": "none", "batch_size": 0}
    if runner:
        run_as["backend"] = f"onnx, {runner.provider}"
    if models and job.surrogates:
        guide = RunAs(**models.surrogate(None).run_as, device=device_name(models.target.device))
    found = ((name, each) for name in LIBRARIES for each in metadata.distributions(name=name))
    versions = {"querybench": __version__, "python": platform.python_version()}
    return ShardResult(
        spec=job.spec,
        settings=job.settings,
        hashes=hashes,
        random=models.target.random if models else job.sample.random,
        target=RunAs(**run_as),
        surrogate=guide,
        versions=versions | {name: each.version for name, each in found},
        device="a service" if job.target.endpoint else device_name(device),
        device_type=device.type,
        visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        threads=torch.get_num_threads(),
    )


def _attack_rest(job: Job, models: Models, journals: dict[float, Journal], places: range) -> None:
    """`journals` are by radius, and the job's own is the first."""
    (_, *radii), every = journals, [*journals.values()]
    todo = [n for n in range(len(places)) if any(n not in journal.rows for journal in every)]
    # If a start was killed before it finished an image, open fewer at once this time.
    at_risk = LONGEST_AT_RISK / 30 ** min(journal.fruitless_starts for journal in every)
    cases = job.cases(places[place] for place in todo)
    attack, observe = job.attack, job.spec.observe
    ended = attack_images(attack, job.settings, job.setup, models, cases, observe, at_risk, radii)
    clock, in_models = time.perf_counter(), models.model_seconds
    for number, outcomes in ended:
        # Times are kept with the rows, so that they add up over restarts and radii.
        spent = {"seconds": time.perf_counter() - clock}
        spent["model_seconds"] = models.model_seconds - in_models
        clock, in_models = clock + spent["seconds"], models.model_seconds
        times = {name: seconds / len(every) for name, seconds in spent.items()}
        for journal, outcome in zip(every, outcomes, strict=True):
            if todo[number] not in journal.rows:
                more: dict[str, Any] = {"curve": outcome.curve} if attack.label_only else {}
                more["confidences"] = outcome.confidences
                journal.add(todo[number], outcome.row() | more | times, outcome.example)
