import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from querybench.attacks.scout import process
from querybench.attacks.scout.answers import completed
from querybench.attacks.scout.directions import Scouting
from querybench.attacks.scout.grid import Grid
from querybench.attacks.scout.prior import Prior
from querybench.authoring import unit
from querybench.core.noise import Noise
from toys import Linear, Watched, by_hand, data, run

IMAGE = np.full((3, 8, 8), 0.5, np.float32)


@given(st.integers(0, 999), st.sampled_from([(3, 8, 8), (1, 9, 23)]))
def test_the_prior_is_a_covariance(seed, shape):
    noise, prior = Noise(seed), Prior(shape)
    prior.show(0, noise.normal(3, *shape))
    prior.imitate(noise.normal(*shape))
    stack = noise.normal(6, *shape)
    products = stack.reshape(6, -1) @ prior(stack).reshape(6, -1).T
    assert (
        products == pytest.approx(products.T, abs=1e-4) and np.linalg.eigvalsh(products).min() > 0
    )


@pytest.mark.parametrize("pattern", [None, Noise(1).normal(1, 225, 40) * (np.arange(40) > 3)])
def test_the_grid_keeps_lengths(pattern):
    grid = Grid((1, 225, 40), pattern)
    coarse = Noise(0).normal(*grid.shape)
    assert grid.shape == (1, 57, 40) and grid.down(grid.up(coarse)) == pytest.approx(
        coarse, abs=1e-5
    )
    assert np.linalg.norm(grid.up(coarse)) == pytest.approx(np.linalg.norm(coarse))


def fitted(seed, shape, count, block):
    noise, size = Noise(seed), np.prod(shape)
    fit = process.Process(Prior(shape), count, noise.rng, 0)
    points = noise.normal(count, size) / np.float32(size**0.5)
    points[0] = 0
    for start in range(0, count, block):
        fit.add(points[start : start + block])
    return fit, points


@given(st.integers(0, 999), st.integers(1, 12))
def test_the_fit_meets_its_answers_and_its_gradient_is_its_slope(seed, block):
    fit, points = fitted(seed, (1, 5, 4), 12, block)
    values = np.sin(points[:, :2].astype(float))
    assert fit.predict(points[5], values)[0] == pytest.approx(values[5], abs=0.01)
    centre, nudge = points[:3].mean(axis=0), 0.02 * points[7]
    ahead, behind = (fit.predict(centre + sign * nudge, values)[0] for sign in (1, -1))
    assert fit.predict(centre, values)[1] @ nudge == pytest.approx((ahead - behind) / 2, abs=3e-4)


def lessons(gradients, noise=0.0):
    fit, points = fitted(0, gradients.shape[1:], 120, 120)
    values = points @ gradients.reshape(len(gradients), -1).T
    values = values + noise * values.std() * fit.rng.normal(size=values.shape)
    fit.prior.show(0, gradients[:2] + gradients[2:4])
    fit.prior.show(1, Noise(5).normal(2, *gradients.shape[1:]))
    for _ in range(8):
        fit.refit(np.arange(120))
        fit.learn(points[0], values - values[0])
    return fit


def test_it_learns_where_gradients_are_whom_to_trust_and_the_noise():
    gradients = Noise(1).normal(9, 1, 16, 16).copy()
    gradients[..., 1::2] = 0
    exact, noisy = lessons(gradients), lessons(gradients, 1.0)
    assert exact.prior.places[:, ::2].mean() > 1.5 * exact.prior.places[:, 1::2].mean()
    assert exact.prior.examples[0].trust.sum() > exact.prior.examples[1].trust.sum() + 1
    assert noisy.noise > 10 * exact.noise


def test_classes_that_an_answer_leaves_out_share_what_remains():
    shown = np.log([[0.6, 0.2, 1e-45, 1e-45], [1, 1e-45, 1e-45, 1e-45], [0.4, 0.3, 0.2, 0.1]])
    expected = [[0.6, 0.2, 0.1, 0.1], [1, 0, 0, 0], [0.4, 0.3, 0.2, 0.1]]
    assert np.exp(completed(shown)) == pytest.approx(np.array(expected))


def drive(part, gradient):
    answer = None
    with pytest.raises(StopIteration) as end:
        while True:
            answer = gradient(part.send(answer).images)
    return end.value.value


def test_a_view_s_gradient_is_carried_back_to_the_image():
    """For half the squared distance from grey, that leaves a smoothed offset, where it was."""
    _, task = by_hand("scout", np.full((1, 32, 40), 0.5, np.float32))
    point = task.image.copy()
    point[0, 10:16, 8:14] += 0.3
    part = Scouting(task, 1.0)._gradients(point, None, 0.0, np.array([False, True] * 3))
    assert all(np.vdot(view, unit(point - 0.5)) > 0.9 for view in drive(part, lambda x: x - 0.5))


@pytest.mark.parametrize(("symmetry", "mirror"), [(1, True), (-1, False)])
def test_views_are_mirrored_only_for_a_surrogate_that_allows_it(symmetry, mirror):
    _, task = by_hand("scout", IMAGE)
    scouting, weight = Scouting(task, 1.0), np.repeat([1, symmetry], 4) + 0 * IMAGE
    drive(scouting.begin(None, 1.0), lambda views: (weight + 0 * views).astype("f"))
    assert scouting.mirror == mirror


def hard_cases(norm):
    """Images that only nearly the best perturbation breaks, and that radius."""
    model = Linear()
    images, labels = data(model, 40, spread=0.3)
    nearest = np.array([model.nearest(*case, norm) for case in zip(images, labels, strict=True)])
    hard = np.argsort(nearest)[24:30]
    return model, images[hard], labels[hard], norm, nearest[hard].max()


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("surrogate", [None, Linear(seed=7), [Linear(seed=7), Linear(blur=1.0)]])
def test_it_comes_near_the_white_box_whatever_the_surrogate(norm, surrogate):
    *case, radius = hard_cases(norm)
    table = run("scout", *case, epsilon=1.05 * radius, budget=300, surrogate=surrogate).table
    assert table["success"].all()


@pytest.mark.parametrize(
    "options",
    [
        {"defence": "top_k"},
        {"defence": {"kind": "round", "digits": 0}},
        {"defence": {"kind": "rnd", "sigma": 0.01}},
        {"quantize": True},
        {"settings": {"memory": 60}},
    ],
    ids=str,
)
def test_it_needs_no_other_setting_for_poorer_answers(options):
    *case, radius = hard_cases("linf")
    table = run("scout", *case, epsilon=1.5 * radius, budget=900, surrogate=None, **options).table
    assert table["success"].all()


@pytest.mark.parametrize("fine", [False, True])
def test_a_large_image_is_searched_in_stripes_only_if_the_model_minds_them(fine):
    weights = torch.from_numpy(Noise(0).normal(1, 6, 6).copy())

    def model(images):
        smooth = (torch.nn.functional.avg_pool2d(images - 0.5, 12) * weights).sum(dim=(1, 2, 3))
        lead = smooth + fine * 1e3 * images.diff().square().mean(dim=(1, 2, 3))
        return torch.stack([torch.full_like(lead, 9), lead], dim=1)

    images, options = np.full((1, 1, 72, 72), 0.5, np.float32), {"surrogate": None, "budget": 12}
    run("scout", target := Watched(model), images, [0], "linf", epsilon=0.01, **options)
    pairs = (target.seen[-1] - 0.5).reshape(72, 36, 2)
    assert pairs[..., 0] == pytest.approx((-1 if fine else 1) * pairs[..., 1], abs=1e-6)


def test_a_large_image_keeps_the_fine_pattern_of_a_surrogate_that_is_partly_right():
    class Fine(torch.nn.Module):
        def __init__(self, wrong):
            super().__init__()
            self.weights = torch.from_numpy(Noise(0).signs(72, 72).copy()) / 52
            self.weights[:wrong] *= -1

        def forward(self, images):
            lead = ((images - 0.5) * self.weights).sum(dim=(1, 2, 3))
            return torch.stack([torch.full_like(lead, 0.7), lead], dim=1)

    # The best change gains 1, the surrogate's half of that, and smooth ones far less.
    options = {"surrogate": Fine(18), "budget": 200, "settings": {"jitter": 0}, "epsilon": 0.01}
    images = np.full((1, 1, 72, 72), 0.5, np.float32)
    assert run("scout", Fine(0), images, [0], "linf", **options).table["success"].all()


def test_a_target_class_that_is_never_shown_is_reached_by_labels():
    model = Linear()
    images, labels = data(model, 16, spread=0.3)
    options = {"targeted": True, "surrogate": None, "epsilon": 1.2, "budget": 600}
    shown, hidden = (
        run("scout", model, images, labels, defence=each, **options).table["success"].sum()
        for each in ((), "top_k")
    )
    assert hidden >= 0.8 * shown > 8


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_labels_alone_come_near_the_white_box(norm):
    *case, radius = hard_cases(norm)
    table = run("scout_label", *case, budget=1000, surrogate=None).table
    assert table["distance"].median() < 1.3 * radius


def test_a_model_that_takes_all_noise_for_one_class_gives_a_start():
    def by_brightness(images):
        return (images.mean(dim=(1, 2, 3)) > 0.7).long()

    table = run("scout_label", by_brightness, IMAGE[None], [0], surrogate=None, budget=300).table
    assert table["distance"].notna().all()


def test_a_good_surrogate_s_example_is_the_first_query():
    model = Linear()
    images, labels = data(model, spread=0.2)
    table = run(
        "scout", model, images, labels, surrogate=model, settings={"jitter": 0}, epsilon=1
    ).table
    assert (table["first_success"] == 1).all()
