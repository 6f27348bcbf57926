"""Each figure of the report, on cases small enough to work out by hand."""

import itertools
from functools import partial
from math import inf

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from querybench.reporting.figures import plots
from querybench.reporting.statistics import intervals, paired, verdicts
from querybench.reporting.statistics.measures import by_queries, measures
from querybench.reporting.tables import claims, experiment, paper, survival
from reports import L2, entries, stored

pytestmark = pytest.mark.usefixtures("here")


def table(results, name):
    found = experiment.experiment_tables(results.cells) + paper.paper_tables(results, results.cells)
    return next(each for each in found if each.name == name)


@given(st.integers(1, 200), st.floats(0, 1))
def test_the_interval_of_a_share_is_scipy_s_exact_one(count, share):
    expected = stats.binomtest(round(share * count), count).proportion_ci(method="exact")
    assert intervals.share_bounds(round(share * count), count) == pytest.approx(expected, abs=1e-6)


@given(st.integers(1, 5000))
def test_an_interval_of_none_or_all_reaches_its_end(count):
    ends = intervals.share_bounds(0, count)[0], intervals.share_bounds(count, count)[1]
    assert ends == (0, 1)


def test_intervals_of_mean_and_median():
    values, images = np.arange(1.0, 11), np.arange(10)
    # The median's ranks are 2 and 9.
    assert intervals.median(values, images) == (5.5, 2, 9)
    assert intervals.median(values[:5], images[:5]) == (3, None, None)
    assert intervals.mean(values, images) == (5.5, None, None)
    for statistic in (partial(intervals.mean, most=10), intervals.median):
        assert statistic(values.repeat(3), images.repeat(3)) == pytest.approx(
            statistic(values, images)
        )


@given(st.integers(2, 60), st.floats(0, 1))
def test_the_interval_of_a_mean_of_0s_and_1s_is_the_exact_one(count, share):
    values = (np.arange(count) < share * count).astype(float)
    expected = intervals.share_bounds(values.sum(), count)
    assert intervals.mean(values, np.arange(count), 1)[1:] == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("count", [20, 100])
def test_the_interval_of_a_mean_holds_for_heavy_tails(count):
    """As for SWITCH: a median of 5, and two images in 1,000 that make up most of the mean."""
    rng = np.random.default_rng(0)
    counts = np.r_[np.ceil(rng.lognormal(1.6, 1.2, 998)), 10_000, 10_000]
    found = [intervals.mean(rng.choice(counts, count), np.arange(count), 10_000) for _ in range(99)]
    assert np.mean([each.low <= counts.mean() <= each.high for each in found]) >= 0.95


def test_the_sign_test_is_exact():
    found = paired.sign_contrast(pd.Series([2.0] * 7 + [0]), pd.Series([1.0] * 8))
    assert found.p == pytest.approx(18 / 256)


@pytest.mark.parametrize("count", [9, 17])
def test_sign_flips_agree_with_counting_them_all(count):
    differences = (
        np.random.default_rng(1).lognormal(0, 1.5, count) * np.r_[-1, -1, [1] * (count - 2)]
    )
    sums = np.array([*itertools.product((-1, 1), repeat=count)]) @ differences
    exact = np.mean(np.abs(sums) >= abs(differences.sum()) - 1e-9)
    found = paired.contrast(pd.Series(differences), pd.Series(np.zeros(count)))
    assert found.p == pytest.approx(
        exact, abs=3 * (exact / paired.FLIPS) ** 0.5 * (count > 13) + 1e-9
    )


def test_paired_tests_and_their_correction():
    first, second = pd.Series([2.0] * 9 + [7], range(10)), pd.Series([1.0] * 9, range(9))
    # Of the 512 ways to flip nine equal differences, 2 are as extreme.
    assert paired.contrast(first, second) == (2, 1, 9, 1, 2 / 512, 9, 0)
    assert paired.contrast(first, first).p == 1
    assert paired.sign_contrast(pd.Series([inf, inf, 1]), pd.Series([inf, 1, 2])).lead == 0
    corrected = paired.holm([paired.Contrast(0, 0, 0, 0, p, 0, 0) for p in (0.04, 0.01, 0.03)])
    assert [each.p for each in corrected] == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        ([2, 4, 30, inf], [0.75, 12, 4, 34, 17]),
        ([inf, inf], [0, None, None, 100, 100]),
        ([7], [1, 7, 7, 7, 7]),
    ],
)
def test_success_and_queries(needs, expected):
    found = measures(stored({"square": needs}).cells[0])
    names = [
        "success_rate",
        "mean_queries",
        "median_queries",
        "mean_queries_all",
        "median_queries_all",
    ]
    assert [found[name] and found[name].value for name in names] == expected


def test_an_attack_that_mostly_fails_is_not_ranked_cheapest():
    needs = {"no_switch": [1] + [inf] * 19, "square": [50, 52] * 10, "switch": [53, 50] * 10}
    ranks = by_queries(stored(needs).cells)
    found = {cell.attack: (rank.place, rank.clear) for cell, rank in ranks.items()}
    assert found == {"square": (1, False), "switch": (2, False), "no_switch": (3, True)}


def test_surviving_accuracy_joins_black_box_attacks():
    needs = {"square": [5, 50, inf, inf], "switch": [inf, 1, 99, inf], "pgd": [1] * 4, "rgf": None}
    results = stored(needs)
    row = list(entries(survival.survival_tables(results)[0], "resnet20").values())
    # 16 of 20 are right; two of four survive 10 queries, and one survives 100.
    assert [entry.text for entry in row] == ["80.0%", "4", "40.0%", "20.0%", "0.0%", "square"]
    assert row[1].detail == "1 of 3 attacks missing"
    assert "1 of 4 results are missing" in " ".join(survival.warnings(results))
    assert entries(table(results, "queries"), "rgf")["Mean queries: resnet20"].text == "missing"
    ends = [stats.binomtest(*each).proportion_ci(0.975) for each in ((16, 20), (2, 4))]
    assert verdicts.surviving((16, 20), 0.5, 4) == pytest.approx((0.4, *np.prod(ends, axis=0)))


def test_rows_of_one_target_on_other_images_name_their_experiments():
    others = {"few": {"images": 2}, "blind": {"attacks": ["square"]}}
    results = stored({"switch": [1, 2, 3], "square": [4, 5, 6]}, others=others)
    heads = [heads[2] for heads, _ in survival.survival_tables(results)[0].rows]
    assert heads == ["cifar10 (test, blind)", "cifar10 (few)"]
    assert not survival.warnings(results)


def test_a_row_with_no_surrogate_behind_it_is_warned_of():
    threats = [L2, {"norm": "linf", "epsilon": 0.1}]
    others = {"blind": {"attacks": ["square"], "threats": threats}}
    (warning,) = survival.warnings(stored({"switch": [1], "square": [4]}, others=others))
    assert warning.startswith("No surrogate model guided the attacks in 'blind'")


def test_distances_count_an_image_with_no_example_as_infinite():
    # Generated curves are the root of need over queries.
    results = stored({"lhs_ba": [25, 100, inf], "boundary": [25, inf, inf]})
    distances = table(results, "distance")
    assert [entry.text for entry in entries(distances, "lhs_ba").values()] == ["1", "1"]
    assert [entry.text for entry in entries(distances, "boundary").values()] == ["∞", "2"]
    assert results.cells[0].distances([0, 1, 100])[0].tolist() == [inf, 5, 0.5]


def test_spread_over_seeds():
    results = stored({("square", 0): [10, 20], ("square", 1): [30, inf]}, seed=[0, 1])
    found = entries(table(results, "seeds"), "square").values()
    assert [(e.text, e.detail) for e in found] == [("75.0%", "± 35.4%"), ("40", "± 35.4")]


def test_targets_are_compared_on_shared_images_and_classes_apart():
    needs = {("square", "resnet20"): [10] * 10 + [inf] * 2, ("square", "resnet56"): [inf] * 12}
    results = stored(needs, targets=["resnet20", "resnet56"])
    results.cells[1].rows["image"] += 2
    found = [entry.text for entry in entries(table(results, "targets"), "resnet20").values()]
    assert found == ["10", "80.0%", "0.0%", "28", "100", "resnet56"]
    by_class = table(results, "classes-resnet20")
    assert [entry.text for entry in entries(by_class, "1").values()] == ["2", "50.0%"]
    assert entries(table(results, "costs"), "square")["8-bit success: resnet20"].text == "41.7%"


def test_curves_and_histograms():
    (cell,) = stored({"square": [1, 10, 11, 100, inf]}).cells
    assert plots.success_curve(cell, np.array([1, 10, 99, 100]))[1].tolist() == [0.2, 0.4, 0.6, 0.8]
    ends, shares, _ = plots.histogram(cell, None)
    assert ends.tolist() == [1, 2, 5, 10, 20, 50, 100, inf]
    assert shares == pytest.approx([0.2, 0, 0, 0.2, 0.2, 0, 0.2, 0.2])


@given(st.integers(1, 10**6))
def test_round_budgets_rise_to_the_budget(budget):
    found = plots.round_budgets(budget)
    assert (found[0], found[-1]) == (1, budget) and found == sorted(set(found))


@pytest.mark.parametrize(
    ("needs", "text"), [([5, inf, inf], ">100"), ([5, inf], ">100"), ([5, 100, inf], "100")]
)
def test_a_median_among_the_failures_is_more_than_the_budget(needs, text):
    row = entries(table(stored({"square": needs}), "queries"), "square")
    assert row["Median queries: resnet20"].text == text


def test_switch_ratios_pool_all_iterations():
    results = stored({"switch": [1, 2]}, paper="CIFAR-10", targets=["wrn28_cifar10"])
    counts = {"iterations": [10, 90], "switches": [0, 50], "unprojected_beats_last": [0, 10]}
    for name in ("unprojected_beats_forward", "backward_beats_last", "backward_beats_forward"):
        counts[name] = [0, 25]
    results.cells[0].rows[list(counts)] = pd.DataFrame(counts)
    found = list(entries(table(results, "switching"), "switch").values())
    assert [(e.text, e.detail) for e in found[:2]] == [
        ("50.0%", "paper 60.5%"),
        ("20.0%", "paper 60.4%"),
    ]


def test_ours_beside_the_paper_s_says_what_differs():
    results = stored({"switch": [3, 5]}, paper="CIFAR-10", targets=["wrn28_cifar10", "resnet20"])
    beside = table(results, "paper")
    row = entries(beside, "switch")
    assert (
        row["Mean, over successes: wrn28_cifar10"].text,
        row["Mean, over successes: wrn28_cifar10"].detail,
    ) == ("4", "paper 139")
    assert row["Mean, failures at the budget: resnet20"].detail == "paper 371\N{EN DASH}1,442"
    for remark in ("The budget is 100", "resnet20 is not in the paper", "not the paper's"):
        assert remark in " ".join(beside.notes)


def test_claims_hold_fail_or_are_too_close():
    needs = {"switch": [5] * 20, "no_switch": [inf] * 20, "switch_rgf": [60] * 20, "rgf": [51] * 20}
    found = [row[0].text for _, row in claims.claim_tables(stored(needs))[0].rows]
    assert found[:5] == [
        "holds",
        "too close to call",
        "does not hold",
        "tested in part: holds against the rivals that ran",
        "not tested in this run",
    ]


def test_a_claim_about_1000_queries_is_not_judged_on_fewer():
    needs = {"lhs_ba": [5] * 20, "hopskipjump": [50] * 20, "boundary": [60] * 20}
    final, early = (row[0] for _, row in claims.claim_tables(stored(needs))[0].rows[7:9])
    assert (final.text, early.text) == ("holds", "not tested in this run")
    assert early.detail == "the budget is under 1,000"


def test_a_verdict_against_the_medians_shows_the_images_behind_it():
    needs = {"lhs_ba": [*range(10, 29), 99, 99], "hopskipjump": [*range(11, 30), 1, 1]}
    _, (ours, rival, verdict) = claims.claim_tables(stored(needs))[1].rows[0]
    assert float(ours.text) > float(rival.text) and verdict.text == "holds"
    assert (ours.detail, rival.detail) == (
        "lhs_ba; better on 19 of 21",
        "hopskipjump; better on 2 of 21",
    )
