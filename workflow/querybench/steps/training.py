"""Trains a classifier or ComDefend, and goes on from the last whole epoch after a kill."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler, MultiStepLR
from torchvision.transforms import v2

from querybench.backends.devices import default_device
from querybench.backends.inspection import Inspection
from querybench.config.schema import Recipe
from querybench.core.defence import Client
from querybench.core.images import Geometry
from querybench.datasets.splits import Split, open_split
from querybench.defences.comdefend import ComDefend
from querybench.models.loading import build_model
from querybench.models.spec import GENERIC, ModelSpec
from querybench.planning.specs import TrainSpec
from querybench.support.errors import QuerybenchError
from querybench.support.files import replacing
from querybench.support.weights import read_weights, renamed, save_weights

AUXILIARY_WEIGHT = 0.4
KEPT_BYTES = 2**31
QUIET_SECONDS = 15
# So many shuffled images share one draw of the augmentations, whose cost is for each call.
GROUP = 8
# Multiply-adds in all forward passes, up to which one thread takes about a minute.
SHORT_TRAINING = 5e11
type Trained = tuple[nn.Module, dict[str, Any]]
type Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class _Batches:
    """The training images, shuffled and augmented. They are decoded once if they fit in memory."""

    def __init__(self, split: Split, indices: Any, geometry: Geometry, recipe: Recipe) -> None:
        self.split, self.indices, self.geometry, self.recipe = split, indices, geometry, recipe
        self.labels = torch.from_numpy(split.dataset.labels[indices])
        self.count = math.ceil(len(indices) / recipe.batch_size)
        self.example = torch.from_numpy(split.images(indices[:1], geometry))
        self.augment = _augmentations(recipe.augment, self.example.shape[2:])
        fits = self.example.nbytes * len(indices) <= KEPT_BYTES
        self.kept = split.images(indices, geometry) if fits else None

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        # Even parts, as batch norm cannot train on a last batch of one image.
        for rows in torch.randperm(len(self.indices)).tensor_split(self.count):
            if self.kept is None:
                images = self.split.images(self.indices[rows.numpy()], self.geometry)
            else:
                images = self.kept[rows.numpy()]
            augmented = torch.cat([*map(self.augment, torch.from_numpy(images).split(GROUP))])
            yield augmented.to(default_device()), self.labels[rows].to(default_device())


def _augmentations(kinds: Sequence[str], size: Sequence[int]) -> v2.Compose:
    steps: dict[str, Callable[..., Any]] = {
        "autoaugment": v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10),
        "crop": v2.RandomCrop(size, padding=4),
        "shift": v2.RandomCrop(size, padding=2),
        "flip": v2.RandomHorizontalFlip(),
        "cutout": _cutout,
    }
    return v2.Compose([v2.Identity(), *(step for kind, step in steps.items() if kind in kinds)])


def _cutout(images: torch.Tensor) -> torch.Tensor:
    """Unlike torchvision's erasing, the square of 16 pixels may overlap the edge."""
    top, left = (int(torch.randint(side, ())) for side in images.shape[2:])
    images, mean = images.clone(), images.mean(dim=(0, 2, 3), keepdim=True)
    images[..., max(top - 8, 0) : top + 8, max(left - 8, 0) : left + 8] = mean
    return images


def train(spec: TrainSpec, output: Path) -> None:
    """Train `spec.model`, or ComDefend if that is None."""
    split, recipe = open_split(spec.dataset, "train"), spec.recipe
    halves = dict(zip(("first", "second"), np.array_split(split.order, 2), strict=True))
    indices = halves.get(recipe.half or "", split.order)
    if len(indices) < 2:
        raise QuerybenchError(f"data set {split.name!r} has too few images to train on")
    trainer = partial(_train_classifier, spec.model) if spec.model else _train_comdefend
    network, args = trainer(spec, split, indices, output.with_name("epoch.pt"))
    save_weights(network, output, args, split.dataset.classes if spec.model else None)


def _train_classifier(
    config: ModelSpec, spec: TrainSpec, split: Split, indices: Any, state: Path
) -> Trained:
    recipe = spec.recipe
    args: dict[str, Any] = {} if config.module else {"num_classes": split.class_count}
    if config.module == GENERIC:
        grey = config.channels == "grey" or split.dataset.read(indices[0]).shape[2] == 1
        args = {"channels": 1 if grey else 3, "classes": split.class_count}
    model = build_model(config, args, recipe.seed)
    network = model.network
    if not isinstance(network, nn.Module):
        raise QuerybenchError(f"to be trained, {config.module} must return an nn.Module")
    if spec.start:
        own = network.state_dict()
        start = renamed(read_weights(Path(spec.start)), own)
        # The last layer has another shape, and stays new.
        fitting = [key for key in own if key in start and start[key].shape == own[key].shape]
        network.load_state_dict(own | {key: start[key] for key in fitting})

    def loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        output = model(images)
        logits, *auxiliary = output if isinstance(output, tuple) else (output,)
        if logits.shape[1] < split.class_count:
            raise QuerybenchError(
                f"model {config.name!r} has {logits.shape[1]} outputs, "
                f"but data set {split.name!r} has {split.class_count} classes"
            )
        extra = sum(nn.functional.cross_entropy(each, labels) for each in auxiliary)
        return nn.functional.cross_entropy(logits, labels) + AUXILIARY_WEIGHT * extra

    batches = _Batches(split, indices, model.geometry, recipe)
    work = Inspection(model.eval(), batches.example).work
    if work * len(indices) * recipe.epochs < SHORT_TRAINING:
        # Threads would round the sums over a batch differently for each number of them.
        torch.set_num_threads(1)
    for _ in _epochs(model, loss, batches, state):
        pass
    return network, args


def _train_comdefend(spec: TrainSpec, split: Split, indices: Any, state: Path) -> Trained:
    """Keep the epoch that best reconstructs held-out images."""
    held = max(1, min(len(indices) // 10, 256))
    held_out = split.images(indices[:held], Geometry())
    args = {"channels": held_out.shape[1]}
    torch.manual_seed(spec.recipe.seed)
    defence, best = ComDefend(**args), state.with_name("best.pt")
    batches = _Batches(split, indices[held:], Geometry(), spec.recipe)
    for _ in _epochs(defence, lambda images, _: defence.loss(images), batches, state):
        restored = np.concatenate([defence(image[None], [Client(0)]) for image in held_out])
        error = float(np.square(restored - held_out).mean())
        if not best.exists() or error < torch.load(best, weights_only=True)["error"]:
            with replacing(best) as scratch:
                torch.save({"error": error, "model": defence.state_dict()}, scratch)
    defence.load_state_dict(read_weights(best))
    return defence, args


def _epochs(model: nn.Module, loss: Loss, batches: _Batches, state: Path) -> Iterator[None]:
    """Train, yielding at the end of each epoch just before it is saved."""
    recipe = batches.recipe
    model.to(default_device())
    optimizer = _optimizer(model, recipe)
    schedule = schedule_for(optimizer, recipe, batches.count)
    kept: dict[str, Any] = {"model": model, "optimizer": optimizer, "schedule": schedule}
    if state.exists():
        for name, saved in torch.load(state, map_location="cpu", weights_only=True).items():
            kept[name].load_state_dict(saved)
    first, printed = schedule.last_epoch // batches.count, -math.inf
    for epoch in range(first, recipe.epochs):
        torch.manual_seed(recipe.seed * 100_003 + epoch)
        model.train()
        for module in model.modules():
            if hasattr(module, "progress"):
                vars(module)["progress"] = epoch / recipe.epochs
        total = torch.zeros((), device=default_device())
        for images, labels in batches:
            optimizer.zero_grad()
            (value := loss(images, labels)).backward()
            if recipe.clip:
                nn.utils.clip_grad_norm_(model.parameters(), recipe.clip)
            optimizer.step()
            schedule.step()
            total += value.detach()
        if not total.isfinite():
            raise QuerybenchError("training diverged; lower the recipe's `rate`")
        if time.monotonic() - printed > QUIET_SECONDS or epoch + 1 == recipe.epochs:
            place, printed = f"epoch {epoch + 1}/{recipe.epochs}", time.monotonic()
            print(f"{state.parent.name}: {place}, loss {total / batches.count:.4f}", flush=True)
        yield
        with replacing(state) as scratch:
            torch.save({name: each.state_dict() for name, each in kept.items()}, scratch)


def _optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    common: dict[str, Any] = {"lr": recipe.rate, "weight_decay": recipe.decay}
    if recipe.optimizer == "adam":
        betas = (0.5 if isinstance(model, ComDefend) else 0.9, 0.999)
        return torch.optim.Adam(model.parameters(), betas=betas, **common)
    nesterov = recipe.optimizer == "nesterov"
    return torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=nesterov, **common)


def schedule_for(optimizer: torch.optim.Optimizer, recipe: Recipe, steps: int) -> LRScheduler:
    """A cosine, or steps down at the recipe's `drops`. An epoch has so many `steps`."""
    if recipe.drops is None:
        return CosineAnnealingLR(optimizer, recipe.epochs * steps)
    return MultiStepLR(optimizer, [drop * steps for drop in recipe.drops], recipe.drop_factor)
