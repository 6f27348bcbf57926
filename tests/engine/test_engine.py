"""Each guarantee of the engine, shown with attacks written to probe it."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from querybench import QuerybenchError
from querybench.attacks.registry import find_attack
from querybench.authoring import Gradient, Note, Query, State, attack
from querybench.core.losses import CrossEntropy, Margin
from querybench.core.noise import Noise
from querybench.core.regions import Ball
from querybench.engine import run as engine_run
from toys import LABEL_ONLY, SHAPE, Linear, Watched, constant, data, run

GREY = np.full((1, *SHAPE), 0.5, np.float32)


def threshold(images):
    """Class 1 once the first pixel is above 0.6."""
    excess = images[:, 0, 0, 0] - 0.6
    return torch.stack([torch.zeros_like(excess), excess], dim=1)


def raised(task, *values):
    stack = np.repeat(task.image[None], len(values), axis=0)
    stack[:, 0, 0, 0] = values
    return stack


def scripted(*requests, **traits):
    @attack(**traits)
    def script(task):
        for request in requests:
            script_answers.append((yield request(task)))

    script_answers = []
    return script, script_answers


def test_a_stack_is_counted_whole_and_success_is_its_first_row_in_the_ball():
    script, _ = scripted(lambda task: Query(raised(task, 0.55, 0.9, 0.62, 0.61)))
    result = run(script, threshold, GREY, [0], epsilon=0.2)
    assert result.table.loc[0, ["queries", "first_success"]].tolist() == [4, 3]
    assert result.examples[0, 0, 0, 0] == np.float32(0.62)


def test_a_stack_is_cut_to_the_budget():
    script, _ = scripted(lambda task: Query(raised(task, 0.51, 0.52, 0.62)))
    target = Watched(threshold)
    table = run(script, target, GREY, [0], budget=2).table
    assert table.loc[0, ["queries", "success"]].tolist() == [2, False]
    assert [image[0, 0, 0] for image in target.seen[-3:]] == pytest.approx([0.5, 0.51, 0.52])


def test_an_attack_may_give_up():
    script, _ = scripted(lambda task: Query(task.image))
    assert run(script, threshold, GREY, [0]).table["queries"][0] == 1


def test_paper_queries_leave_out_what_the_paper_does():
    script, _ = scripted(
        lambda task: Query(raised(task, 0.5, 0.5), counted=False),
        lambda task: Query(raised(task, 0.5, 0.7)),
    )
    table = run(script, threshold, GREY, [0]).table
    assert table.loc[0, ["first_success", "paper_queries"]].tolist() == [4, 2]


def test_queries_are_clipped_and_must_be_finite():
    script, answers = scripted(lambda task: Query(raised(task, -3.0)))
    run(script, threshold, GREY, [0])
    assert answers[0][0, 1] == pytest.approx(-0.6)
    script, _ = scripted(lambda task: Query(raised(task, np.nan)))
    with pytest.raises(QuerybenchError, match=r"'script'.*not finite"):
        run(script, threshold, GREY, [0])


def test_8_bit_queries_are_rounded_towards_the_clean_image():
    script, answers = scripted(lambda task: Query(raised(task, 102.9 / 255, 97.1 / 255)))
    run(script, threshold, np.full_like(GREY, 100 / 255), [0], quantize=True)
    assert (answers[0][:, 1] + 0.6) * 255 == pytest.approx([102, 98], abs=1e-3)


def test_a_label_only_attack_gets_labels_alone_and_runs_on():
    script, answers = scripted(
        lambda task: Query(raised(task, 0.9, 0.55, 0.7)),
        lambda task: Query(raised(task, 0.8, 0.65)),
        lambda task: Note("clean", answers.append(task.clean_scores)),
        label_only=True,
    )
    result = run(script, threshold, GREY, [0], epsilon=0.25)
    assert answers[0].tolist() == [1, 0, 1] and answers[2] is None
    assert result.table.loc[0, ["queries", "first_success"]].tolist() == [5, 3]
    assert result.curves["query"].tolist() == [1, 3, 5]
    assert result.curves["distance"].tolist() == pytest.approx([0.4, 0.2, 0.15])


@pytest.mark.parametrize("name", LABEL_ONLY)
def test_a_target_that_gives_only_labels(name):
    model = Linear()
    images, labels = data(model, 12)
    # The last class is not among the images.
    images, labels = images[labels < 3], labels[labels < 3]
    expected, found = (
        run(name, target, images, labels, find_attack(name).norms[0], budget=200).table["distance"]
        for target in (model, lambda x: model(x).argmax(dim=1))
    )
    assert found.notna().all() and found.mean() == pytest.approx(expected.mean(), rel=0.1)
    with pytest.raises(QuerybenchError, match="only labels"):
        run("square", lambda x: model(x).argmax(dim=1), images, labels)


def test_notes_and_gradients_cost_no_queries():
    script, answers = scripted(
        lambda task: Note("anything", task.image),
        lambda task: Gradient(raised(task, 0.1, 0.2)),
        gradients="surrogate",
    )
    table = run(script, threshold, GREY, [0], surrogate=[threshold, threshold]).table
    assert table.loc[0, ["queries", "surrogate_passes"]].tolist() == [0, 4]
    assert answers[0] is None and answers[1][:, 0, 0, 0].tolist() == [1, 1]


def test_a_circle_is_skipped_with_the_same_outcome():
    @attack()
    def circle(task):
        while True:
            yield State(task.image)
            yield Query(task.image)

    table = run(circle, constant, GREY, [0], budget=500).table
    assert table.loc[0, ["queries", "skipped_queries", "success"]].tolist() == [500, 499, False]


def test_skipping_changes_no_row_of_switch(monkeypatch):
    model = Linear()
    images, labels = data(model, 10)
    skipping = run("switch", model, images, labels, "linf", epsilon=0.03).table
    monkeypatch.setattr("querybench.engine.episode.Episode._has_been_here", lambda *_: False)
    plain = run("switch", model, images, labels, "linf", epsilon=0.03).table
    assert skipping["skipped_queries"].any()
    saved = ["skipped_queries", "surrogate_passes"]
    pd.testing.assert_frame_equal(skipping.drop(columns=saved), plain.drop(columns=saved))


def test_images_are_batched_and_refilled():
    sizes = []

    def target(images):
        sizes.append(len(images))
        return constant(images)

    run("square", target, GREY.repeat(40, axis=0), [0] * 40, budget=20)
    assert max(sizes) == 8 and np.mean(sizes[9:]) > 7.5


def test_memory_limits_open_images_down_to_one(monkeypatch):
    monkeypatch.setattr(engine_run, "MEMORY_BYTES", 1)
    events = []

    @attack()
    def marked(task):
        events.append("open")
        yield Query(task.image)
        events.append("close")

    run(marked, constant, GREY.repeat(3, axis=0), [0] * 3)
    assert events == ["open", "close"] * 3


def test_the_seed_moves_the_attack():
    model = Linear()
    images, labels = data(model)
    first, second = (run("square", model, images, labels, seed=seed).examples for seed in (0, 1))
    assert not np.array_equal(first, second)


def test_the_target_runs_in_true_float32_without_autograd():
    states = []

    def target(images):
        precision = torch.backends.cudnn.conv.fp32_precision
        states.append(
            (images.dtype, torch.is_autocast_enabled("cpu"), torch.is_grad_enabled(), precision)
        )
        return constant(images)

    before = torch.backends.cudnn.conv.fp32_precision
    with torch.autocast("cpu"):
        run("square", target, GREY, [0], budget=3)
    assert set(states) == {(torch.float32, False, False, "ieee")}
    assert torch.backends.cudnn.conv.fp32_precision == before


def test_a_model_may_set_its_own_cudnn_flags():
    def target(images):
        with torch.backends.cudnn.flags(enabled=False):
            return constant(images)

    assert run("square", target, GREY, [0], budget=3).table["queries"][0] == 3
    assert torch.backends.cudnn.allow_tf32


def test_running_out_of_memory_lowers_the_batch_size():
    model = Linear()
    images, labels = data(model, 20)

    def cramped(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return model(batch)

    expected = run("switch_rgf", model, images, labels, surrogate=model).table
    found = run("switch_rgf", cramped, images, labels, surrogate=cramped, batch_size=16).table
    pd.testing.assert_frame_equal(found, expected)


def test_a_model_that_writes_into_its_input_harms_nothing():
    model = Linear()
    images, labels = data(model)
    expected = run("square", model, images, labels)
    found = run("square", lambda x: model(x.mul_(2) / 2), images.copy(), labels)
    assert np.array_equal(found.examples, expected.examples)


def test_cross_entropy_of_a_confident_model_is_not_zero():
    loss = CrossEntropy(0, 3, targeted=False)
    assert loss(np.array([60.0, 0, 0])) == pytest.approx(2 * np.exp(-60), rel=1e-9, abs=0)
    assert loss(np.array([60.0, 1e-6, 0])) > loss(np.array([60.0, 0, 0]))


@given(st.integers(0, 999), st.sampled_from([Margin, CrossEntropy]), st.booleans())
def test_a_loss_s_slope_is_its_derivative(seed, kind, targeted):
    scores, loss = np.random.default_rng(seed).normal(size=5), kind(seed % 5, 5, targeted)
    numeric = loss(scores + 1e-7 * np.eye(5)) - loss(scores)
    assert loss.slope(scores) == pytest.approx(numeric / np.abs(numeric).max(), abs=1e-4)


@given(st.integers(0, 999), st.sampled_from(["l2", "linf"]), st.floats(1e-3, 1))
def test_projection_and_rounding_stay_in_the_ball(seed, norm, epsilon):
    rng = np.random.default_rng(seed)
    ball = Ball((rng.integers(0, 256, SHAPE) / 255).astype(np.float32), norm, epsilon)
    inside = ball.project(rng.normal(0.5, 1, SHAPE).astype(np.float32))
    for image in (inside, ball.round_inward(inside), ball.to_8bit(inside)):
        assert ball.allows(ball.distance(image)) and image.min() >= 0 and image.max() <= 1
    assert not ball.allows(epsilon * 1.001)


def test_noise_is_normal_and_comes_in_bounded_chunks():
    values = Noise(0).normal(200_000)
    assert [values.mean(), values.std(), (values**4).mean()] == pytest.approx([0, 1, 3], abs=0.05)
    chunks = Noise.chunks(1000, 3, 224, 224)
    assert chunks[-1].stop == 1000 and (chunks[0].stop - chunks[0].start) * 3 * 224**2 <= 2**23
