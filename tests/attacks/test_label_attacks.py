"""The label-only attacks, on linear models whose optimum is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

from querybench.attacks.label import cgba, geoda, hopskipjump, opt, rays
from querybench.authoring import unit
from querybench.core import noise
from toys import EVERY_FORM, LABEL_ONLY, Linear, by_hand, data, modes, play, run

IMAGE = np.full((3, 4, 4), 0.5, np.float32)
NORMAL = unit(np.random.default_rng(0).normal(size=IMAGE.shape))
START = (IMAGE + 0.4 * NORMAL + 0.05 * np.random.default_rng(1).normal(size=IMAGE.shape)).astype(
    "f"
)


def plane(image):
    return int(np.vdot(NORMAL, image - IMAGE) > 0.1)


# The distance over the optimum that each attack stays below, where that is not the usual.
SLOW = {"opt": 1.4, "surfree": 1.5, "geoda": 1.15}
BUDGETS = {"boundary": 4000, "scout_label": 1200}


@pytest.mark.parametrize(
    ("name", "norm", "targeted"),
    [(name, norm, mode) for name, norm in EVERY_FORM if name in LABEL_ONLY for mode in modes(name)],
)
def test_the_known_optimum_is_approached(name, norm, targeted):
    model = Linear(IMAGE.shape, classes=2)
    images, labels = data(model, 4, IMAGE.shape, seed=1, spread=0.2)
    nearest = [model.nearest(*case, norm) for case in zip(images, labels, strict=True)]
    options = {"classes": 2, "targeted": targeted, "batch_size": 64}
    options |= {"settings": {}, "budget": BUDGETS.get(name, 2500)}
    ratios = run(name, model, images, labels, norm, **options).table["distance"] / nearest
    assert ratios.notna().all() and ratios.min() > 0.9999
    assert ratios.median() < SLOW.get(name, 1.05 if norm == "l2" else 1.25)


def test_rays_begins_with_black_and_bisects_to_each_exact_radius():
    search, _ = by_hand("rays", IMAGE, "linf")
    sent = np.array(play(search, plane, 300))
    assert (sent[0] == IMAGE - 1).all()
    best = min((x for x in sent if plane(x)), key=lambda x: np.abs(x - IMAGE).max()) - IMAGE
    assert np.abs(best).max() == pytest.approx(0.1 / np.vdot(NORMAL, np.sign(best)), abs=1.5e-4)


def test_adba_compares_two_halves_at_the_density_s_median():
    assert rays.median_radius(1.0, 0.0, 1.0) == 0.9326171875
    first, second = play(by_hand("adba", IMAGE, "linf")[0], lambda _: 1, 2)
    assert (first - IMAGE).reshape(2, 2, -1).mean(axis=2).tolist() == [[-1, 1], [1, -1]]
    assert second - IMAGE == pytest.approx(0.9326171875 * (first - IMAGE))


def test_geoda_s_rounds():
    assert geoda.schedule(1000) == [77, 108, 152, 213, 300]
    long = geoda.schedule(10_000)
    assert (len(long), long[:3], long[-1]) == (12, [67, 95, 133], 2847)
    assert all(min(geoda.schedule(budget)) >= 1 for budget in (1, 30, 200, 10**7))


def test_orthonormal_turns_keep_the_first_one_s_sign():
    vectors = np.random.default_rng(0).normal(size=(20, *IMAGE.shape)).astype("f")
    flat = opt.orthonormal(vectors.copy()).reshape(20, -1)
    assert flat @ flat.T == pytest.approx(np.eye(20), abs=1e-3)
    assert flat[0] == pytest.approx(unit(vectors[0]).ravel(), abs=1e-4)


def test_a_perfect_prior_brings_prior_opt_to_the_optimum_sooner():
    model = Linear(classes=2)
    images, labels = data(model, 3, spread=0.1)
    nearest = [model.nearest(*case) for case in zip(images, labels, strict=True)]
    options = {
        "classes": 2,
        "budget": 700,
        "surrogate": model,
        "settings": {"draws": 5, "samples": 50},
    }
    guided, plain = (
        (run(name, model, images, labels, **options).table["distance"] / nearest).median()
        for name in ("prior_opt", "sign_opt")
    )
    assert guided < 1.02 < plain


def test_evolutionary_s_steps_shrink_the_radius_by_a_fixed_share():
    sent = play(by_hand("evolutionary", IMAGE, start=START)[0], lambda _: 1, 5)
    radii = [np.linalg.norm(each - IMAGE) for each in (START, *sent)]
    assert np.divide(radii[1:], radii[:-1]) == pytest.approx(0.99, abs=1e-5)


@given(st.integers(1, 300), st.integers(1, 40), st.integers(0, 999), st.sampled_from([64, 2**23]))
def test_latin_samples_have_one_value_in_each_stratum(count, width, seed, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(noise, "CHUNK_VALUES", chunk)
        samples = np.concatenate(list(noise.Noise(seed).latin_chunks(count, width)))
    strata = np.floor(ndtr(samples.astype(np.float64)) * count)
    assert (np.sort(strata, axis=0) == np.arange(count)[:, None]).all()


def test_latin_coordinates_are_independent():
    (samples,) = noise.Noise(0).latin_chunks(2000, 20)
    assert abs(np.corrcoef(samples.T) - np.eye(20)).max() < 0.1


@pytest.mark.parametrize("sampler", ["gaussian", "latin"])
@pytest.mark.parametrize("schedule", ["sqrt", "lhs_ba"])
def test_sampler_and_schedule_are_separate_settings(sampler, schedule):
    search, _ = by_hand("lhs_ba", IMAGE, start=START, sampler=sampler, schedule=schedule)
    sent = play(search, plane, 40)
    stacks = [each for each in sent if each.ndim == 4]
    assert [len(each) for each in stacks[:3]] == (
        [100, 141, 173] if schedule == "sqrt" else [100] * 3
    )
    # Stratified probes nearly cancel, where Gaussian ones leave a tenth of their spread.
    centre = next(x for x in sent[8::-1] if plane(x))
    assert (
        abs((stacks[0] - centre).mean(axis=0)).mean() < 0.03 * stacks[0].std(axis=0).mean()
    ) == (sampler == "latin")


def test_the_schedules_add_up_to_the_published_totals():
    totals = {
        name: sum(int(100 * schedule(k)) for k in range(1, 65))
        for name, schedule in hopskipjump.SCHEDULES.items()
    }
    assert totals == {"sqrt": 34_487, "lhs_ba": 9_868, "fifth_root": 12_304}


def test_hopskipjump_bisects_probes_and_steps_along_the_normal():
    sent = play(by_hand("hopskipjump", IMAGE, start=START)[0], plane, 11)
    assert [each.ndim for each in sent] == [3] * 9 + [4, 3]
    current = next(x for x in sent[8::-1] if plane(x))
    assert np.linalg.norm(sent[10] - current) == pytest.approx(np.linalg.norm(current - IMAGE))
    assert np.vdot(unit(sent[10] - current), NORMAL) > 0.6


def test_boundary_steps_sideways_and_then_inward():
    confirmed, first, *rest = play(by_hand("boundary", IMAGE, start=START)[0], plane, 12)
    radius = np.linalg.norm(START - IMAGE)
    assert np.array_equal(confirmed, START)
    assert np.linalg.norm(first - IMAGE) == pytest.approx(0.99 * radius)
    assert np.arccos(np.vdot(unit(first - IMAGE), unit(START - IMAGE))) == pytest.approx(
        0.01, rel=0.01
    )
    # Every tenth step also tries the point on the sphere.
    assert np.linalg.norm(rest[-1] - IMAGE) == pytest.approx(0.99**9 * radius, rel=1e-4)


@given(st.floats(0.01, 1.5))
def test_cgba_s_path_is_a_half_circle_towards_the_normal(angle):
    point = cgba.half_circle(IMAGE.astype(float), START.astype(float), NORMAL)(angle)
    assert np.vdot(point - IMAGE, point - START) == pytest.approx(0, abs=1e-9)
    assert np.linalg.norm(point - IMAGE) == pytest.approx(
        np.cos(angle) * np.linalg.norm(START - IMAGE)
    )
    assert np.vdot(point - IMAGE - np.cos(angle) ** 2 * (START - IMAGE), NORMAL) > 0


@pytest.mark.parametrize(("form", "straight"), [("plain", False), ("h", True)])
def test_cgba_bisects_on_the_arc_and_its_h_form_on_a_line(form, straight):
    sent = play(by_hand("cgba", IMAGE, start=START, form=form)[0], plane, 30)
    after = [each.ndim for each in sent].index(4)
    first, second = (unit(each - IMAGE) for each in sent[after + 4 : after + 6])
    assert len(sent[after]) == 30
    assert (np.vdot(first, second) > 1 - 1e-9) == straight


@pytest.mark.parametrize("name", ["surfree", "geoda", "opt", "sign_opt", "prior_opt"])
def test_a_model_that_only_uniform_noise_fools_is_still_attacked(name):
    def smooth_noise(images):
        inner = ((images > 0) & (images < 1)).flatten(1).all(dim=1)
        return (inner & (images.flatten(1).std(dim=1) > 0.25)).long()

    images = np.full((1, 3, 8, 8), 0.5, np.float32)
    assert run(name, smooth_noise, images, [0], classes=2).table["distance"].notna().all()
