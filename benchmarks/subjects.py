"""The models and images that benchmarks run on, named in a config as for the workflow."""

import argparse
import gc
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from torch.optim.swa_utils import update_bn

from querybench.backends.devices import default_device
from querybench.config.load import load_config
from querybench.core.images import Array
from querybench.datasets.splits import open_split
from querybench.models.classifier import Classifier
from querybench.models.loading import build_model, load_model
from querybench.planning.catalogue import Catalogue
from querybench.planning.steps import Dependency, StepIndex
from querybench.steps.fetching import fetch_now
from querybench.steps.predictions import first_correct, predicting

# Nobody's imports are timed.
LIBRARIES = ["querybench.api.attacks", "torch.onnx", "torch._dynamo", "onnxscript", "onnxruntime"]
LIBRARIES += ["torchattacks", "foolbox", "art.attacks.evasion"]
# An untrained model is so easily fooled that no attack would get going in the usual ball.
UNTRAINED_SHRINK = 10


def parser(description: str | None) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description)
    found.add_argument("--configfile", type=Path, help="own paths for data sets and checkpoints")
    found.add_argument("--dataset", default="cifar10")
    found.add_argument("--target", default="resnet20")
    found.add_argument("--surrogate", default="resnet56")
    found.add_argument(
        "--untrained", action="store_true", help="random weights and made-up images; no download"
    )
    return found


class Subjects:
    """Downloads what the config does not give a path for."""

    def __init__(self, *configfiles: Path | None) -> None:
        self.config: dict[str, Any] = {}
        for path in filter(None, configfiles):
            self.config |= yaml.safe_load(path.read_bytes())
        self.catalogue = Catalogue(load_config(self.config), StepIndex())

    def _fetched[S](self, needs: Dependency[S]) -> S:
        fetch_now(self.catalogue.steps, needs.inputs)
        return needs.spec

    def _built(self, name: str) -> Classifier:
        return build_model(self.catalogue.model(name).spec, {})

    def model(self, name: str) -> Classifier:
        return load_model(self._fetched(self.catalogue.model(name))).eval().requires_grad_(False)

    def untrained(self, name: str, count: int) -> tuple[Classifier, Array, Array]:
        """Made-up images, a model whose batch norms are set on them, and its labels for them."""
        model = self._built(name).to(device := default_device())
        blots = torch.rand(count, 3, 8, 8, generator=torch.Generator().manual_seed(0))
        images = torch.nn.functional.interpolate(blots, model.geometry.size or 32, mode="bilinear")
        with torch.no_grad():
            update_bn([images[:64]], model, device)
            scores = torch.cat([model.eval()(some.to(device)) for some in images.split(64)])
            # Without this, one class would take every image.
            [*model.parameters()][-1].sub_(mean := scores.mean(dim=0))
        labels = (scores - mean).argmax(dim=1).cpu().numpy()
        return model.requires_grad_(False).cpu(), images.numpy(), labels

    def chosen(
        self, arguments: argparse.Namespace, name: str, count: int
    ) -> tuple[Classifier, Array, Array]:
        """A model, and images that it gets right with their labels."""
        if arguments.untrained:
            return self.untrained(name, count)
        return self.model(name), *self.images(arguments.dataset, name, count)

    def images(self, dataset: str, target: str, count: int) -> tuple[Array, Array]:
        """The images that the workflow would attack, and their labels."""
        model = self.model(target)
        split = open_split(self._fetched(self.catalogue.dataset(dataset)), "test", model.classes)
        with predicting(model, None, split) as predictor:
            chosen = first_correct([predictor], split.order.tolist(), count)
        return split.images(chosen, predictor.geometry), split.dataset.labels[chosen]


def in_a_new_process[T](function: Callable[..., T], *arguments: Any) -> T:
    """The engine tunes the memory allocator, which would also speed up whatever ran after it."""
    # A library that asks for CUDA as it is imported must not start it before the fork.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    context = get_context("forkserver")
    context.set_forkserver_preload(LIBRARIES)
    with ProcessPoolExecutor(1, context, _settle) as pool:
        return pool.submit(function, *arguments).result()


def _settle() -> None:
    """Nor is CUDA's start timed, or collecting the garbage of other libraries."""
    gc.freeze()
    torch.zeros(1, device=default_device())


def seed_everything(seed: int) -> None:
    """Peers draw from the global generators."""
    np.random.seed(seed)
    torch.manual_seed(seed)
