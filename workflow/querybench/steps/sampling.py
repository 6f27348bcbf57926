"""Chooses the images to attack, and those that targeted label-only attacks start from."""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from querybench.core.defence import Client
from querybench.core.images import as_8bit
from querybench.datasets.spec import DataSpec
from querybench.datasets.splits import Split, open_split
from querybench.planning.specs import SampleSpec, StartsSpec
from querybench.steps.fingerprints import load_planned
from querybench.steps.fitness import ACCURACY_IMAGES, check_fit, class_names
from querybench.steps.predictions import Predictor, first_correct, predicting
from querybench.store.images import ImageFile
from querybench.store.records import Sample, Starts
from querybench.support.digests import path_digest
from querybench.support.errors import QuerybenchError

PROBE_SIZE = 1e-4
# Clean accuracy is measured on at least so many images where each costs money.
SERVICE_IMAGES = 100


def make_sample(spec: SampleSpec, output: Path) -> None:
    """Write images.npy, and then `output` with the indices and what was learnt of the target."""
    model, answers = load_planned(spec.target.model), None
    split = open_split(spec.dataset, "test", model.classes)
    with ExitStack() as stack:
        predictor = stack.enter_context(predicting(model, spec.target.defence, split))
        fewest = SERVICE_IMAGES if model.endpoint else ACCURACY_IMAGES
        if not split.labelled:
            answers = predictor.predictions(split.order[: _images_to_label(spec, fewest)].tolist())
            split = predictor.split = split.with_answers(answers)
        labels, order = split.dataset.labels, split.order[spec.offset :]
        wanted = np.isin(labels[order], spec.source_classes or labels)
        candidates = order[wanted & (labels[order] != spec.except_class)].tolist()
        check_fit(model, predictor, (candidates or order.tolist())[:fewest])
        if len(candidates) < (1 if spec.take_fewer else spec.images):
            raise QuerybenchError(
                f"the experiment asks for {spec.images} images, but data set {split.name!r} "
                f"has only {len(candidates)} to choose from; lower `images`"
            )
        unfiltered = candidates[: max(spec.images, fewest)]
        correct = len(predictor.correct(unfiltered))
        undefended = predictor.correct_undefended(unfiltered) if spec.target.defence else None
        refused, remembers = None, False
        if predictor.target.may_refuse:
            refused, remembers = predictor.from_one_client(unfiltered)
        names = model.classes or split.dataset.classes or []
        required = (load_planned(each).align(names) for each in spec.require)
        others = [stack.enter_context(predicting(each, None, split)) for each in required]
        chosen = _choose([predictor, *others], candidates, spec)
        flat_share = _flat_share(predictor, chosen[: 8 if model.endpoint else 16])
    images = write_images(output.with_name("images.npy"), split, chosen, predictor)
    classes = max(2, split.class_count) if predictor.target.label_only else predictor.target.classes
    Sample(
        indices=chosen,
        labels=labels[chosen].tolist(),
        files=[files[index] for index in chosen] if (files := split.dataset.files) else None,
        shape=images.shape,
        geometry=predictor.geometry,
        images_sha256=path_digest(images.path),
        weights_sha256=predictor.weights,
        classes=classes,
        class_names=class_names(split, classes),
        model_classes=model.classes,
        own_labels=answers,
        present=np.unique(labels[labels >= 0]).tolist(),
        unfiltered=unfiltered,
        correct=correct,
        random=predictor.target.random,
        answers=predictor.target.answers.kind,
        one_at_a_time=predictor.target.one_at_a_time,
        labels_only=predictor.target.label_only,
        flat_share=flat_share,
        undefended=undefended,
        refused=refused,
        remembers=remembers,
    ).write(output)


def _images_to_label(spec: SampleSpec, fewest: int) -> int | None:
    """A filter may need any of them. Else twice enough, as a random model leaves some open."""
    filtered = spec.source_classes or spec.balance or spec.require or spec.except_class is not None
    return None if filtered else spec.offset + max(2 * spec.images, fewest)


def sampled_split(spec: DataSpec, sample: Sample) -> Split:
    """With the labels that the sample's target was judged by."""
    split = open_split(spec, "test", sample.model_classes)
    return split.with_answers(sample.own_labels) if sample.own_labels else split


def write_images(
    path: Path, split: Split, indices: Sequence[int | None], predictor: Predictor
) -> ImageFile:
    """Store the images as the predictor's model takes them; None leaves a place black."""
    shape = split.images(split.order[:1], predictor.geometry).shape[1:]
    images = ImageFile.create(path, len(indices), shape)
    for place, index in enumerate(indices):
        if index is not None:
            image = split.images([index], predictor.geometry)
            images.write(place, as_8bit(image) if predictor.target.eight_bit else image)
    return images


def _choose(predictors: list[Predictor], candidates: list[int], spec: SampleSpec) -> list[int]:
    split, count, balance = predictors[0].split, spec.images, spec.balance
    groups: dict[Any, list[int]] = {}
    for index in candidates:
        groups.setdefault(split.dataset.labels[index] if balance else None, []).append(index)
    kept = list(groups.items())[: None if isinstance(balance, bool) else balance]
    picks = []
    for number, (label, group) in enumerate(kept):
        quota = len(range(number, count, len(kept)))
        picks.append(first_correct(predictors, group, quota))
        if len(picks[-1]) < (1 if spec.take_fewer else quota):
            who = f"model {spec.target.name!r}" + " with those it requires" * (len(predictors) > 1)
            where = f"class {label} of " if balance else ""
            raise QuerybenchError(
                f"{who} classifies only {len(picks[-1])} of the {len(group)} images in {where}data "
                f"set {split.name!r} correctly, and {quota} are needed; lower `images`"
            )
    # Taking turns keeps any first part of the sample balanced too.
    return [index for turn in itertools.zip_longest(*picks) for index in turn if index is not None]


def _flat_share(predictor: Predictor, indices: list[int]) -> float | None:
    """The share of small probes, as RGF sends, that leave the scores exactly as they were."""
    if predictor.target.label_only:
        return None
    images, noise = predictor.split.images(indices, predictor.geometry), Client(0)
    size = 1 / 255 if predictor.target.eight_bit else PROBE_SIZE
    probes = (images + size * noise.normal(*images.shape)).clip(0, 1)
    others = (images + 2 * (probes - images)).clip(0, 1)
    clients = [(Client(index, 7, remembered=True), 1) for index in indices]
    first, second = (predictor.target.answer(each, clients) for each in (probes, others))
    return float((first == second).all(axis=1).mean())


def choose_starts(spec: StartsSpec, output: Path) -> None:
    """A random, correctly classified image of the target class; outside the sample if possible."""
    sample, threat = Sample.read(spec.sample), spec.threat
    split, model = sampled_split(spec.dataset, sample), load_planned(spec.target.model)
    labels, present = split.dataset.labels[split.order], np.array(sample.present)
    attacked = set(sample.indices)
    starts: list[int | None] = []
    with predicting(model, spec.target.defence, split) as predictor:
        for index, label in zip(sample.indices[: spec.images], sample.labels, strict=False):
            aim = threat.aim(index, label, sample.classes, present)
            pool = np.random.RandomState(index).permutation(split.order[labels == aim]).tolist()
            found = first_correct([predictor], sorted(pool, key=attacked.__contains__), 1)
            starts.append(found[0] if found else None)
    images = write_images(output.with_name("images.npy"), split, starts, predictor)
    Starts(indices=starts, images_sha256=path_digest(images.path)).write(output)
