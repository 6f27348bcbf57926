"""One search for several radii gives each the rows that it would get alone."""

import numpy as np
import pytest
import torch

from querybench import QuerybenchError
from querybench.attacks.registry import built_in
from querybench.authoring import Query, attack
from querybench.backends.workload import Workload
from querybench.core.defence import Filter
from querybench.core.task import Case, Setup
from querybench.engine.models import open_models
from querybench.engine.run import attack_images
from querybench.engine.target import Known
from toys import LIGHT, SHAPE, Linear, data, run

MODEL, RADII = Linear(), [0.6, 0.2, 1.0, 2.5]
IMAGES, LABELS = data(MODEL, 4)
NOISY = Filter(lambda x, who: x + 0.01 * np.stack([each.normal(*SHAPE) for each in who]))


def outcomes(name, radii, defence):
    setup, workload = (
        Setup(built_in()[name].norms[0], radii[0], False, 200, SHAPE),
        Workload(torch.device("cpu"), 8),
    )
    cases = [Case(n, IMAGES[n], int(LABELS[n])) for n in range(4)]
    with open_models(
        MODEL, [Linear(blur=1)], Known(IMAGES, 4), workload, [defence] * bool(defence)
    ) as models:
        ended = dict(
            attack_images(
                built_in()[name], LIGHT.get(name, {}), setup, models, cases, more_radii=radii[1:]
            )
        )
    rows = [[(o.row(), o.curve, o.example.tobytes()) for o in ended[n]] for n in range(4)]
    return [*zip(*rows, strict=True)], models.target.passes


@pytest.mark.parametrize(
    ("name", "defence"),
    [(name, None) for name, each in built_in().items() if each.any_radius]
    + [("hopskipjump", NOISY), ("boundary", NOISY)],
)
def test_each_radius_is_judged_as_if_alone(name, defence):
    radii = RADII if "l2" in built_in()[name].norms else [radius / 8 for radius in RADII]
    together, passes = outcomes(name, radii, defence)
    alone = [outcomes(name, [radius], defence) for radius in radii]
    assert together == [rows for (rows,), _ in alone]
    assert len({sum(row["success"] for row, *_ in rows) for rows in together}) > 1
    assert defence or passes < 1.25 * alone[0][1]


def test_an_attack_for_any_radius_is_not_told_one():
    @attack(label_only=True, any_radius=True)
    def peeking(task):
        yield Query(task.image + task.ball.epsilon)

    with pytest.raises(QuerybenchError, match="cannot use epsilon"):
        run(peeking, MODEL, IMAGES, LABELS)
    with pytest.raises(QuerybenchError, match="needs `label_only`"):
        attack(any_radius=True)(peeking.search)
