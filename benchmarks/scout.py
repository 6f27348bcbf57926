"""Scout beside the other attacks, with 1,000 queries. Its defaults were tuned on other images."""

import itertools
import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import querybench
from querybench.attacks.registry import find_attack
from querybench.core.images import Array
from querybench.steps.allocation import usable_cpus
from subjects import Subjects, parser

BUDGET = 1000
RADII = {
    "cifar10": {"l2": 1.0, "linf": 8 / 255},
    "cifar100": {"l2": 1.0, "linf": 8 / 255},
    "digits": {"l2": 2.0, "linf": 0.15},
    "imagenet": {"l2": 5.0, "linf": 8 / 255},
}
ROBUST = ("resnet3b2_robust", "resnet4b_robust", "cnn_a_robust")
# What scout.yaml adds to the built-in models.
MODELS = Path(__file__).with_suffix(".yaml")


class Setting(NamedTuple):
    """Each of `attacks` that ends in `+` gets the surrogate."""

    dataset: str
    target: str
    surrogate: str | None
    attacks: str
    images: int
    scale: float = 1.0
    targeted: bool = False
    budget: int = BUDGET


ALONE, GUIDED = "scout square signhunter", "scout+ transfer_square+ gfcs+"
LABELS = "scout_label scout_label+ rays adba cgba geoda"
DIGITS = "digits", "digits_target", "digits_surrogate"
PARTS = {
    "robust": [
        Setting("cifar10", target, surrogate, "scout+ scout transfer_square+", 200, 0.5)
        for target, surrogate in itertools.pairwise([*ROBUST, ROBUST[0]])
    ],
    "alone": [
        Setting("cifar10", "resnet20", None, ALONE, 200),
        Setting("cifar10", "convnet4", None, ALONE, 200),
        Setting("digits", "digits_target", None, f"{ALONE} bandits parsimonious simba nes", 200),
        Setting("imagenet", "resnet18_imagenet", None, "scout square", 12),
    ],
    "guided": [
        Setting("cifar10", "resnet20", "resnet56", f"{GUIDED} bases+", 100),
        Setting("cifar10", "densenet_bc100", "resnet20", GUIDED, 100),
        Setting("cifar100", "densenet_bc100_cifar100", "resnet20_cifar100", GUIDED, 100),
        Setting("cifar10", "convnet4", "resnet20", GUIDED, 200),
        Setting("cifar10", "resnet4b_robust", "resnet20", "scout+ scout transfer_square+", 100),
        Setting(*DIGITS, f"{GUIDED} bases+", 200),
        Setting("cifar10", "resnet20", "untrained", "scout+", 200),
        Setting("imagenet", "resnet50_imagenet", "resnet18_imagenet", "scout+", 12),
    ],
    "targeted": [
        Setting(*DIGITS, f"{GUIDED} scout square", 100, targeted=True),
        Setting(
            "cifar10", "convnet4", "resnet20", "scout+ transfer_square+ scout square", 40, 1, True
        ),
    ],
    "labels": [
        Setting(*DIGITS, f"{LABELS} prior_opt+", 50),
        Setting("cifar10", "resnet3b2_robust", "resnet4b_robust", f"{LABELS} prior_opt+", 50),
        Setting("cifar10", "convnet4", "resnet20", f"{LABELS} prior_opt+", 50),
    ],
    "pbo": [Setting(*DIGITS, "scout+ pbo+", 20, budget=100)],
}


@cache
def subjects(configfile: Path | None) -> Subjects:
    torch.set_num_threads(1)
    return Subjects(MODELS, configfile)


def least_distances(attack: Any, images: Array, labels: Array, reach: float) -> Array:
    """The white-box minimum, to within 6%: the radius shrinks until each image holds."""
    least, left, radius = np.full(len(images), np.inf), np.arange(len(images)), 4 * reach
    # Only the median is wanted.
    while len(left) > len(images) / 4:
        settings = {"steps": 20, "rivals": 3}
        table = attack("apgd", images[left], labels[left], epsilon=radius, settings=settings)
        left = left[table["success"].to_numpy()]
        least[left], radius = radius, radius / 1.06
    return least


def measure(given: Namespace, part: str, setting: Setting, norm: str) -> str:
    known, start = subjects(given.configfile), time.perf_counter()
    count = min(setting.images, given.images or setting.images)
    target, (images, labels) = known.model(setting.target), known.images(*setting[:2], count)
    surrogate = known.model(setting.surrogate) if setting.surrogate else None
    keys: dict[str, Any] = {
        "norm": norm,
        "epsilon": RADII[setting.dataset][norm] * setting.scale,
        "batch_size": 32,
    }

    def attack(name: str, images: Array, labels: Array, **more: Any) -> pd.DataFrame:
        guide = surrogate if name.endswith("+") else None
        own: dict[str, Any] = (
            keys
            | {"budget": setting.budget, "targeted": setting.targeted, "surrogate": guide}
            | more
        )
        return querybench.run_attack(name.rstrip("+"), target, images, labels, **own).table

    found = [f"{count} images"]
    if part == "robust":
        # What the white box leaves is not attacked, which can only understate the others.
        broken = attack("apgd", images, labels, budget=1010)["success"].to_numpy()
        images, labels = images[broken], labels[broken]
        found.append(f"apgd {broken.sum()}")
    if part == "labels":
        least = least_distances(attack, images, labels, RADII[setting.dataset][norm])
        found.append(f"white box {np.median(least):.3g}")
    for name in setting.attacks.split():
        if find_attack(name.rstrip("+")).lacks(norm, setting.targeted):
            continue
        if given.attacks and name.rstrip("+") not in given.attacks:
            continue
        table = attack(name, images, labels)
        error = np.std(table["queries"], ddof=1) / len(table) ** 0.5
        figures = f"{table['queries'].mean():.3g} +- {error:.2g}, {table['success'].sum()} broken"
        if part == "labels":
            figures = f"{np.median(table['distance'].fillna(np.inf)):.3g}"
        found.append(f"{name} {figures}")
    seconds = time.perf_counter() - start
    return f"{setting.target}, {setting.surrogate}, {norm} ({seconds:.0f} s): {'; '.join(found)}"


def own_cost(side: int, classes: int, budget: int) -> str:
    """On one thread, with a model that is nearly free and cannot be fooled."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    weights, lead = torch.randn(3 * 16 * 16, classes), 1e3 * torch.eye(1, classes)

    def model(images: torch.Tensor) -> torch.Tensor:
        return images[..., :: side // 16, :: side // 16].flatten(1) @ weights + lead

    image, attack = torch.rand(1, 3, side, side), querybench.run_attack
    attack("scout", model, image, [0], norm="linf", epsilon=8 / 255, budget=2)
    before, start = getrusage(RUSAGE_SELF).ru_maxrss, time.perf_counter()
    attack("scout", model, image, [0], norm="linf", epsilon=8 / 255, budget=budget)
    each, grown = (time.perf_counter() - start) / budget, getrusage(RUSAGE_SELF).ru_maxrss - before
    return (
        f"{side} pixels, {budget:,} queries: {1e3 * each:.2f} ms a query, {grown // 1024} MB more"
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", default=[*PARTS], choices=[*PARTS])
    options.add_argument("--images", type=int, help="at most so many")
    options.add_argument("--targets", nargs="+", help="only these")
    options.add_argument("--attacks", nargs="+", help="only these")
    options.add_argument("--cost", action="store_true", help="time its own work, and no more")
    given = options.parse_args()
    if given.cost:
        for sizes in ((32, 10, BUDGET), (224, 1000, 10_000)):
            print(own_cost(*sizes), flush=True)
        return
    cases = [
        (part, setting, norm)
        for part in given.parts
        for setting, norm in itertools.product(PARTS[part], ("l2", "linf"))
        if setting.target in (given.targets or [setting.target])
    ]
    with ProcessPoolExecutor(usable_cpus(), get_context("spawn")) as pool:
        parts = {pool.submit(measure, given, *case): case[0] for case in cases}
        for done in as_completed(parts):
            print(f"{parts[done]}:", done.result(), flush=True)


if __name__ == "__main__":
    main()
