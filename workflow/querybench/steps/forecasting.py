"""Foretells a job's time from short trials.

A few hard images take most of an attack's time. So many images are tried with a small budget, and
those that outlast it are tried again with one four times as large, and so on.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from querybench.attacks.registry import find_attack
from querybench.engine.confirming import most_looks
from querybench.engine.models import Models
from querybench.engine.run import attack_images, until_trusted
from querybench.steps.attacking import Job
from querybench.store.records import AttackSpec, Sample

GROWTH, FEWEST_QUERIES = 4, 32


@dataclass(frozen=True)
class Forecast:
    """Seconds for the whole job, as expected and if every image took the whole budget.

    `left` is the share of images that did take it.
    """

    seconds: float
    worst: float
    left: float


@dataclass
class Stage:
    """What the `tried` images did between two budgets.

    `work` is their seconds in full batches, which grow with the number of images. `waste` is what
    part-empty batches added, which does not.
    """

    low: int
    high: int
    tried: int = 0
    queries: int = 0
    work: float = 0.0
    waste: float = 0.0
    unfinished: list[int] = field(default_factory=list)

    def attempt(self, job: Job, models: Models, places: Sequence[int]) -> None:
        setup, target = replace(job.setup, budget=self.high), models.target
        start, in_models, passes = time.perf_counter(), models.model_seconds, target.passes
        ended = until_trusted(
            lambda: [*attack_images(job.attack, job.settings, setup, models, job.cases(places))]
        )
        in_models = models.model_seconds - in_models
        outside = time.perf_counter() - start - in_models
        full = (target.passes - passes) / target.rate
        if models.members:
            guide = models.surrogate(None)
            full += (
                sum(found.surrogate_passes for _, (found,) in ended) / guide.members / guide.rate
            )
        sent = {places[n]: found.queries - found.skipped_queries for n, (found,) in ended}
        # An image has to start again, but only its queries past the last stage's are new.
        new = sum(max(0, each - self.low) for each in sent.values())
        share = new / max(1, sum(sent.values())) if self.low else 1
        self.tried, self.queries = self.tried + len(places), self.queries + new
        self.work += share * (outside + min(full, in_models))
        self.waste = max(self.waste, share * (in_models - full))
        self.unfinished += sorted(place for place, each in sent.items() if each == self.high)


def forecast(spec: AttackSpec, images: int, seconds: float) -> Forecast:
    """At least `images` are tried. Stages that would take too long are like the last one tried."""
    clock, job = time.perf_counter(), Job(spec)
    spec = job.spec
    stages = 1 + max(0, int(math.log(spec.budget / FEWEST_QUERIES, GROWTH)))
    budgets = [math.ceil(spec.budget / GROWTH**n) for n in reversed(range(stages))]
    with job.models() as models:
        models.query_seconds(bool(job.attack.gradients))
        start = total = time.perf_counter() - clock
        deadline, left = time.perf_counter() + seconds, float(spec.images)
        stage = Stage(0, 1, unfinished=[*range(spec.images)])
        for number, (low, high) in enumerate(zip([0, *budgets], budgets, strict=False)):
            allowed = (deadline - time.perf_counter()) / (stages - number)
            one = (stage.work + stage.waste) / max(1, stage.queries) * high
            if not low or (stage.high == low and stage.unfinished and one < seconds / 2):
                places, stage = stage.unfinished, Stage(low, high)
                first = max(1, min(images, int(allowed / one))) if low else images
                _fill(stage, job, models, places, first, allowed)
            longer = (high - low) / (stage.high - stage.low)
            total += longer * (stage.work * left / stage.tried + stage.waste * min(1, left))
            left *= len(stage.unfinished) / stage.tried
    each = stage.work / max(1, stage.queries)
    return Forecast(total, max(total, start + each * spec.budget * spec.images), left / spec.images)


def _fill(
    stage: Stage, job: Job, models: Models, places: list[int], size: int, seconds: float
) -> None:
    """Twice as many images each time, while that is likely to end in time."""
    start = time.perf_counter()
    while some := places[stage.tried : stage.tried + size]:
        stage.attempt(job, models, some)
        size *= 2
        if 2 * (time.perf_counter() - start) > seconds:
            return


def most_sent(spec: AttackSpec, shards: int, searches: bool) -> int:
    """The most images that a job can send to a service. In a sweep, only one job `searches`."""
    from querybench.engine.remote import CANARIES, most_checks

    random = Sample.read(spec.sample).random
    label_only = find_attack(spec.attack, spec.external).label_only
    defended = 2 * CANARIES * bool(spec.target.defence)
    each = searches * (1 + spec.budget) + most_looks(spec.budget, random, label_only)
    return spec.images * each + shards * (
        most_checks(math.ceil(spec.images * each / shards), random) + defended
    )
