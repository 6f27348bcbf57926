import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from querybench import QuerybenchError
from querybench.core.noise import Noise
from querybench.defences import blacklight, filters, scores
from toys import Linear, Watched, data, run

MODEL = Linear()
IMAGES, LABELS = data(MODEL)


def through(defence, rows, **settings):
    return defence(None, lambda _: torch.tensor(rows), [], **settings)


def test_rnd_moves_a_linear_margin_by_sigma_times_its_weights():
    weights, client = Noise(1).normal(3, 8, 8), Noise(0)
    noisy = filters.rnd(np.full((2000, 3, 8, 8), 0.5, np.float32), [client] * 2000, 0.02)
    assert np.tensordot(noisy, weights, 3).std() == pytest.approx(
        0.02 * np.linalg.norm(weights), 0.06
    )


@given(st.integers(1, 8))
def test_bit_depth_is_idempotent_and_8_bits_change_nothing(bits):
    once = filters.bit_depth(IMAGES, [], bits)
    assert len(np.unique(once)) <= 2**bits and np.array_equal(
        filters.bit_depth(once, [], bits), once
    )
    assert np.array_equal(filters.bit_depth(IMAGES, [], 8), IMAGES)


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize(
    ("form", "shown"), [("linear", [5, 4, 1, 11]), ("sine", [4.637, 5.637, 1.363, 10.637])]
)
def test_aaa_shows_the_paper_s_margins(form, shown, calibrated):
    rows = [[-2.0, margin, 0.0] for margin in (1.0, 2.0, 5.0, 7.0)]
    found = through(scores.aaa, rows, form=form, period=6.0, calibrated=calibrated)
    margins = -found.topk(2).values.diff()[:, 0]
    assert margins.tolist() == pytest.approx(shown, abs=0.3 if calibrated else 1e-3)


@given(st.integers(0, 999), st.sampled_from([0.001, 1, 30]), st.booleans())
def test_no_change_of_scores_changes_a_decision(seed, scale, as_probabilities):
    rows = torch.tensor(scale * np.random.default_rng(seed).normal(size=(20, 7)))
    given = (rows.softmax(dim=1) if as_probabilities else rows).tolist()
    for found in (
        through(scores.rounded, given, digits=1),
        through(scores.top_k, given, k=2),
        through(scores.aaa, given, form="linear", period=6.0, calibrated=False),
        through(scores.aaa, given, form="sine", period=6.0, calibrated=False),
    ):
        assert found.argmax(dim=1).equal(rows.argmax(dim=1))


def test_round_and_top_k_show_what_they_say():
    shares = [[0.123, 0.6, 0.277]]
    assert through(scores.rounded, shares, digits=1).exp()[0].tolist() == pytest.approx(
        [0.1, 0.6, 0.3]
    )
    assert through(scores.top_k, shares, k=2).exp()[0].tolist() == pytest.approx([0, 0.6, 0.277])


@pytest.mark.parametrize(("sigma", "expected"), [(0, 50), (0.001, 45), (0.02, 7)])
def test_blacklight_s_fingerprints_overlap_as_its_formula_says(sigma, expected):
    noise, shared = Noise(0), []
    for _ in range(30):
        image, salt = 0.2 + 0.6 * noise.uniform(3, 32, 32), 255 * noise.uniform(3072)
        prints = (
            blacklight.fingerprint(x, salt)
            for x in (image, image + sigma * noise.normal(3, 32, 32))
        )
        shared.append(len(np.intersect1d(*prints)))
    assert np.mean(shared) == pytest.approx(expected, abs=2.5)


def test_a_refused_query_counts_and_is_no_success_and_never_reaches_the_model():
    def after_five(images, model, clients):
        for client in clients:
            client.memory["seen"] = client.memory.get("seen", 0) + 1
            if client.memory["seen"] > 5:
                client.refuse()
        return model(images)

    plain = run("square", MODEL, IMAGES, LABELS).table
    result = run("square", target := Watched(MODEL), IMAGES, LABELS, defence=after_five)
    table, early = result.table, plain["first_success"].fillna(999) <= 5
    assert 0 < early.sum() < plain["success"].sum() and table["success"].tolist() == early.tolist()
    assert table[~early][["queries", "refused", "first_refused"]].eq([150, 145, 6]).all(axis=None)
    assert len(target.seen) == (table["queries"] - table["refused"]).sum() + result.check_passes


def test_an_image_that_is_always_refused_is_untested():
    def closed(images, model, clients):
        for client in clients:
            client.refuse()
        return model(images)

    assert run("square", MODEL, IMAGES, LABELS, defence=closed).table["untested"].all()


def remembering(images, model, clients):
    """Reads all state before it writes any, and draws in two rounds."""
    shifts = [client.memory.get("shift", 0.0) + client.rng.normal(0, 1e-3) for client in clients]
    output = model(images + torch.tensor(shifts).float().view(-1, 1, 1, 1))
    for client, row in zip(clients, output, strict=True):
        client.memory["shift"] = 1e-3 * row[0].item()
        if client.rng.random() < 0.05:
            client.refuse()
    return output


@pytest.mark.parametrize("name", ["nes", "hopskipjump", "apgd"])
def test_state_and_noise_are_the_same_at_any_batch_size(name):
    defence = [remembering, "blacklight" if name == "nes" else "rnd", remembering]
    first, *others = (
        run(name, MODEL, IMAGES, LABELS, defence=defence, batch_size=size, budget=120)
        for size in (1, 7, 64)
    )
    assert first.table["refused"].any()
    for other in others:
        assert other.table.equals(first.table) and np.array_equal(other.examples, first.examples)


def in_numpy(images, model, clients):
    return model(torch.from_numpy(np.round(images.numpy() * 63) / 63)).softmax(dim=1).numpy()


MASKS = {
    "labels": lambda images, model, _: model(images).argmax(dim=1),
    "scrambled": lambda x, model, _: (z := model(x)).sin() + 3 * (z == z.amax(1, keepdim=True)),
    "mirrored and rounded": lambda x, model, _: model((x.flip(3) * 63).round().flip(3) / 63),
    "in NumPy": in_numpy,
    "repeated": lambda x, model, _: model(x.repeat(2, 1, 1, 1)).view(2, len(x), -1).mean(dim=0),
    "built in": ["bit_depth", "aaa", "round"],
}


@pytest.mark.parametrize("defence", MASKS.values(), ids=MASKS)
def test_the_white_box_sees_through(defence):
    options = {"norm": "linf", "epsilon": 0.15}
    assert run("apgd", MODEL, IMAGES, LABELS, **options).table["success"].all()
    assert run("apgd", MODEL, IMAGES, LABELS, defence=defence, **options).table["success"].all()


def test_the_white_box_follows_a_change_of_the_input_backwards():
    def mirrored(images, model, _):
        return model((images.flip(3) * 255).round() / 255)

    options = {"norm": "linf", "epsilon": 0.15, "defence": mirrored}
    table = run("apgd", MODEL, IMAGES[..., ::-1].copy(), LABELS, **options).table
    assert table["first_success"].max() <= 4


def one_history_for_all(images, model, clients, seen=set()):  # noqa: B006
    for image, client in zip(images, clients, strict=True):
        if (key := image.numpy().tobytes()) in seen:
            client.refuse()
        seen.add(key)
    return model(images)


@pytest.mark.parametrize(
    ("defence", "words"),
    [
        (lambda x, model, _: model(x)[1:], "a row for each"),
        (lambda x, model, _: model(x)[:, :2], "2 scores for each image, but the model has 4"),
        (lambda x, model, _: model(x) * np.nan, "NaN"),
        (lambda x, model, _: model(x[0]), "not N x C x H x W"),
        (lambda x, model, _: 1 / 0, "failed: ZeroDivisionError"),
        (lambda x, model: model(x), r"a function of \(images, model, clients\)"),
        (one_history_for_all, "one client for what another sent"),
        ([lambda x, model, _: model(x.repeat(2, 1, 1, 1)), "aaa"], "each one's client too"),
        ("blacklite", "blacklight"),
        ({"kind": "rnd", "bits": 3}, "no setting of rnd; it has sigma"),
        ({"module": "a.py:b", "strength": 3}, "strength"),
    ],
)
def test_a_faulty_defence_is_named(defence, words):
    with pytest.raises(QuerybenchError, match=words):
        run("square", MODEL, IMAGES, LABELS, defence=defence)
