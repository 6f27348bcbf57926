"""The baselines that other libraries have too: their results and their speed, beside ours."""

import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

import querybench
from faithfulness import show
from peers import Enough
from querybench.core.images import Array
from subjects import Subjects, parser, seed_everything

EPSILON, SPSA_STEPS = 8 / 255, 4


class Counting(nn.Module):
    """Keeps each query's l2 distance from one image; infinite if it was not adversarial."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.total = model, 0
        self.watch(None, 0, np.inf)

    def watch(self, image: Array | None, label: int, budget: float, to_first: bool = False) -> None:
        self.image, self.label, self.budget, self.to_first = image, label, budget, to_first
        self.distances: list[float] = []

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        scores, self.total = self.model(images.float()), self.total + len(images)
        if self.image is not None:
            far = (images - torch.from_numpy(self.image)).flatten(1).norm(dim=1)
            fooled = scores.argmax(dim=1) != self.label
            self.distances += far.where(fooled, torch.inf)[far > 0].tolist()
            if len(self.distances) >= self.budget or (self.to_first and fooled.any()):
                raise Enough
        return scores


def timed[T](work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def ours(
    name: str, model: nn.Module, images: Array, labels: Array, **keys: Any
) -> tuple[pd.DataFrame, float]:
    keys = dict[str, Any](norm="linf", epsilon=EPSILON) | keys
    return timed(lambda: querybench.run_attack(name, model, images, labels, **keys).table)


def by_torchattacks(
    attack: Any, model: nn.Module, images: Array, labels: Array
) -> tuple[Array, float]:
    """Which images its examples break, in batches of 128."""
    batches = zip(*(torch.from_numpy(each).split(128) for each in (images, labels)), strict=True)
    examples, seconds = timed(lambda: torch.cat([attack(*batch) for batch in batches]))
    with torch.no_grad():
        return model(examples).argmax(dim=1).numpy() != labels, seconds


def by_art(
    kind: str, model: nn.Module, images: Array, labels: Array, budget: int, **settings: Any
) -> tuple[list[Array], float]:
    """Each image's distances, and the queries a second."""
    from art.attacks import evasion
    from art.estimators.classification import PyTorchClassifier

    # ART's GeoDA uses a name that NumPy has dropped, and writes a file where it runs.
    np.mat = np.asmatrix  # type: ignore[attr-defined]
    counting, found = (
        Counting(nn.Sequential(model, nn.Softmax(1)) if kind == "SimBA" else model),
        [],
    )
    wrapped = PyTorchClassifier(
        counting, nn.CrossEntropyLoss(), images.shape[1:], 10, clip_values=(0.0, 1.0)
    )
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        attack, seconds = getattr(evasion, kind)(wrapped, verbose=False, **settings), 0.0
        for number, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
            counting.watch(image, label, budget, to_first=kind == "SimBA")
            start = time.perf_counter()
            with suppress(Enough):
                attack.generate(image[None])
            # The first image would pay for making GeoDA's basis.
            seconds, counting.total = (
                (seconds + time.perf_counter() - start, counting.total) if number else (0.0, 0)
            )
            found.append(np.array(counting.distances[:budget]))
    return found, counting.total / seconds


def successes(title: str, own: Array, theirs: Array, speed: float) -> None:
    only = f"{(own & ~theirs).sum()} only ours, {(theirs & ~own).sum()} only theirs"
    print(
        f"{title}: broke {own.sum()} and {theirs.sum()} of {len(own)} ({only}); speed {speed:.1f}x",
        flush=True,
    )


def spsa(subjects: Subjects, model: nn.Module, images: Array, labels: Array) -> None:
    import torchattacks

    table, seconds = ours("spsa", model, images, labels, budget=257 * SPSA_STEPS)
    attack = torchattacks.SPSA(counting := Counting(model), EPSILON, nb_iter=SPSA_STEPS)
    broken, peer_seconds = by_torchattacks(attack, model, images, labels)
    speed = table["queries"].sum() / seconds / (counting.total / peer_seconds)
    successes(
        f"spsa and torchattacks, {SPSA_STEPS} steps", table["success"].to_numpy(), broken, speed
    )


def transfer(subjects: Subjects, model: nn.Module, *_: Array) -> None:
    import torchattacks

    images, labels = subjects.images("cifar10", "resnet20", 256)
    surrogate, radius = subjects.model("resnet56"), EPSILON / 2
    table, seconds = ours("transfer", model, images, labels, surrogate=surrogate, epsilon=radius)
    attack = torchattacks.TIFGSM(
        surrogate, radius, radius / 10, decay=1, len_kernel=3, resize_rate=0.8
    )
    broken, peer_seconds = by_torchattacks(attack, model, images, labels)
    successes(
        "transfer and TIFGSM, 4/255", table["success"].to_numpy(), broken, peer_seconds / seconds
    )


def apgd(subjects: Subjects, *_: Any) -> None:
    import torchattacks

    for name in ("resnet3b2_robust", "cnn_a_robust"):
        model, (images, labels) = subjects.model(name), subjects.images("cifar10", name, 300)
        table, seconds = ours("apgd", model, images, labels)
        both = [
            kind(model, eps=EPSILON, steps=100) for kind in (torchattacks.APGD, torchattacks.APGDT)
        ]
        broken, peer_seconds = by_torchattacks(
            torchattacks.MultiAttack(both), model, images, labels
        )
        successes(
            f"apgd and APGD + APGDT, {name}",
            table["success"].to_numpy(),
            broken,
            peer_seconds / seconds,
        )


def simba(subjects: Subjects, model: nn.Module, images: Array, labels: Array) -> None:
    table, seconds = ours("simba", model, images, labels, norm="l2", epsilon=100, budget=3000)
    curves, rate = by_art("SimBA", model, images, labels, 3000, attack="px", epsilon=0.2)
    found = {
        "querybench": table["queries"].to_numpy(float),
        "ART": np.array([*map(len, curves)], float),
    }
    speed = table["queries"].sum() / seconds / rate
    show(f"simba with no ball, {speed:.1f} times as fast: median queries", found, by_median=True)


def labels_only(name: str, _: Subjects, model: nn.Module, images: Array, labels: Array) -> None:
    budget = 2000
    peers: dict[str, tuple[str, dict[str, Any]]] = {
        "sign_opt": ("SignOPTAttack", {"targeted": False, "query_limit": budget}),
        "geoda": ("GeoDA", {"max_iter": budget, "bin_search_tol": 1e-4}),
    }
    kind, settings = peers[name]
    table, seconds = ours(name, model, images, labels, norm="l2", epsilon=1, budget=budget)
    curves, rate = by_art(kind, model, images, labels, budget, **settings)
    found = {"querybench": table["distance"].fillna(np.inf).to_numpy()}
    found["ART"] = np.array([curve.min(initial=np.inf) for curve in curves])
    speed = table["queries"].sum() / seconds / rate
    show(
        f"{name}, {speed:.1f} times as fast: median l2 at {budget:,} queries", found, by_median=True
    )


def adapter(subjects: Subjects, model: nn.Module, images: Array, labels: Array) -> None:
    import foolbox
    import torchattacks

    def square(model: nn.Module, image: Any, label: Any, threat: Any) -> None:
        torchattacks.Square(model, eps=threat.epsilon, p_init=0.05)(image, label)

    def hopskipjump(model: nn.Module, image: Any, label: Any, threat: Any) -> None:
        wrapped = foolbox.PyTorchModel(model, (0, 1), device="cpu")
        foolbox.attacks.HopSkipJumpAttack()(wrapped, image, label, epsilons=None)

    for function, norm, epsilon in ((square, "linf", EPSILON), (hopskipjump, "l2", 1.0)):
        attack, counting = querybench.external(function, label_only=norm == "l2"), Counting(model)
        run = partial(querybench.run_attack, norm=norm, epsilon=epsilon, budget=500)
        found, seconds = timed(partial(run, attack, counting, images, labels))
        queries, own = found.table["queries"].sum(), run(function.__name__, model, images, labels)
        print(
            f"{function.__name__} through the adapter: {queries:,} queries and "
            f"{found.check_passes} checks; the model saw {counting.total:,}; "
            f"{queries / seconds:,.0f} a second. Broke {found.table['success'].sum()} of "
            f"{len(images)}, and ours {own.table['success'].sum()}"
        )


CHECKS: dict[str, Callable[..., None]] = {
    each.__name__: each for each in (spsa, transfer, apgd, simba, adapter)
}
CHECKS |= {name: partial(labels_only, name) for name in ("sign_opt", "geoda")}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--images", type=int, default=24)
    options.add_argument("--checks", nargs="+", default=[*CHECKS], choices=[*CHECKS])
    arguments = options.parse_args()
    subjects = Subjects(arguments.configfile)
    images, labels = subjects.images("cifar10", "resnet20", arguments.images)
    for name in arguments.checks:
        seed_everything(0)
        CHECKS[name](subjects, subjects.model("resnet20"), images, labels)


if __name__ == "__main__":
    main()
