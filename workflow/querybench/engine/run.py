"""One attack on a stream of images."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from querybench.authoring import Attack
from querybench.engine.episode import Episode, Outcome
from querybench.engine.noise import Noise
from querybench.engine.observers import OBSERVERS
from querybench.engine.oracles import Oracles
from querybench.engine.scheduler import Limits, Scheduler
from querybench.engine.task import Case, Setup
from querybench.errors import QuerybenchError

MEMORY_BYTES = 2**30


def attack_images(
    attack: Attack,
    settings: Mapping[str, Any],
    setup: Setup,
    oracles: Oracles,
    cases: Iterable[Case],
    observe: Sequence[str] = (),
    at_risk: float = math.inf,
) -> Iterator[tuple[int, Outcome]]:
    """Yield each case's place and outcome as it ends. Cases are read only as they are admitted.

    `at_risk` limits the seconds of work that unfinished images hold; see `Limits`.
    """
    if oracles.target.label_only and not attack.label_only:
        raise QuerybenchError(
            f"the target gives only labels, but {attack.name!r} needs scores; "
            "use a label-only attack such as 'lhs_ba'"
        )
    resolved = attack.resolve(settings, setup)
    query_seconds = 1 / oracles.target.rate
    if attack.gradients:
        query_seconds += 1 / oracles.surrogate(None).rate
    memory = MEMORY_BYTES // (4 * math.prod(setup.shape))
    stack = Noise.chunks(attack.stack, *setup.shape)[0].stop
    limits = Limits(memory, stack, at_risk, setup.budget * query_seconds)
    episodes = (
        Episode(attack, resolved, setup, oracles, case, [OBSERVERS[n]() for n in observe]).run()
        for case in cases
    )
    overlap = oracles.tuner.device.type != "cpu"
    return Scheduler[Outcome](limits, attack.name, overlap).run(episodes)
