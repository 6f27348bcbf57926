"""Small models whose answers are known, and ways to run attacks on them."""

import numpy as np
import torch
from torch import nn

import querybench
from querybench.attacks.registry import built_in, find_attack
from querybench.core.noise import Noise
from querybench.core.requests import Gradient, Probes, Query
from querybench.core.task import Case, Setup, Task
from querybench.engine.probes import ask_probes

SHAPE = (3, 6, 6)
EVERY_FORM = [(name, norm) for name, attack in built_in().items() for norm in attack.norms]
# The two cascades share the code of these.
EVERY_FORM = [each for each in EVERY_FORM if each not in (("auto", "l0"), ("safety_net", "patch"))]
# For the toy images: a radius that some attacks fail at, and one that is ample.
USUAL = {"l2": 0.5, "linf": 0.06, "l0": 2, "patch": 2}
AMPLE = {"l2": 1.5, "linf": 48 / 255, "l0": 6, "patch": 3}
# Defaults that are meant for thousands of queries, or that take long for each, are cut down.
LIGHT = {
    "pbo": {"starts": 2, "steps": 2, "iterations": 12},
    "spsa": {"pairs": 8},
    "apgd": {"steps": 20},
    "bases": {"steps": 2},
    "opt": {"draws": 3, "samples": 4, "beta": 0.05},
    "sign_opt": {"draws": 3, "samples": 40, "beta": 0.05},
    "prior_opt": {"draws": 3, "samples": 20, "beta": 0.05},
    "transfer": {"steps": 10, "kernel": 1, "padding": 0},
    "transfer_square": {"steps": 10},
}
LABEL_ONLY = [name for name, attack in built_in().items() if attack.label_only]


class Linear(nn.Module):
    """Computes each row alone, in float64, so that no batch changes its rounding."""

    def __init__(self, shape=SHAPE, classes=4, seed=0, blur=0.0):
        super().__init__()
        weight = np.random.default_rng(seed).normal(size=(classes, *shape))
        weight += blur * np.random.default_rng(seed + 1).normal(size=weight.shape)
        self.register_buffer("weight", torch.from_numpy(weight))

    def forward(self, images):
        rows = [((image.double() - 0.5) * self.weight).flatten(1).sum(dim=1) for image in images]
        return torch.stack(rows).float()

    def nearest(self, image, label, norm="l2", aim=None):
        """The least distance to another class, were pixels unbounded."""
        weight = self.weight.numpy().reshape(len(self.weight), -1)
        scores = weight @ (image.ravel() - 0.5)
        return min(
            (scores[label] - scores[other])
            / np.linalg.norm(weight[label] - weight[other], 2 if norm == "l2" else 1)
            for other in (range(len(weight)) if aim is None else [aim])
            if other != label
        )


class Watched(nn.Module):
    """Keeps every image that it is shown."""

    def __init__(self, model):
        super().__init__()
        self.model, self.seen = model, []

    def forward(self, images):
        self.seen += list(images.detach().cpu().numpy().copy())
        return self.model(images)


def constant(images):
    """Cannot be fooled, and gives no hint."""
    return torch.tensor([1.0, 0, 0, 0]) + 0 * images.flatten(1)[:, :1]


def convolutional(seed=0, classes=4):
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU(),
        nn.Flatten(), nn.Linear(32, classes),
    )  # fmt: skip
    model(torch.rand(64, *SHAPE))
    return model.eval()


def data(model, count=6, shape=SHAPE, seed=0, spread=0.5):
    """8-bit images, labelled as the model sees them."""
    images = 0.5 + spread * np.random.default_rng(seed).uniform(-1, 1, (count, *shape))
    images = (np.rint(images.clip(0, 1) * 255) / 255).astype(np.float32)
    with torch.no_grad():
        return images, model(torch.from_numpy(images)).argmax(dim=1).numpy()


def modes(name):
    """Untargeted, and targeted if it can be."""
    return (False, True)[: 1 + built_in()[name].targeted]


def run(name, target, images, labels, norm="l2", **options):
    shape, classes = images.shape[1:], options.pop("classes", 4)
    defaults = {
        "surrogate": Linear(shape, classes, blur=1.0),
        "epsilon": USUAL.get(norm),
        "settings": LIGHT.get(name),
        "budget": 150,
        "batch_size": 8,
        "device": "cpu",
    }
    return querybench.run_attack(name, target, images, labels, norm=norm, **defaults | options)


def distances(first, second, norm):
    if norm in ("l0", "patch"):
        places = [np.argwhere(each.any(axis=0)) for each in first != second]
        spans = (len(p) if norm == "l0" or not len(p) else 1 + np.ptp(p, 0).max() for p in places)
        return np.array([*spans])
    offsets = (np.asarray(first, np.float64) - second).reshape(len(first), -1)
    return np.linalg.norm(offsets, 2 if norm == "l2" else np.inf, axis=1)


def by_hand(name, image, norm="l2", epsilon=1.0, scores=(0.0, -5.0), start=None, **settings):
    """An attack's generator and task, for a test that plays the engine. The true class is 0."""
    setup = Setup(norm, epsilon, False, 10_000, image.shape)
    task = Task(Case(0, image, 0, None, start), setup, len(scores), 1, np.array(scores))
    attack = find_attack(name)
    return attack.search(task, **attack.resolve(settings, setup)), task


def play(search, target, steps, gradient=None):
    """Answer `steps` queries with `target`, a function of one image, and return what was sent."""
    sent, answer, noise = [], None, Noise(0)

    def ask(images):
        sent.append(images.copy())
        yield from ()
        return np.array([*map(target, images)]) if images.ndim == 4 else target(images)

    while len(sent) < steps:
        request, answer = search.send(answer), None
        if isinstance(request, Query):
            answer = returned(ask(request.images))
        elif isinstance(request, Probes):
            answer = returned(ask_probes(request, noise, ask))
        elif isinstance(request, Gradient):
            answer = gradient(request)
    return sent


def returned(generator):
    try:
        next(generator)
    except StopIteration as end:
        return end.value


def as_scores(loss):
    """Two logits whose margin is `loss` of the image, less 5."""
    return lambda image: np.array([0.0, loss(image.astype(np.float64)) - 5.0])
