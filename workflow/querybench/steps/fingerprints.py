"""Knows a user's model by its loaded weights and its answers, however it came by them.

A fingerprint's folder holds probes and the model's answers to them. A model that gives the same
answers again, within rounding or its own noise, keeps that fingerprint and so its results.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from querybench.core.answers import FAINTEST
from querybench.core.images import Array, Geometry
from querybench.datasets.splits import Split, open_split
from querybench.engine import probing
from querybench.engine.likeness import answers_again, beside_boundaries
from querybench.engine.models import Models, open_models
from querybench.engine.target import LABEL_PROBES, PROBES, Known
from querybench.models.classifier import Classifier
from querybench.models.graphs import external_files
from querybench.models.loading import load_model
from querybench.models.spec import Fingerprint, ModelSpec
from querybench.planning.specs import FingerprintSpec, ModelUse
from querybench.steps.predictions import known_of
from querybench.store.layout import FINGERPRINTS, LATEST
from querybench.support.digests import digest, path_digest
from querybench.support.errors import QuerybenchError, at
from querybench.support.files import replacing, write_json
from querybench.support.ledger import CapError
from querybench.support.locations import RESULTS

REPEATS, HALVINGS, GRADIENT_TOLERANCE = 32, 10, 0.05
type ProbeAnswers = dict[str, Array]


def take_fingerprints(spec: FingerprintSpec, output: Path) -> None:
    """For each use of a model on a data set, find its fingerprint or make a new one."""
    write_json(LATEST, {name: _identify(use).model_dump() for name, use in spec.uses.items()})
    output.touch()


def _identify(use: ModelUse) -> Fingerprint:
    model = load_model(spec := use.model)
    geometry = model.geometry
    if use.target:
        geometry = _completed(geometry, load_model(use.target).geometry)
    images = (known := known_of(split := _split_for(use, model), geometry)).probe
    place = f"model {spec.name!r} on data set {split.name!r}"
    if model.endpoint:
        with at(place):
            name = _identify_service(use, model, known).name
        return Fingerprint(folder=name, weights="", gradients=False, eight_bit=model.eight_bit)
    with at(place), open_models(model, [], known) as models:
        gradient = None if spec.onnx else _gradient(models, images)
        beside = [path_digest(path) for path in external_files(spec.onnx)]
        traits = [models.target.answers.kind, gradient is None, images.shape]
        stem = digest([use.key, model.weights, beside, traits])[:12]
        folders = [path.parent for path in sorted(FINGERPRINTS.glob(f"{stem}-*/fingerprint.npz"))]
        folder = next((f for f in folders if _matches(_read(f), models, gradient)), None)
        folder = folder or _store(stem, _take(models, images, gradient))
    found = {"gradients": gradient is not None, "eight_bit": model.eight_bit}
    return Fingerprint(folder=folder.name, weights=model.weights, **found)


def _identify_service(use: ModelUse, model: Classifier, known: Known) -> Path:
    """A service that is known, and has not changed, is asked only about its canaries."""
    from querybench.engine.remote import RedeployedError, RemoteTarget
    from querybench.models.services.transport import MalformedError

    assert model.endpoint
    stem = digest([use.key, known.probe.shape, model.eight_bit])[:12]
    files = FINGERPRINTS.glob(f"{stem}-*/fingerprint.npz")
    for file in sorted(files, key=lambda file: file.stat().st_mtime, reverse=True):
        model.endpoint.remembered = _read(file.parent)
        try:
            with suppress(RedeployedError, MalformedError), open_models(model, [], known):
                return file.parent
        except CapError:
            # With nothing to spend, no new answers can be mixed with the old.
            return file.parent
    if model.endpoint.remembered:
        print(f"Model {model.spec.name!r} has been changed, so it is attacked afresh.", flush=True)
    model.endpoint.remembered = None
    with open_models(model, [], known) as models:
        assert isinstance(models.target, RemoteTarget)
        return _store(stem, models.target.fingerprint)


def _split_for(use: ModelUse, model: Classifier) -> Split:
    """A surrogate need not know the data's classes, as its target numbers them."""
    try:
        return open_split(use.dataset, "test", model.classes)
    except QuerybenchError:
        if not use.guide:
            raise
        found = open_split(use.dataset.model_copy(update={"classes": "listed"}), "test")
        return replace(found, dataset=replace(found.dataset, basis="none"))


def _completed(own: Geometry, target: Geometry) -> Geometry:
    """A surrogate is given the target's images, unless it names a size of its own."""
    return own if own.size else replace(target, channels=target.channels or own.channels)


def load_planned(spec: ModelSpec, results: Path = RESULTS) -> Classifier:
    """Refuse to store a result under the fingerprint of what the model was before."""
    model = load_model(spec, results)
    if not (planned := spec.fingerprint):
        return model
    stored = _read(results / FINGERPRINTS.name / planned.folder)
    if model.endpoint:
        model.endpoint.remembered = stored
        return model
    known = Known(stored["probes"][:2], int(stored["classes"]), kind=stored["kind"].item())
    with open_models(model, [], known) as models:
        if model.weights != planned.weights or not _matches(stored, models, None):
            raise QuerybenchError(
                f"model {spec.name!r} changed after this job was planned; run the command "
                "again. If this goes on, it is built differently each time: seed what builds it"
            )
    return model


def _asker(models: Models) -> Callable[[Array], Array]:
    target = models.target
    floor = FAINTEST if target.answers.kind == "probabilities" else -1e6
    return lambda images: target.answer(images, [(None, len(images))]).clip(floor, 1e6)


def _gradient(models: Models, images: Array) -> Array | None:
    """At two fixed points, if the model has any. An edit may change these and no answer."""
    if models.target.label_only:
        return None
    weights = np.cos(np.arange(models.target.classes))
    try:
        return models.true_gradient.answer(probing.varied(images, 2), [(weights, 2)])
    except Exception:  # Whatever stops the backward pass, the model still answers.
        return None


def _take(models: Models, images: Array, gradient: Array | None) -> ProbeAnswers:
    target, ask = models.target, _asker(models)
    probes = np.concatenate([images, probing.varied(images, PROBES - len(images))])
    if target.label_only:
        pool = np.concatenate([images, probing.varied(images, LABEL_PROBES)])
        probes = np.concatenate([probes, beside_boundaries(ask, pool, PROBES, HALVINGS)])
    answers = np.stack([ask(probes) for _ in range(REPEATS if target.random else 3)])
    found = {"probes": probes, "kind": np.array(target.answers.kind)}
    found["classes"] = np.array(target.classes)
    if target.random:
        return found | {"answers": answers.astype(np.float32)}
    found["answers"] = np.median(answers, axis=0, keepdims=True)
    return found if gradient is None else found | {"gradient": gradient}


def _matches(stored: ProbeAnswers, models: Models, gradient: Array | None) -> bool:
    probes, then = stored["probes"], stored["answers"]
    if gradient is not None and "gradient" in stored and not models.true_gradient.random:
        change = np.linalg.norm(gradient - stored["gradient"])
        if change > GRADIENT_TOLERANCE * np.linalg.norm(gradient):
            return False
    return answers_again(_asker(models), models.target.answers.alike, probes, then)


def _store(stem: str, fingerprint: ProbeAnswers) -> Path:
    content = b"".join(array.tobytes() for array in fingerprint.values())
    folder = FINGERPRINTS / f"{stem}-{hashlib.sha256(content).hexdigest()[:12]}"
    with replacing(folder / "fingerprint.npz") as scratch:
        np.savez(scratch, allow_pickle=False, **fingerprint)
    return folder


def _read(folder: Path) -> ProbeAnswers:
    with np.load(folder / "fingerprint.npz") as file:
        return dict(file)
