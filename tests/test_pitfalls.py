"""What every attack must hold to. A new attack is picked up by itself."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from querybench import QuerybenchError
from querybench.attacks.registry import find_attack
from toys import (
    AMPLE,
    EVERY_FORM,
    SHAPE,
    Linear,
    Watched,
    constant,
    convolutional,
    data,
    distances,
    run,
)

pytestmark = pytest.mark.parametrize(("name", "norm"), EVERY_FORM)
MODEL = Linear()
IMAGES, LABELS = data(MODEL)
WIDE = {"l2": 3, "linf": 0.3, "l0": 12, "patch": 4}
ZEROS = np.zeros(len(IMAGES), int)


@pytest.fixture(params=[False, True])
def targeted(request, name):
    if request.param and not find_attack(name).targeted:
        with pytest.raises(QuerybenchError, match="no targeted form"):
            run(name, MODEL, IMAGES, LABELS, find_attack(name).norms[0], targeted=True)
        return False
    return request.param


def test_the_target_sees_exactly_what_is_counted(name, norm, targeted):
    target, surrogate = Watched(MODEL), Watched(Linear(blur=1.0))
    result = run(name, target, IMAGES, LABELS, norm, targeted=targeted, surrogate=surrogate)
    table = result.table
    assert table["queries"].sum() > 0
    assert (
        len(target.seen)
        == (table["queries"] - table["skipped_queries"]).sum() + result.check_passes
    )
    assert all(image.min() >= 0 and image.max() <= 1 for image in target.seen)
    if find_attack(name).gradients == "surrogate":
        # The engine checks a surrogate on a few images, and eight times more before it skips.
        checks = 6 + 16 * table["skipped_queries"].any()
        assert len(surrogate.seen) == table["surrogate_passes"].sum() + checks


@pytest.mark.parametrize("budget", [1, 2, 7, 51])
def test_the_budget_is_never_exceeded(name, norm, budget):
    target = Watched(constant)
    result = run(name, target, IMAGES[:2], ZEROS[:2], norm, budget=budget)
    assert not result.table["success"].any()
    assert result.table["queries"].between(1, budget).all()
    assert len(target.seen) - result.check_passes <= 2 * budget


def test_flat_scores_and_a_zero_gradient_end_finite(name, norm, targeted):
    options = {"surrogate": constant, "budget": 400, "targeted": targeted}
    result = run(name, constant, IMAGES[:2], ZEROS[:2], norm, **options)
    assert result.table[["first_success", "distance"]].isna().all(axis=None)
    assert np.array_equal(result.examples, IMAGES[:2])


def test_an_image_wrong_from_the_start_costs_nothing(name, norm):
    labels = np.r_[(LABELS[0] + 1) % 4, LABELS[1]]
    wrong, right = run(name, MODEL, IMAGES[:2], labels, norm).table.itertuples()
    assert (wrong.success, wrong.queries, wrong.distance) == (True, 0, 0)
    assert right.queries > 0


def test_a_failed_start_fails_that_image_alone(name, norm):
    if not find_attack(name).targeted:
        pytest.skip("it takes no start")
    aims = (LABELS + 1) % 4
    pool, pool_labels = data(MODEL, 60, seed=5)
    starts = np.stack([pool[pool_labels == aim][0] for aim in aims])
    starts[0] = IMAGES[0]
    table = run(name, MODEL, IMAGES, LABELS, norm, targeted=True, starts=starts).table
    assert (table["queries"][1:] > 0).all()
    if find_attack(name).label_only:
        assert not table["success"][0] and table["untested"].tolist() == [True] + [False] * 5
        assert table["distance"].isna().tolist() == [True] + [False] * 5


def test_examples_hold_at_another_batch_size(name, norm):
    model = convolutional()
    images, labels = data(model, 8)
    result = run(name, model, images, labels, norm, budget=300, epsilon=WIDE[norm])
    found = result.table["distance"].notna().to_numpy()
    assert found.any()
    for batches in (1, found.sum()):
        parts = torch.from_numpy(result.examples[found]).tensor_split(int(batches))
        assert (
            torch.cat([model(part) for part in parts]).argmax(dim=1).numpy() != labels[found]
        ).all()


def test_the_best_point_is_kept(name, norm):
    if find_attack(name).gradients == "target":
        pytest.skip("its gradients go through the target too")
    target, epsilon = Watched(MODEL), (AMPLE | {"l2": 2.0, "linf": 0.25})[norm]
    result = run(name, target, IMAGES[:1], LABELS[:1], norm, budget=400, epsilon=epsilon)
    seen = np.stack(target.seen)
    # The engine's own looks come before the attack's queries, after its first success, and last.
    first = 1 + max(n for n in range(min(len(seen), 45)) if np.array_equal(seen[n], IMAGES[0]))
    seen, number = seen[first:], result.table["first_success"][0]
    again = next(n for n in range(number, len(seen)) if np.array_equal(seen[n], seen[number - 1]))
    sent = np.delete(seen, again, axis=0)[: result.table["queries"][0]]
    fooling = MODEL(torch.from_numpy(sent)).argmax(dim=1).numpy() != LABELS[0]
    far = np.where(fooling, distances(sent, IMAGES[0], norm), np.inf)
    assert result.table["first_success"][0] == 1 + np.argmax(far <= epsilon * (1 + 1e-5) + 1e-7)
    assert result.curves["distance"].is_monotonic_decreasing
    if find_attack(name).label_only:
        assert result.curves["distance"].iloc[-1] == pytest.approx(far.min(), rel=1e-12)
        assert result.table["distance"][0] == pytest.approx(far.min(), rel=2e-3)


def test_examples_are_in_the_ball_with_pixels_at_0_and_1(name, norm):
    images, labels = data(MODEL, 12, spread=1.0)
    epsilon = AMPLE[norm]
    result = run(name, MODEL, images, labels, norm, epsilon=epsilon, budget=400)
    won = result.table["success"].to_numpy()
    far = distances(result.examples, images, norm)
    assert won.any()
    assert (far[won] <= epsilon * (1 + 1e-5) + 1e-7).all()
    assert far == pytest.approx(result.table["distance"].fillna(0).to_numpy())
    assert result.examples.min() >= 0 and result.examples.max() <= 1


def test_a_model_that_any_change_fools(name, norm):
    def touchy(images):
        change = (images - 0.5).flatten(1).abs().sum(dim=1)
        return torch.stack([torch.full_like(change, 1e-9), change + 1e-12 * images[:, 0, 0, 0]], 1)

    images = np.full((9, *SHAPE), 0.5, np.float32)
    result = run(name, touchy, images, [0] * 9, norm, classes=2, budget=300)
    assert result.table["success"].all()
    assert np.isfinite(result.examples).all()


@pytest.mark.parametrize(("shape", "classes"), [((1, 9, 23), 4), ((3, 5, 5), 2)])
def test_odd_shapes_and_two_classes(name, norm, shape, classes):
    model = Linear(shape, classes)
    images, labels = data(model, 6, shape, spread=0.2)
    result = run(name, model, images, labels, norm, classes=classes, budget=500)
    assert result.examples.shape == images.shape
    assert result.table["success"].any()


def test_batch_size_and_order_change_nothing(name, norm):
    order = np.random.default_rng(0).permutation(len(IMAGES))
    alone = run(name, MODEL, IMAGES, LABELS, norm, batch_size=1)
    mixed = run(name, MODEL, IMAGES[order], LABELS[order], norm, batch_size=7, indices=order)
    pd.testing.assert_frame_equal(alone.table.iloc[order].reset_index(drop=True), mixed.table)
    assert np.array_equal(alone.examples[order], mixed.examples)


def test_two_runs_give_the_same_csv(name, norm):
    model = convolutional()
    images, labels = data(model)
    options = {"surrogate": convolutional(1), "batch_size": None, "budget": 60}
    first, second = (run(name, model, images, labels, norm, **options) for _ in range(2))
    assert first.table.to_csv() == second.table.to_csv()


def test_a_model_in_training_mode_is_evaluated_and_left_as_it_was(name, norm):
    model = nn.Sequential(convolutional(), nn.Dropout(0.5)).eval()
    images, labels = data(model, 3)
    expected = run(name, model, images, labels, norm, budget=60).table
    state = {key: value.clone() for key, value in model.train().state_dict().items()}
    pd.testing.assert_frame_equal(run(name, model, images, labels, norm, budget=60).table, expected)
    assert all(module.training for module in model.modules())
    assert all(torch.equal(value, state[key]) for key, value in model.state_dict().items())
    assert all(each.requires_grad and each.grad is None for each in model.parameters())


def test_normalised_images_are_refused(name, norm):
    with pytest.raises(QuerybenchError, match=r"normalised.*mean and std inside the model"):
        run(name, MODEL, (IMAGES - 0.5) / 0.2, LABELS, norm)


def test_probabilities_give_the_result_of_logits(name, norm):
    def exact(images):
        return MODEL(images).double().softmax(dim=1)

    def with_zeros(images):
        return (100 * MODEL(images)).softmax(dim=1)

    logits, probabilities = (run(name, each, IMAGES, LABELS, norm).table for each in (MODEL, exact))
    assert probabilities["success"].tolist() == logits["success"].tolist()
    assert probabilities["queries"].sum() == pytest.approx(logits["queries"].sum(), rel=0.1)
    assert np.isfinite(run(name, with_zeros, IMAGES, LABELS, norm).examples).all()


def test_8_bit_success_is_what_a_png_keeps(name, norm):
    epsilon = AMPLE[norm]
    table = run(name, MODEL, IMAGES, LABELS, norm, epsilon=epsilon, budget=300).table
    assert (table["success"] | ~table["success_8bit"]).all()
    result = run(name, MODEL, IMAGES, LABELS, norm, epsilon=epsilon, budget=300, quantize=True)
    assert np.array_equal(np.rint(result.examples * 255) / 255, result.examples)
    assert result.table["success_8bit"].tolist() == result.table["success"].tolist()


def test_a_lucky_answer_is_told_from_a_confirmed_one(name, norm):
    generator = torch.Generator().manual_seed(0)

    def fickle(images):
        noise = torch.rand(len(images), 1, generator=generator)
        return constant(images) + torch.tensor([0, 1.04, 0, 0]) * noise

    result = run(name, fickle, IMAGES, ZEROS, norm, budget=200, epsilon=20 if norm == "l2" else 1)
    assert result.random_target
    assert result.table["lucky"].any()
    assert not result.table[["success", "confirmed"]].any(axis=None)
    assert result.table[["first_success", "distance"]].isna().all(axis=None)
    assert not result.table["skipped_queries"].any()


def test_one_output_is_the_second_of_two_classes(name, norm):
    two = Linear(classes=2)
    images, labels = data(two)
    one, both = (
        run(name, each, images, labels, norm, classes=2).table["success"].tolist()
        for each in (lambda x: two(x).diff(), lambda x: two(x) - two(x)[:, :1])
    )
    assert one == both
