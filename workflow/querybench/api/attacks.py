"""The engine from Python, on the images given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from querybench.attacks.adaptive.wrapping import adapted
from querybench.attacks.registry import find_attack
from querybench.authoring import Attack
from querybench.backends.devices import default_device, usable
from querybench.backends.runtime import Network
from querybench.backends.workload import Workload
from querybench.config import schema
from querybench.config.load import built_in_config, pick
from querybench.core.defence import Defence
from querybench.core.images import Array, as_8bit, as_classes, as_pixels, check_range
from querybench.core.task import Case, Setup
from querybench.core.threat import Threat
from querybench.defences.loading import load_defences
from querybench.defences.spec import DefenceKeys, DefenceSpec
from querybench.engine.models import open_models
from querybench.engine.run import attack_images, until_trusted
from querybench.engine.scoring import Outcome
from querybench.engine.target import Known
from querybench.models.huggingface import refuse_bare
from querybench.models.services.service import Service
from querybench.store.results import typed
from querybench.support.errors import QuerybenchError, at
from querybench.support.values import Count, Strict, Whole, listed, readable_errors


@dataclass(frozen=True)
class Result:
    """What `run_attack` found.

    `table` has a row for each image, in input order. `examples` holds the clean image where none
    was found. `curves` has each new smallest distance with its query number. The target saw
    `check_passes` images besides the queries sent. `correct` says which clean images it got right.
    """

    table: pd.DataFrame
    examples: Array
    curves: pd.DataFrame
    check_passes: int
    settings: dict[str, Any]
    random_target: bool
    model_seconds: float
    correct: Array


class _Sizes(Strict):
    budget: Count
    seed: Whole
    batch_size: Count | None


def run_attack(
    attack: str | Attack,
    target: Network,
    images: Any,
    labels: Any,
    *,
    norm: str,
    epsilon: float | str,
    surrogate: Network | Sequence[Network] | None = None,
    targeted: bool = False,
    budget: int = 10_000,
    seed: int = 0,
    target_classes: Any = None,
    starts: Any = None,
    settings: Mapping[str, Any] | None = None,
    defence: Any = (),
    adapt: str | Sequence[str] = (),
    quantize: bool = False,
    indices: Any = None,
    batch_size: int | None = None,
    device: str | torch.device | None = None,
    progress: bool = False,
) -> Result:
    """Attack each of `images` (N x C x H x W in [0, 1]). See docs/python.md for the arguments."""
    attack = find_attack(attack) if isinstance(attack, str) else attack
    if not isinstance(attack, Attack):
        raise QuerybenchError(
            "give code that calls the model itself to `querybench.external` first"
        )
    attack, defences = adapted(attack, listed(adapt or ())), _defences(listed(defence or ()))
    with readable_errors():
        goal = {"norm": norm, "epsilon": epsilon, "targeted": targeted, "quantize": quantize}
        threat = Threat.model_validate(goal)
        sizes = _Sizes(budget=budget, seed=seed, batch_size=batch_size)
    if reason := attack.lacks(threat.norm, threat.targeted):
        raise QuerybenchError(f"{attack.name!r} {reason}")
    if target_classes is not None and not targeted:
        raise QuerybenchError("target_classes needs targeted=True")
    surrogates = _surrogates(attack, target, surrogate)
    for network in (target, *surrogates):
        refuse_bare(network, "Give a module or a function that applies the `mean` and `std` first")
    device = usable(device or _device_for(target, images))
    images, count = _images(images, "images"), len(images)
    labels = as_classes(as_array(labels), count, "labels")
    indices = as_classes(range(count) if indices is None else as_array(indices), count, "indices")
    aims = None
    if target_classes is not None:
        aims = as_array(target_classes)
        aims = as_classes(aims if aims.ndim else aims.repeat(count), count, "target_classes")
        if (aims == labels).any():
            raise QuerybenchError("a target class is the image's own label")
    if starts is not None and (starts := _images(starts, "starts")).shape != images.shape:
        raise QuerybenchError(f"starts has shape {starts.shape}, but images has {images.shape}")

    if getattr(target, "eight_bit", False):
        images, starts, quantize = (
            as_8bit(images),
            None if starts is None else as_8bit(starts),
            True,
        )
    shape = images.shape[1:]
    setup = Setup(threat.norm, threat.epsilon, targeted, sizes.budget, shape, sizes.seed, quantize)
    with at(attack.name):
        resolved = attack.resolve(settings or {}, setup)
    classes = max(2, 1 + int(labels.max()), 0 if aims is None else 1 + int(aims.max()))
    step = attack.coarse * setup.finest_step
    likely = attack.likely_queries(sizes.budget)
    workload = Workload(device, sizes.batch_size, images=count, budget=likely, step=step)
    known = Known(images[:8], classes, labels[:8])
    with open_models(target, surrogates, known, workload, defences) as models:
        if classes > models.target.classes:
            raise QuerybenchError(
                f"class {classes - 1} is given, but the target has {models.target.classes} outputs"
            )
        if targeted and aims is None:
            aims = (labels + 1) % models.target.classes
        if aims is not None and starts is None and (attack.label_only or attack.uses_start):
            starts = _starts_among(images, labels, aims, indices)
        none = [None] * count
        each = (indices.tolist(), images, labels.tolist(), none if aims is None else aims.tolist())
        cases = [*map(Case, *each, none if starts is None else starts)]

        def attempt() -> dict[int, list[Outcome]]:
            ended = attack_images(attack, resolved, setup, models, cases)
            return dict(tqdm(ended, total=count, unit="image", disable=not progress))

        by_place = until_trusted(attempt)
    outcomes = [by_place[place][0] for place in range(count)]
    sent = sum(outcome.queries - outcome.skipped_queries for outcome in outcomes)
    sent -= sum(int(outcome.observed.get("refused") or 0) for outcome in outcomes)
    job = {"attack": attack.name} | threat.model_dump(include={"norm", "epsilon", "targeted"})
    points = [(outcome.image, *point) for outcome in outcomes for point in outcome.curve]
    return Result(
        table=typed(pd.DataFrame([job | outcome.row() for outcome in outcomes])),
        examples=np.stack([outcome.example for outcome in outcomes]),
        curves=pd.DataFrame(points, columns=["image", "query", "distance"]),
        check_passes=models.target.passes + models.white_box_passes - sent,
        settings=resolved,
        random_target=models.target.random,
        model_seconds=models.model_seconds,
        correct=np.array([outcome.correct for outcome in outcomes]),
    )


def as_array(values: Any) -> Array:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def _images(values: Any, name: str) -> Array:
    images = as_array(values)
    if images.ndim != 4 or not images.size or (images.shape[1] > 4 and images.shape[3] in (1, 3)):
        raise QuerybenchError(f"{name} must have shape N x C x H x W, not {images.shape}")
    check_range(images)
    return as_pixels(images.astype(np.float32, copy=False))


def _surrogates(attack: Attack, target: Network, given: Any) -> list[Network]:
    if not attack.gradients:
        return []
    surrogates = list(given) if isinstance(given, list | tuple) else [given]
    if attack.gradients == "target":
        surrogates = [target]
    elif given is None or not surrogates:
        if not attack.needs_surrogate:
            return []
        raise QuerybenchError(f"{attack.name!r} needs a surrogate")
    if any(isinstance(each, Service) for each in surrogates):
        raise QuerybenchError(f"{attack.name!r} needs gradients, and a service gives none")
    return surrogates


def _defences(given: list[Any]) -> list[Defence]:
    for odd in (each for each in given if not (isinstance(each, str | dict) or callable(each))):
        raise QuerybenchError(
            f"a defence is a name, a dict of its keys, or a function, not {odd!r}"
        )
    with at("defence"):
        return [each if callable(each) else _configured(each) for each in given]


def _configured(keys: str | dict[str, Any]) -> Defence:
    if isinstance(keys, str):
        keys = pick(built_in_config()["defences"], "defence", keys)
    with readable_errors():
        entry = schema.Defence.model_validate(keys)
    if entry.train or not all(isinstance(path, str) for path in entry.checkpoint or ()):
        raise QuerybenchError("from Python, comdefend needs `checkpoint`, with its files")
    own = entry.model_dump(include=set(DefenceKeys.model_fields))
    name, weights = str(entry.kind or entry.module), [*map(str, entry.checkpoint or ())]
    return load_defences(DefenceSpec(name=name, weights=weights, **own))[0]


def _device_for(target: Network, images: Any) -> torch.device:
    """A module can be moved; a function is given images where the caller keeps them."""
    if not isinstance(target, torch.nn.Module):
        return images.device if isinstance(images, torch.Tensor) else torch.device("cpu")
    return next((p.device for p in target.parameters() if p.is_cuda), default_device())


def _starts_among(images: Array, labels: Array, aims: Array, indices: Array) -> list[Array | None]:
    """For each image, the given image of its target class that has the lowest index."""
    first = {int(labels[i]): images[i] for i in np.argsort(-indices)}
    return [first.get(int(aim)) for aim in aims]
