"""Spells out an experiment as jobs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from querybench import versions
from querybench.attacks.adaptive.wrapping import misfit
from querybench.attacks.registry import GROUPS, SAFETY_NET, find_attack, members
from querybench.authoring import OFF_GRID, Attack
from querybench.config.schema import AttackEntry, Experiment, TargetEntry
from querybench.core.threat import Threat
from querybench.models.spec import ModelSpec
from querybench.planning.catalogue import Catalogue
from querybench.planning.specs import CheckSpec, SampleSpec, StartsSpec
from querybench.planning.steps import Dependency, combine
from querybench.store.plan import LeftOut, PlannedCell, PlannedJob, Traits
from querybench.store.records import AttackSpec, Settings, TargetSpec
from querybench.support import usercode
from querybench.support.errors import QuerybenchError, at

REFERENCE, REFERENCE_STEPS = "apgd", 1010
# With its dependencies and the versions, these make an attack job's key.
SHAPING = {"threat", "settings", "seed", "images", "budget", "observe", "external"}


@dataclass(frozen=True)
class Variant:
    """An attack with one value for each setting."""

    label: str
    reference: str
    attack: Attack
    settings: Settings
    surrogates: tuple[str, ...]
    external: dict[str, bool] | None

    def traits(self) -> Traits:
        declared = {f.name: getattr(self.attack, f.name) for f in fields(Attack)[1:]}
        return Traits(name=self.attack.name, **declared)


def variants(entry: AttackEntry, experiment: Experiment) -> list[Variant]:
    """One for each combination of the settings that are given as lists."""
    attack = find_attack(entry.name, entry.external_traits, entry.adapt or ())
    swept = {key: value for key, value in entry.settings.items() if isinstance(value, list)}
    if not all(swept.values()):
        raise QuerybenchError("a setting's list of values is empty")
    surrogates = entry.surrogate or experiment.surrogate or ()
    found = []
    for values in itertools.product(*swept.values()):
        choice = dict(zip(swept, values, strict=True))
        label = " ".join([entry.label or attack.name, *(f"{k}={v}" for k, v in choice.items())])
        settings = attack.changes(entry.settings | choice)
        used = tuple(surrogates) if attack.gradients == "surrogate" else ()
        found.append(Variant(label, entry.name, attack, settings, used, entry.external_traits))
    return found


def attack_entries(experiment: Experiment) -> Iterator[tuple[str, AttackEntry]]:
    """Each with its place. A group stands for those of its attacks that are not listed."""
    keys = ("attacks", "more_attacks")
    listed = [
        (f"{key}[{number}]", entry)
        for key in keys
        for number, entry in enumerate(getattr(experiment, key) or ())
    ]
    taken = {entry.title for _, entry in listed}
    for place, entry in listed:
        if entry.name not in GROUPS:
            yield place, entry
            continue
        if entry.label or entry.settings:
            raise QuerybenchError(f"{entry.name} is a group, and takes no label or settings")
        for member in (entry.model_copy(update={"name": name}) for name in members(entry.name)):
            if member.title in taken or misfit(find_attack(member.name), entry.adapt or ()):
                continue
            taken.add(member.title)
            yield place, member


def job_count(experiment: Experiment) -> int:
    """With each shard as a job, and before any is left out or shared."""
    entries = [entry for _, entry in attack_entries(experiment)]
    lists = ([len(v) for v in e.settings.values() if isinstance(v, list)] for e in entries)
    each = len(experiment.targets) * len(experiment.threats) * len(experiment.seed)
    return sum(map(math.prod, lists)) * each * min(experiment.shards, experiment.images)


class ExperimentJobs:
    """`cells` has the jobs of one experiment, and `left_out` the pairs that cannot run.

    `references` has the white-box job for each target and threat, where there can be one, and
    `nets` the one that attacks what the listed attacks leave.
    """

    def __init__(self, name: str, catalogue: Catalogue) -> None:
        self.name, self.catalogue, self.steps = name, catalogue, catalogue.steps
        self.experiment = experiment = catalogue.config.experiments[name]
        self.cells: list[PlannedCell] = []
        self.left_out: list[LeftOut] = []
        self.references: list[PlannedCell] = []
        self.nets: list[PlannedCell] = []
        self.variants: dict[str, Variant] = {}
        with at(f"experiments.{name}.dataset"):
            self.data = catalogue.dataset(experiment.dataset)
        self._check_names()
        for place, entry in attack_entries(experiment):
            with at(f"experiments.{name}.{place}"):
                self._add_variants(entry)
        pairs = itertools.product(experiment.targets, experiment.threats, self.variants.values())
        for target, threat, variant in pairs:
            if reason := self._obstacle(target, threat, variant):
                self.left_out.append(LeftOut(**self._names(target, threat, variant), reason=reason))
            else:
                self.cells.append(self._cell(target, threat, variant, experiment))
        if not self.cells:
            reasons = sorted({f"{cell.attack} {cell.reason}" for cell in self.left_out})
            raise QuerybenchError(f"experiments.{name}: nothing to run: {'; '.join(reasons)}")
        if experiment.reference:
            self._add_references()
        if experiment.safety_net:
            self._add_nets()

    def _add_nets(self) -> None:
        (variant,) = variants(AttackEntry(name=SAFETY_NET), self.experiment)
        listed: dict[tuple[str, str], list[PlannedCell]] = {}
        for cell in (cell for cell in self.cells if cell.traits.gradients != "target"):
            listed.setdefault((cell.target, cell.threat), []).append(cell)
        for target, threat in itertools.product(self.experiment.targets, self.experiment.threats):
            after = listed.get((target.name, threat.title))
            # `auto` has a net of its own, within its budget.
            if after and not any(cell.traits.any_answer for cell in after):
                images = max(cell.images for cell in after)
                self.nets.append(
                    self._cell(target, threat, variant, self.experiment, images, after)
                )

    def _add_references(self) -> None:
        """A small budget must not weaken the reference. It ends by itself within its own."""
        experiment = self.experiment
        (variant,) = variants(AttackEntry(name=REFERENCE), experiment)
        most: dict[tuple[str, str], int] = {}
        for cell in self.cells:
            key = cell.target, cell.threat
            most[key] = max(most.get(key, 0), cell.images)
        for target, threat in itertools.product(experiment.targets, experiment.threats):
            images = most.get((target.name, threat.title))
            if images and not self._obstacle(target, threat, variant):
                sizes = {"budget": max(experiment.budget, REFERENCE_STEPS)}
                changed = experiment.model_copy(update=sizes | {"seed": experiment.seed[:1]})
                self.references.append(self._cell(target, threat, variant, changed, images))

    def _names(self, target: TargetEntry, threat: Threat, variant: Variant) -> dict[str, Any]:
        names = {"experiment": self.name, "target": target.name, "threat": threat.title}
        return names | {"attack": variant.label}

    def _model(self, name: str, target: TargetEntry | None = None) -> Dependency[ModelSpec]:
        return self.catalogue.model_on(name, self.experiment.dataset, target and target.model)

    def _has_gradients(self, target: TargetEntry) -> bool:
        model = self._model(target.model).spec
        gradients = not model.fingerprint or model.fingerprint.gradients
        return gradients and not (model.onnx or model.url or model.labels_only)

    def _check_names(self) -> None:
        experiment, catalogue = self.experiment, self.catalogue
        with at(f"experiments.{self.name}.targets"):
            for target in experiment.targets:
                self._target(target)
        with at(f"experiments.{self.name}.require"):
            for model in experiment.require or ():
                catalogue.model(model)
        with at(f"experiments.{self.name}.surrogate"):
            self._check_surrogates(experiment.surrogate)

    def _check_surrogates(self, names: list[str] | None) -> None:
        for name in names or ():
            if (model := self.catalogue.model(name).spec).onnx or model.url:
                kind = "a service" if model.url else "an ONNX model"
                raise QuerybenchError(f"{name!r} is {kind}, which gives no gradients")

    def _add_variants(self, entry: AttackEntry) -> None:
        self._check_surrogates(entry.surrogate)
        for variant in variants(entry, self.experiment):
            if variant.label in self.variants:
                raise QuerybenchError(f"{variant.label!r} is listed twice; give one a `label`")
            self.variants[variant.label] = variant

    def _obstacle(self, target: TargetEntry, threat: Threat, variant: Variant) -> str | None:
        attack, model = variant.attack, self._model(target.model).spec
        if reason := attack.lacks(threat.norm, threat.targeted):
            return reason
        if model.labels_only and attack.needs_scores:
            return "needs scores, and the target gives only labels"
        if attack.gradients == "surrogate" and attack.needs_surrogate and not variant.surrogates:
            return "needs a surrogate"
        if attack.gradients == "target" and not self._has_gradients(target):
            return "needs gradients, which this target does not give"
        if model.sends_files or (model.fingerprint and model.fingerprint.eight_bit):
            return None if attack.on_grid else OFF_GRID
        return None

    def _target(self, target: TargetEntry) -> Dependency[TargetSpec]:
        model = self._model(target.model)
        defence = self.catalogue.defence(*target.defence) if target.defence else None
        spec = TargetSpec(
            name=target.name, model=model.spec, defence=defence.spec if defence else None
        )
        return combine(None, spec, [model, defence])

    def _sample(self, target: Dependency[TargetSpec], threat: Threat) -> Dependency[str]:
        required = [self._model(name) for name in self.experiment.require or ()]
        content = self.experiment.model_dump(include={"images", "take_fewer", "balance", "offset"})
        content["source_classes"] = threat.source_classes and sorted(threat.source_classes)
        content["except_class"] = None if isinstance(aim := threat.target_class, str) else aim
        others = [model.spec for model in required]
        spec = SampleSpec(dataset=self.data.spec, target=target.spec, require=others, **content)
        needs = combine([content, versions.SAMPLING], spec, [self.data, target, *required])
        step = self.steps.add([self.experiment.dataset, target.spec.name], needs)
        return step.output("sample.json", "images.npy")

    def _check(self, sample: Dependency[str], target: str, model: Dependency[ModelSpec]) -> str:
        spec = CheckSpec(sample=sample.spec, model=model.spec, dataset=self.data.spec)
        needs = combine(None, spec, [sample, model, self.data])
        return self.steps.add([model.spec.name, target], needs).output("check.json").spec

    def _starts(
        self, sample: Dependency[str], target: Dependency[TargetSpec], threat: Threat, images: int
    ) -> Dependency[str]:
        specs = {"sample": sample.spec, "target": target.spec, "dataset": self.data.spec}
        spec = StartsSpec.model_validate(specs | {"threat": threat, "images": images})
        needs = combine([threat.target_class, images], spec, [sample, target, self.data])
        return self.steps.add([target.spec.name], needs).output("starts.json", "images.npy")

    def _cell(
        self,
        entry: TargetEntry,
        threat: Threat,
        variant: Variant,
        experiment: Experiment,
        images: int = 0,
        after: Sequence[PlannedCell] = (),
    ) -> PlannedCell:
        """A safety net comes `after` the cells whose survivors it attacks."""
        attack, target = variant.attack, self._target(entry)
        sample = self._sample(target, threat)
        images = images or experiment.images
        if attack.label_only:
            images = min(images, experiment.label_images or images)
        starts = None
        if (attack.label_only or attack.uses_start) and threat.targeted:
            starts = self._starts(sample, target, threat, images)
        surrogates = [self._model(name, entry) for name in variant.surrogates]
        observe = sorted(experiment.observe or ()) if attack.observable else []
        if "cosine" in observe and (entry.defence or not self._has_gradients(entry)):
            observe.remove("cosine")
        own = ":" in variant.reference
        code = [self.steps.code(usercode.split(variant.reference)[0])] if own else []
        known_as = [attack.name, attack.version, versions.ENGINE]
        radius = threat.title.partition(",")[0]
        words = [entry.name, attack.name, radius, "targeted" * threat.targeted]
        parts = [target, sample, starts, *code, *surrogates]
        shared: dict[str, Any] = {"images": images, "budget": experiment.budget}
        shared |= {"settings": variant.settings, "sample": sample.spec}
        spec = AttackSpec(
            **shared,
            attack=variant.reference,
            external=variant.external,
            adapt=attack.adapted,
            threat=threat,
            observe=[*observe],
            target=target.spec,
            surrogates=[model.spec for model in surrogates],
            starts=starts.spec if starts else None,
            batch_size=self.catalogue.config.batch_size,
        )
        jobs, wanted = [], min(experiment.shards, images)
        for number, seed in enumerate(experiment.seed):
            seeded = spec.model_copy(update={"seed": seed})
            needs = combine([known_as, seeded.model_dump(include=SHAPING)], seeded, parts)
            if after:
                earlier = sorted(cell.jobs[number].folder.rpartition("-")[2] for cell in after)
                needs = combine(earlier, seeded.model_copy(update={"net": needs.key}), [needs])
            folder = self.steps.add(words, needs).folder
            shards = self.steps.shards.setdefault(folder, _shards(folder, wanted))
            if attack.any_radius:
                search = seeded.model_dump(include=SHAPING, exclude={"threat": {"epsilon"}})
                self.steps.searches[folder] = combine([known_as, search, shards], None, parts).key
            jobs.append(PlannedJob(seed=seeded.seed, folder=f"jobs/{folder.name}", shards=shards))
        defences = target.spec.defence.chain if target.spec.defence else []
        return PlannedCell(
            **shared | self._names(entry, threat, variant),
            model=entry.model,
            defence="+".join(entry.defence) or None,
            defence_kind="+".join(each.kind or "own" for each in defences) or None,
            goal=threat,
            traits=variant.traits(),
            surrogates={m.spec.name: self._check(sample, entry.name, m) for m in surrogates},
            jobs=jobs,
        )


def _shards(folder: Path, wanted: int) -> int:
    """Keep the split of a job that has begun, so that a change of `shards` loses nothing."""
    begun = sorted(folder.glob("part-*-of-*/rows.jsonl"))
    return next((int(p.parent.name.split("-")[-1]) for p in begun if p.stat().st_size), wanted)
