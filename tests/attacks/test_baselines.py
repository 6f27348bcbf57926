"""The score-based baselines and APGD, on linear models where each step is known."""

import numpy as np
import pytest
import torch

from querybench.attacks.score.pbo import Process, _distances
from querybench.attacks.whitebox.apgd import targeted_dlr
from querybench.authoring import unit
from toys import Linear, Watched, as_scores, by_hand, data, play, run

IMAGE = np.full((3, 8, 8), 0.5, np.float32)
WEIGHTS = unit(np.random.default_rng(0).normal(size=IMAGE.shape)).astype(np.float32)
VICTIM = as_scores(lambda image: np.vdot(WEIGHTS, image - IMAGE))


def sent(name, steps, norm="linf", epsilon=0.05, **settings):
    search, _ = by_hand(name, IMAGE, norm, epsilon, **settings)
    return play(search, VICTIM, steps, lambda asked: np.broadcast_to(WEIGHTS, asked.images.shape))


def test_nes_sends_pairs_and_its_step_has_the_expected_cosine():
    probes, step = sent("nes", 2, "l2", 1.0, pairs=100, sigma=1e-3)
    assert np.allclose(probes[:100] + probes[100:], 2 * IMAGE, atol=1e-6)
    assert np.vdot(unit(step - IMAGE), WEIGHTS) == pytest.approx((100 / 293) ** 0.5, abs=0.08)
    assert [np.ndim(each) == 4 and len(each) for each in sent("nes", 4)] == [50, False] * 2


def test_nes_halves_its_step_only_when_the_loss_falls():
    def moves(victim):
        search, _ = by_hand("nes", IMAGE, "linf", 0.4, step=0.01)
        return np.abs(np.diff(play(search, victim, 20)[1::2], axis=0)).max(axis=(1, 2, 3))

    calls = iter(range(10**6))
    assert moves(VICTIM) == pytest.approx(0.01, abs=1e-6)
    assert moves(lambda x: VICTIM(x) - [0, next(calls) / 100])[-1] < 0.006


def test_nes_on_top_1_answers_keeps_the_target_class_and_shrinks_the_ball():
    model = Linear()
    images, labels = data(model, 12)

    def top_1(batch):
        scores = (3 * model(batch)).log_softmax(1)
        return scores.where(scores == scores.amax(1, keepdim=True), -30.0)

    options = {"targeted": True, "epsilon": 0.25, "budget": 3000, "settings": {"pairs": 5}}
    found = run("nes", top_1, images, labels, "linf", **options).table
    assert found["success"].mean() > 0.7 and (found["distance"].dropna() < 0.25001).all()


def test_zo_signsgd_and_spsa_first_move_every_value_by_their_step():
    for name, count, settings in (("zo_signsgd", 20, {"step": 0.01}), ("spsa", 256, {})):
        probes, step = sent(name, 2, **settings)
        estimate = np.tensordot(np.tensordot(probes - IMAGE, WEIGHTS, 3), probes - IMAGE, 1)
        assert len(probes) == count
        assert np.mean(np.abs(step - IMAGE - 0.01 * np.sign(estimate)) < 1e-5) > 0.98


@pytest.mark.parametrize("basis", ["pixel", "dct"])
def test_simba_s_distance_and_count(basis):
    queries = np.array(sent("simba", 60, "l2", 100.0, step=0.1, basis=basis))
    gains = np.tensordot(queries - IMAGE, WEIGHTS, 3)
    kept = queries[gains > np.maximum.accumulate(np.r_[0, gains[:-1]])]
    moves = np.diff(kept, axis=0, prepend=[IMAGE]).reshape(len(kept), -1)
    assert moves @ moves.T == pytest.approx(0.01 * np.eye(len(kept)), abs=1e-6)
    assert 30 < len(kept) < 60


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_transfer_and_bases_reach_a_linear_surrogate_s_optimum(norm):
    best = IMAGE + 0.05 * (WEIGHTS if norm == "l2" else np.sign(WEIGHTS))
    plain = {"padding": 0, "kernel": 1}
    for name, settings in (("transfer", plain), ("transfer_square", plain), ("bases", {})):
        assert sent(name, 1, norm, **settings)[0] == pytest.approx(best, abs=1e-6)
    assert sent("transfer", 1, norm)[0] != pytest.approx(best, abs=1e-3)


def test_transfer_sends_one_query_and_square_goes_on_from_it():
    model = Linear()
    images, labels = data(model, 12)
    alone, more = (
        run(n, model, images, labels, settings={}).table for n in ("transfer", "transfer_square")
    )
    assert alone["queries"].eq(1).all() and more["queries"][alone["success"]].eq(1).all()
    assert more["success"].sum() > alone["success"].sum()


def test_bases_moves_weight_to_the_surrogate_that_helps():
    model = Linear(classes=2)
    images, labels = data(model, 8)
    radius = 1.1 * model.nearest(images[0], labels[0])
    ensemble = [Linear(classes=2, seed=5), Linear(classes=2), Linear(classes=2, seed=9)]
    options = {"surrogate": ensemble, "epsilon": radius, "classes": 2, "settings": {}}
    table = run("bases", model, images[:1], labels[:1], **options).table
    assert table["success"][0] and table["queries"][0] > 3


def test_the_process_gives_back_what_it_saw_and_its_bound_has_the_right_slope():
    rng = np.random.default_rng(0)
    seen, values, point = rng.uniform(-1, 1, (9, 5)), rng.normal(size=9), rng.uniform(-1, 1, (1, 5))
    process = Process(_distances(seen, seen), values, 0 * values, np.array([0.5, 0, 0, 1]))
    assert process.bound(seen, seen)[0] == pytest.approx(values, abs=0.01)
    slopes = (
        process.bound(point + 1e-5 * np.eye(5), seen)[0] - process.bound(point, seen)[0]
    ) / 1e-5
    assert process.bound(point, seen)[1][0] == pytest.approx(slopes, abs=1e-3)
    assert process.climbed(process.fitted, 20, False).likelihood > process.likelihood


def test_pbo_s_eleventh_query_is_near_the_optimum_of_a_perfect_prior():
    model = Linear(classes=2)
    images, labels = data(model, 1, spread=0.3)
    radius = 1.1 * model.nearest(images[0], labels[0], "linf")
    options = {"surrogate": model, "epsilon": radius, "classes": 2, "settings": {"starts": 2}}
    assert run("pbo", model, images, labels, "linf", **options).table["first_success"][0] == 11


def test_apgd_s_first_step_and_its_dlr_loss():
    assert sent("apgd", 2)[1][0] == pytest.approx(IMAGE + 0.05 * np.sign(WEIGHTS), abs=1e-6)
    scores = torch.tensor([0.5, 3.0, -1.0, 2.0, 0.0], dtype=torch.float64, requires_grad=True)
    ordered = scores.sort(descending=True).values
    loss = (scores[0] - scores[1]) / (ordered[0] - (ordered[2] + ordered[3]) / 2)
    loss.backward()
    for given in (scores.detach().numpy(), 3 * scores.detach().numpy() + 5):
        value, slope = (each[0] for each in targeted_dlr(1, [0], 5)(given[None]))
        assert value == pytest.approx(loss.item())
        assert unit(slope) == pytest.approx(unit(scores.grad.numpy()))


@pytest.mark.parametrize(("classes", "runs"), [(2, 1), (3, 3), (4, 4), (12, 10)])
def test_apgd_breaks_just_what_can_be_broken(classes, runs):
    model = Linear(classes=classes)
    images, labels = data(model, 5, spread=0.2)
    nearest = np.array([model.nearest(*case) for case in zip(images, labels, strict=True)])
    radius = np.sort(nearest)[2] * 1.02
    options = {"epsilon": radius, "classes": classes, "budget": 2000}
    table = run("apgd", model, images, labels, **options).table
    assert table["success"].tolist() == (nearest < radius).tolist()
    assert table["queries"].max() == 21 * runs


def test_apgd_averages_the_gradients_of_a_random_model():
    class Noisy(Linear):
        def forward(self, images):
            return super().forward(images + 0.01 * torch.randn_like(images))

    images, labels = data(Linear(), 1)
    table = run("apgd", Watched(Noisy()), images, labels, epsilon=1e-4, budget=3).table
    assert table["surrogate_passes"][0] == 2 * 20
