"""One attack on a stream of images."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from querybench.authoring import OFF_GRID, Attack
from querybench.core.answers import as_kind
from querybench.core.noise import Noise
from querybench.core.task import Case, Setup
from querybench.engine.episode import Episode
from querybench.engine.models import Models
from querybench.engine.observers import OBSERVERS
from querybench.engine.scheduler import LONGEST_AT_RISK, Limits, Scheduler
from querybench.engine.scoring import Outcome
from querybench.engine.target import Redo
from querybench.support.errors import QuerybenchError

MEMORY_BYTES = 2**30


def attack_images(
    attack: Attack,
    settings: Mapping[str, Any],
    setup: Setup,
    models: Models,
    cases: Iterable[Case],
    observe: Sequence[str] = (),
    at_risk: float = math.inf,
    more_radii: Sequence[float] = (),
) -> Iterator[tuple[int, list[Outcome]]]:
    """Yield each case's place and outcomes as it ends. Cases are read only as they are admitted.

    The first outcome is for the setup's radius. An attack for any radius may have `more_radii`.

    `at_risk` limits the seconds of work that unfinished images hold; see `Limits`. After a
    `Redo`, the caller forgets all outcomes and calls this again.
    """
    if models.target.label_only and attack.needs_scores:
        raise QuerybenchError(
            f"the target gives only labels{as_kind(models.target.answers.kind)}, but "
            f"{attack.name!r} needs scores; use a label-only attack such as 'lhs_ba'"
            + ", or give it `label_only`"
            * (attack.method == "external code")
        )
    if models.target.eight_bit and not attack.on_grid:
        raise QuerybenchError(f"{attack.name!r} {OFF_GRID}")
    resolved = attack.resolve(settings, setup)
    # A CPU's threads are the model's. Beside a GPU they are free for the attacks.
    workers = torch.get_num_threads() if models.target.on_gpu else 1
    memory = MEMORY_BYTES * max(1, workers // 4) // (4 * math.prod(setup.shape))
    stack = Noise.chunks(attack.stack, *setup.shape)[0].stop
    worst_case = setup.budget * models.query_seconds(bool(attack.gradients))
    # A batch size that the user fixed is kept, unless kills leave no time for a whole batch.
    fewest = (models.target.workload.batch_size or 1) if at_risk >= LONGEST_AT_RISK else 1
    affordable = partial(models.target.affordable, setup.budget)
    limits = Limits(memory, stack + len(more_radii), at_risk, worst_case, fewest, affordable)
    episode = partial(Episode, attack, resolved, setup, [setup.epsilon, *more_radii], models)
    episodes = (episode(case, [OBSERVERS[name]() for name in observe]).run() for case in cases)
    scheduler = Scheduler[list[Outcome]](limits, attack.name, workers)
    yield from models.target.vouched(scheduler.run(episodes))


def until_trusted[T](attempt: Callable[[], T], forget: Callable[[Redo], object] = str) -> T:
    """Each `Redo` puts one thing about the target right for good, so there are at most three."""
    while True:
        try:
            return attempt()
        except Redo as reason:
            forget(reason)
