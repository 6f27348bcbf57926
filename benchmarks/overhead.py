"""Each attack's rate, as a share of the best bare rate of the models that it calls."""

import itertools
import statistics
import time
from collections.abc import Iterator

import numpy as np

from querybench.attacks.registry import built_in
from querybench.authoring import Attack
from querybench.backends.devices import default_device, empty
from querybench.backends.workload import Workload
from querybench.core.images import Array
from querybench.core.regions import SPARSE
from querybench.core.task import Case, Setup
from querybench.engine.batched import Batched
from querybench.engine.models import Models, open_models
from querybench.engine.run import attack_images
from querybench.engine.target import Known
from subjects import UNTRAINED_SHRINK, Subjects, parser

# These cannot take a few whole steps within the usual budget.
STACKED = (
    "cgba",
    "hopskipjump",
    "lhs_ba",
    "prgf",
    "rgf",
    "nes",
    "spsa",
    "sign_opt",
    "prior_opt",
    "geoda",
)


def bare_rate(model: Batched, images: Array, detail: object) -> float:
    """Full batches, back to back, on the backend and at the size that a long job uses."""
    batch = empty((model.batch_size, *images.shape[1:]), model.device)
    batch[:] = images[np.arange(len(batch)) % len(images)]
    owners, start = [(detail, len(batch))], time.perf_counter()
    passes, pending = len(batch), model.submit(batch, owners)
    while time.perf_counter() - start < 0.15:
        earlier, pending = pending, model.submit(batch, owners)
        passes += len(earlier())
    pending()
    return passes / (time.perf_counter() - start)


def share(attack: Attack, setup: Setup, models: Models, cases: list[Case], seconds: float) -> float:
    """Images are supplied for `seconds`, and the last ones then end in part-empty batches."""
    used: list[Batched] = [models.target, *[models.surrogate(None)] * bool(attack.gradients)]
    before, start = [model.passes for model in used], time.perf_counter()

    def supply() -> Iterator[Case]:
        for case in itertools.cycle(cases):
            if time.perf_counter() - start > seconds:
                return
            yield case

    for _ in attack_images(attack, {}, setup, models, supply()):
        pass
    elapsed = time.perf_counter() - start
    passes = [model.passes - earlier for model, earlier in zip(used, before, strict=True)]
    weights = np.eye(1, models.target.classes)[0]
    rates = [bare_rate(model, models.probe, weights) for model in used]
    return float(np.divide(passes, rates).sum()) / elapsed


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--attacks", nargs="+", default=list(built_in()))
    options.add_argument("--budget", type=int, default=100)
    options.add_argument(
        "--stack-budget", type=int, default=150, help="for attacks with many probes"
    )
    options.add_argument("--seconds", type=float, default=2.0)
    options.add_argument("--first-norm", action="store_true", help="l2 alone, where there is one")
    options.add_argument("--repeats", type=int, default=3)
    arguments = options.parse_args()
    subjects = Subjects(arguments.configfile)
    target, images, labels = subjects.chosen(arguments, arguments.target, 64)
    surrogate = subjects.chosen(arguments, arguments.surrogate, 64)[0]
    cases = [Case(n, images[n], int(labels[n])) for n in range(len(images))]
    workload = Workload(default_device(), timed=True, images=1000, budget=10_000)
    with open_models(target, [surrogate], Known(images[:8], 0), workload) as models:
        for name, model in (("target", models.target), ("gradient", models.surrogate(None))):
            print(f"{name}: {model.rate:,.0f} a second, {model.backend}, batch {model.batch_size}")
        for attack in map(built_in().__getitem__, arguments.attacks):
            shares = {}
            for norm in attack.norms[: 1 if arguments.first_norm else None]:
                epsilon = 8 / 255 if norm == "linf" else (images[0].size / 3072) ** 0.5
                epsilon = {"l0": 4, "patch": 2}.get(norm, epsilon)
                epsilon /= UNTRAINED_SHRINK if arguments.untrained and norm not in SPARSE else 1
                budget = max(arguments.budget, arguments.stack_budget * (attack.name in STACKED))
                setup = Setup(norm, epsilon, False, budget, images.shape[1:])
                runs = [
                    share(attack, setup, models, cases, arguments.seconds)
                    for _ in range(arguments.repeats)
                ]
                shares[norm] = statistics.median(runs)
            print(f"{attack.name:14}", *(f"{n} {s:.0%}" for n, s in shares.items()), flush=True)


if __name__ == "__main__":
    main()
