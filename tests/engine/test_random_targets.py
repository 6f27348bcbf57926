"""A lucky answer neither ends an attack nor counts as a success."""

import numpy as np
import pytest
import torch

from querybench.authoring import Query, attack
from querybench.backends.workload import Workload
from querybench.core.defence import Filter
from querybench.core.task import Case, Setup
from querybench.engine import confirming
from querybench.engine.models import open_models
from querybench.engine.run import attack_images
from querybench.engine.target import Known
from toys import SHAPE, Linear, Watched, constant, data, run

WEIGHT = Linear().weight.flatten(1).float()
GREY = np.full((1, *SHAPE), 0.5, np.float32)


def exact(images):
    return (images.flatten(1) - 0.5) @ WEIGHT.T


IMAGES, LABELS = data(exact, 40)


def noisy(sigma):
    generator = torch.Generator().manual_seed(0)
    return lambda images: exact(images) + sigma * torch.randn(len(images), 4, generator=generator)


def holding(model, examples, labels):
    answers = np.stack([model(torch.from_numpy(examples)).argmax(dim=1) for _ in range(101)])
    return (answers != labels).mean(axis=0) > 0.5


@pytest.mark.parametrize("name", ["square", "switch", "pgd"])
def test_slight_noise_is_no_defence(name):
    options = {"epsilon": 0.6, "budget": 300, "surrogate": exact, "batch_size": 64}
    plain, found = (run(name, m, IMAGES, LABELS, **options).table for m in (exact, noisy(0.01)))
    assert found["success"].sum() >= plain["success"].sum() - 2 > 20


@pytest.mark.parametrize("sigma", [0.01, 0.5])
@pytest.mark.parametrize("name", ["square", "switch_rgf", "hopskipjump", "boundary"])
def test_what_is_reported_holds_on_fresh_answers(name, sigma):
    model = noisy(sigma)
    result = run(name, model, IMAGES, LABELS, epsilon=0.6, budget=300, batch_size=64)
    found = result.table["distance"].notna().to_numpy()
    assert result.random_target and result.table["success"].any()
    # An image on the boundary passes one test in 500, and a hard image is tested some 50 times.
    assert holding(model, result.examples[found], LABELS[found]).mean() >= 0.9
    assert result.curves.groupby("image")["distance"].is_monotonic_decreasing.all()
    assert result.curves.groupby("image")["query"].is_monotonic_increasing.all()


def test_a_label_only_attack_gets_nearly_as_close_under_slight_noise():
    options = {"budget": 600, "batch_size": 64}
    plain, found = (
        run("hopskipjump", model, IMAGES, LABELS, **options).table["distance"].median()
        for model in (exact, noisy(0.002))
    )
    assert found < 1.25 * plain


def coin(chance):
    """Class 1 with the `chance` that is given for the first pixel."""
    generator = torch.Generator().manual_seed(0)

    def target(images):
        heads = torch.rand(len(images), generator=generator) < chance(images[:, 0, 0, 0])
        return torch.stack([~heads, heads], dim=1) + 0.1 * images[:, 0, 0, :2]

    return target


@attack()
def waits(task):
    for pixel in [0.52] * 1000 + [0.54] * 9:
        image = task.image.copy()
        image[0, 0, 0] = pixel
        yield Query(image)


def test_votes_are_capped_and_still_confirm_a_late_success():
    target = Watched(coin(lambda pixel: torch.where(pixel > 0.53, 1, 0.45 * (pixel > 0.51))))
    result = run(waits, target, GREY, [0], budget=2000)
    row = result.table.iloc[0]
    assert row["success"] and 1000 < row["first_success"] == row["queries"]
    cap = 2 * (confirming.FREE_VOTES + confirming.VOTES_A_QUERY * 1009) + 3 * 128
    assert len(target.seen) - row["queries"] == result.check_passes < cap


def test_a_target_that_is_random_only_where_it_is_attacked_is_found_out():
    target = coin(lambda pixel: 0.05 * ((pixel - 0.52).abs() < 1e-4))
    result = run(waits, target, GREY, [0], budget=300)
    assert result.random_target and result.table.loc[0, ["success", "lucky"]].tolist() == [0, 1]


def test_votes_leave_a_defence_s_noise_for_the_attack_alone():
    def seen(target):
        answers = []

        @attack()
        def listening(task):
            for _ in range(50):
                answers.append((yield Query(task.image))[2])

        def defence(batch, noise):
            return batch + np.array([each.uniform(1, 1, 1) for each in noise]) - 0.5

        workload, setup = Workload(torch.device("cpu"), 8), Setup("l2", 1.0, False, 50, SHAPE)
        with open_models(target, [], Known(GREY, 3), workload, [Filter(defence)]) as models:
            list(attack_images(listening, {}, setup, models, [Case(0, GREY[0], 0)]))
            return answers, models.target.passes

    def fooled_above(level):
        return lambda x: torch.stack([0 * x[:, 0, 0, 0], x[:, 0, 0, 0] - level, -x[:, 0, 0, 0]], 1)

    (voted, more), (unvoted, fewer) = seen(fooled_above(0.8)), seen(fooled_above(9))
    assert voted == unvoted and more > fewer


@pytest.mark.parametrize("stream", ["global", "own"])
def test_no_query_is_skipped_for_a_random_surrogate(stream):
    generator = torch.Generator().manual_seed(0)

    def surrogate(images):
        if stream == "global":
            return exact(images.flip(3) if torch.rand(()) < 1e-3 else images)
        return exact(images * (1 + 0.01 * torch.rand(images.shape, generator=generator)))

    skipped = [
        run("no_switch", constant, GREY, [0], "linf", surrogate=each).table["skipped_queries"][0]
        for each in (exact, surrogate)
    ]
    assert skipped[0] > 0 == skipped[1]


def test_a_defence_may_change_answers_and_remember_each_image_s_queries():
    def halving(images, model, clients):
        """Each answer that a client gets is half as sure as its last."""
        for client in clients:
            client.memory["scale"] = client.memory.get("scale", 2.0) / 2
            scales.append(client.memory["scale"])
        return model(images) * torch.tensor(scales[-len(clients) :])[:, None] + 9

    @attack()
    def listening(task):
        for _ in range(3):
            heard.append((yield Query(task.image))[0] - 9)

    for batch_size in (1, 8):
        scales, heard, setup = [], [], Setup("l2", 1.0, False, 9, SHAPE)
        workload = Workload(torch.device("cpu"), batch_size)
        with open_models(
            constant, [], Known(GREY, 4, kind="logits"), workload, [halving]
        ) as models:
            list(attack_images(listening, {}, setup, models, [Case(n, GREY[0], 0) for n in (0, 1)]))
        assert sorted(heard) == [0.25, 0.25, 0.5, 0.5, 1, 1]
