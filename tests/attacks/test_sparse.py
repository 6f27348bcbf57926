"""The l0 and patch threats, and Sparse-RS."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from querybench import QuerybenchError
from querybench.authoring import Query, attack
from querybench.core.regions import region_around
from querybench.core.threat import Threat
from toys import Linear, as_scores, by_hand, data, distances, play, run


@given(st.integers(0, 999), st.sampled_from(["l0", "patch"]), st.floats(0, 0.2))
def test_distances_count_places_whatever_the_channel(seed, norm, share):
    rng = np.random.default_rng(seed)
    clean = rng.random((3, 5, 9), np.float32)
    images = np.where(rng.random((4, *clean.shape)) < share, clean + np.float32(1e-6), clean)
    found = region_around(clean, norm, 3).distance(images)
    assert found.tolist() == distances(images, clean, norm).tolist()


@pytest.mark.parametrize(
    ("norm", "epsilon"),
    [("l0", 1), ("l0", 7), ("l0", 99), ("patch", 1), ("patch", 4), ("patch", 99)],
)
def test_every_query_obeys_the_threat(norm, epsilon):
    clean = np.full((3, 6, 9), 0.5, np.float32)
    weights = np.random.default_rng(0).normal(size=clean.shape)
    search, _ = by_hand("sparse_rs", clean, norm, epsilon, horizon=200)
    sent = np.array(play(search, as_scores(lambda x: np.vdot(weights, x - clean) / 99), 200))
    assert distances(sent, clean, norm).tolist() == [min(epsilon, 54 if norm == "l0" else 6)] * 200
    assert np.isin(sent, (0, 0.5, 1)).all() and len(np.unique(sent, axis=0)) > 30


def test_l0_finds_the_pixels_that_matter_most():
    rng = np.random.default_rng(0)
    clean, weights = rng.uniform(0.2, 0.8, (1, 5, 5)).astype("f"), rng.normal(size=(1, 5, 5))
    search, _ = by_hand("sparse_rs", clean, "l0", 3)
    sent = np.array(play(search, as_scores(lambda x: np.vdot(weights, x - clean) / 9), 1500))
    gains = np.sort(np.maximum(weights * (1 - clean), -weights * clean), axis=None)
    assert np.tensordot(sent - clean, weights, 3).max() == pytest.approx(gains[-3:].sum())


def test_one_pixel_too_many_is_no_success():
    @attack(norms=("l0",))
    def two_pixels(task):
        image = task.image.copy()
        image[0, 0, :2] = 1 - image[0, 0, :2].round()
        yield Query(image)

    images, labels = data(Linear(), 40, spread=0.1)
    within, beyond = (
        run(two_pixels, Linear(), images, labels, "l0", epsilon=n).table for n in (2, 1)
    )
    assert within["distance"].dropna().eq(2).all() and within["success"].any()
    assert not beyond["success"].any()


def test_sparse_radii_are_whole_numbers():
    assert Threat(norm="L0", epsilon=20).title == "l0 20, untargeted"
    with pytest.raises(QuerybenchError, match="whole number"):
        run("sparse_rs", Linear(), *data(Linear()), "patch", epsilon=8 / 255)
