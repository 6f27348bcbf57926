"""Resolves the config's data sets, models and defences, adding the steps that make them."""

import glob
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from querybench import versions
from querybench.config.load import pick
from querybench.config.schema import Config, Recipe
from querybench.datasets.classes import ORDERS
from querybench.datasets.spec import DataSpec, FileKeys
from querybench.defences.spec import DefenceKeys, DefenceSpec
from querybench.models.services.keys import MANNERS, ServiceKeys
from querybench.models.spec import GENERIC, SOURCES, Fingerprint, ModelKeys, ModelSpec
from querybench.planning.specs import DownloadSpec, ModelUse, Snapshot, TrainSpec
from querybench.planning.steps import Dependency, StepIndex, combine
from querybench.store.layout import FINGERPRINTS
from querybench.support import usercode
from querybench.support.digests import digest
from querybench.support.downloads import Download
from querybench.support.errors import QuerybenchError, at
from querybench.support.secrets import nameless, revealed

type Found = Mapping[str, Fingerprint]


class Catalogue:
    """Each name is resolved once, and only if an experiment in `run` uses it.

    `uses` lists what the fingerprint rule must look at, and `fingerprints` is what it found.
    """

    def __init__(self, config: Config, steps: StepIndex, fingerprints: Found | None = None) -> None:
        self.config, self.steps, self.fingerprints = config, steps, fingerprints or {}
        self.uses: dict[str, Dependency[ModelUse]] = {}
        self.model_on = cache(self._model_on)
        self.dataset = cache(self._dataset)
        self.model = cache(self._model)
        self.defence = cache(self._defence)

    def _dataset(self, name: str, part: str = "test") -> Dependency[DataSpec]:
        """Only the `part` that a step reads is fetched and hashed."""
        data = pick(self.config.datasets, "data set", name)
        part = "test" if data.holdout else part
        with at(f"datasets.{name}"):
            labels = self.steps.file(data.labels_file) if data.labels_file else None
            where = {"labels": labels.spec if labels else data.labels}
            paths = [*map(self._file, data.files)]
            if data.path:
                keys = data.model_dump(include=set(FileKeys.model_fields)) | where
                paths = [self.steps.data(data.path, part, keys)]
            if data.hub:
                paths = [self._snapshot(Snapshot(hub=data.hub, part=part, split=data.split))]
            in_file = isinstance(data.classes, str) and data.classes not in ORDERS
            classes = self.steps.file(str(data.classes)) if in_file else None
        content = data.model_dump(exclude={"path", "files"}) | ({"labels": None} if labels else {})
        places = where | {"paths": [path.spec for path in paths]}
        spec = DataSpec.model_validate(content | places | {"name": name})
        content |= {"classes": None} if classes else {}
        return combine(content, spec, [*paths, labels, classes])

    def _model_on(
        self, name: str, dataset: str, target: str | None = None
    ) -> Dependency[ModelSpec]:
        """The model as it answers on a data set: for a surrogate, on its `target`'s images."""
        model, data = self.model(name), self.dataset(dataset)
        if not self.config.models[name].is_users:
            return model
        sized = self.model(target) if target and not model.spec.size else None
        key, sizes = digest([model.key, data.key]), sized.spec if sized else None
        specs = {"model": model.spec, "dataset": data.spec, "target": sizes}
        spec = ModelUse.model_validate(specs | {"key": key, "guide": bool(target)})
        use = combine([name, dataset, target], spec, [model, data, sized])
        self.uses[use.key], found = use, self.fingerprints.get(use.key)
        known = model.spec.model_copy(update={"fingerprint": found})
        file = next(FINGERPRINTS.glob(f"{found.folder}/fingerprint.npz"), None) if found else None
        return combine(found and found.model_dump(), known, [model], file)

    def _model(self, name: str) -> Dependency[ModelSpec]:
        model = pick(self.config.models, "model", name)
        keys = model.model_dump(include=set(ModelKeys.model_fields)) | {
            "trained": bool(model.train),
            "published": not (model.train or model.checkpoint),
        }
        zoo = model.timm or model.torchvision or model.pytorchcv
        keys["module"] = model.module if any(keys[source] for source in SOURCES) else GENERIC
        with at(f"models.{name}"):
            parts, code = [self.steps.file(path) for path in model.files], None
            # Where a file lies, and what it is checked against, are no part of a model's identity.
            content = keys | dict.fromkeys(("onnx", "exported", "accuracy", "labels_only"))
            unsaid = MANNERS if model.url else ServiceKeys.model_fields
            content = {key: value for key, value in content.items() if key not in unsaid}
            with at("headers"):
                revealed(model.headers)
            with at("url"):
                revealed(model.url)
            with at("args"):
                args = revealed(model.args)
            # A user's model shows in its fingerprint what the environment has made of it.
            content["args"] = nameless(model.args) if model.is_users and not model.train else args
            if model.module and model.is_users:
                code = usercode.source_file(where := usercode.split(model.module)[0])
                # Before training there is nothing to take a fingerprint of.
                parts += [self.steps.code(where)] if model.train else []
            if graph := model.onnx or model.exported:
                parts.append(self.steps.file(graph))
                keys["onnx" if model.onnx else "exported"] = parts[-1].spec
            if folder := model.local_folder:
                content["transformers"], keys["folder"] = None, str(folder)
                # Its weights show in its fingerprint, but the way that it resizes would not.
                described = {folder / "config.json", *folder.glob("*processor_config.json")}
                parts += [self.steps.file(str(path)) for path in sorted(described)]
            elif model.transformers:
                parts.append(self._snapshot(Snapshot(hub=model.transformers)))
                keys["folder"] = parts[-1].spec
            network = combine(content, None, parts, code)
            spec = ModelSpec.model_validate(keys | {"name": name, "key": network.key})

            weights = None
            if model.checkpoint:
                weights = self._file(model.checkpoint)
            elif zoo and (not model.train or model.train.pretrained):
                named = model.model_dump(include={"timm", "torchvision"})
                step = self.steps.add([zoo], combine(named, DownloadSpec(**named), []))
                weights = step.output("weights.safetensors" if model.timm else "weights.pth")
            if model.train:
                untrained = Dependency(network.key, spec, network.sources, network.inputs)
                weights = self._trained(name, model.train, untrained, weights)
        spec = spec.model_copy(update={"weights": weights and weights.spec})
        return combine(None, spec, [network, weights])

    def _defence(self, name: str, *inner: str) -> Dependency[DefenceSpec]:
        """With those that stand behind it."""
        defence = pick(self.config.defences, "defence", name)
        with at(f"defences.{name}"):
            weights = [self._file(checkpoint) for checkpoint in defence.checkpoint or ()]
            if defence.train:
                weights = [self._trained(name, defence.train)]
            with at("args"):
                settings = revealed(defence.settings)
            named = (v for v in settings.values() if isinstance(v, str) and os.path.isfile(v))  # noqa: PTH113
            parts = [self.steps.file(path) for path in (*defence.files, *named)]
            where, function = usercode.split(defence.module) if defence.module else (None, None)
            parts += [self.steps.code(where)] if where else []
        then = self.defence(*inner) if inner else None
        keys = defence.model_dump(include=set(DefenceKeys.model_fields))
        places = {"weights": [each.spec for each in weights], "then": then and then.spec}
        spec = DefenceSpec.model_validate(keys | places | {"name": name})
        return combine([defence.kind, function, settings], spec, [*weights, *parts, then])

    def _trained(
        self,
        name: str,
        recipe: Recipe,
        network: Dependency[ModelSpec] | None = None,
        start: Dependency[str] | None = None,
    ) -> Dependency[str]:
        with at("train.dataset"):
            data = self.dataset(recipe.dataset, "train")
        model, path = network.spec if network else None, start.spec if start else None
        spec = TrainSpec(model=model, start=path, recipe=recipe, dataset=data.spec)
        content = [recipe.model_dump(exclude={"dataset"}), versions.TRAINING]
        step = self.steps.add([name], combine(content, spec, [network, start, data]))
        return step.output("weights.safetensors")

    def _snapshot(self, snapshot: Snapshot) -> Dependency[str]:
        needs = combine(snapshot.model_dump(), DownloadSpec(snapshot=snapshot), [])
        return self.steps.add([snapshot.hub], needs).output("first-file")

    def _file(self, source: str | Download) -> Dependency[str]:
        if isinstance(source, Download):
            content = [source.checksum, source.name] if source.checksum else source.model_dump()
            needs = combine(content, DownloadSpec(download=source), [])
            return self.steps.add([source.name], needs).output(source.name)
        if "*" in source:
            matches = glob.glob(str(Path(source).expanduser()))
            if len(matches) != 1:
                raise QuerybenchError(f"{source} should match one file, but matches {len(matches)}")
            source = matches[0]
        return self.steps.file(source)
