"""The headline, as verdict.csv and the first screen give it."""

import json
from math import inf
from pathlib import Path

import pandas as pd
import pytest

from generated import write_results
from querybench.reporting.aggregate import write_tables
from querybench.reporting.statistics.verdicts import verdicts
from querybench.reporting.tables import survival
from querybench.store.results import Results
from reports import L2, entries, stored

pytestmark = pytest.mark.usefixtures("here")


def verdict(results):
    write_tables(results)
    return pd.read_csv("results/verdict.csv").iloc[0]


def test_the_columns():
    found = verdict(stored({"square": [5, 50, inf, inf], "pgd": [1, 1, 1, inf]}))
    assert found.drop(["surviving_low", "surviving_high"]).to_dict() == {
        "blinded": False, "listed_accuracy": 0.4,
        "experiment": "test", "target": "resnet20", "threat": "l2 1.0, untargeted", "norm": "l2",
        "epsilon": 1.0, "targeted": False, "budget": 100, "images": 4, "status": "done",
        "clean_accuracy": 0.8, "surviving_accuracy": 0.4, "whitebox_accuracy": 0.2, "queries": 255,
    }  # fmt: skip
    assert found["surviving_low"] < 0.4 < found["surviving_high"]


def test_a_figure_that_was_still_falling_is_told():
    falling, flat = (
        verdicts(stored({"square": [5, last, inf, inf]}))[0].still_falling() for last in (80, 50)
    )
    assert "60.0% after 50 queries" in falling and not flat


def test_an_attack_on_fewer_images_is_not_diluted():
    results = stored({"square": [inf] * 20, "lhs_ba": [9, 9, 9, inf]}, label_images=4)
    assert verdict(results)[["surviving_accuracy", "images"]].tolist() == [0.2, 4]
    row = entries(survival.survival_tables(results)[0], "resnet20")
    assert row["Accuracy left at a budget of: 100"].text == "20.0%"


def test_nor_does_it_hide_what_another_broke_on_more():
    results = stored({"square": [inf] * 4 + [1] * 16, "lhs_ba": [inf] * 4}, label_images=4)
    assert verdict(results)[["surviving_accuracy", "images"]].tolist() == pytest.approx([0.16, 20])


def test_a_missing_seed_dilutes_nothing():
    needs = {"square": [inf] * 4, ("rgf", 0): [1] * 4, ("rgf", 1): None}
    found = verdict(stored(needs, seed=[0, 1]))
    assert found[["surviving_accuracy", "status"]].tolist() == [0, "partial"]


@pytest.mark.parametrize("untested", [2, 4])
def test_an_image_with_no_start_is_untested_and_has_not_withstood(untested):
    stored({"lhs_ba": [inf, inf, 9, inf]}, threats=[L2 | {"targeted": True}])
    (path,) = Path("results").glob("jobs/*/*/rows.jsonl")
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    for row in rows[:untested]:
        row |= {"untested": True, "success": False, "queries": 0, "first_success": None}
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    found = verdict(results := Results(Path("results")))
    summary = pd.read_csv("results/summary.csv").iloc[0]
    assert (summary["untested"], len(pd.read_csv("results/images.csv"))) == (untested, 4)
    assert f"could not test {untested} of 4" in " ".join(survival.warnings(results))
    if untested == 4:
        assert found["status"] == "partial" and pd.isna(found["surviving_accuracy"])
        assert survival.survival_tables(results)[0].rows[0][1][2].text == "untested"
    else:
        assert (found["surviving_accuracy"], summary["success_rate"]) == (0.4, 0.5)


@pytest.mark.parametrize(
    ("black", "white", "words"),
    [(1, 9, "weaker than the black-box figure"), (9, 1, "masked"), (5, 6, None)],
)
def test_the_reference_stands_beside_the_headline_and_in_no_table(black, white, words):
    needs = {
        "square": [1] * black + [inf] * (10 - black),
        "apgd": [250] * white + [inf] * (10 - white),
    }
    results = stored(needs, attacks=["square"], reference=True)
    assert verdict(results)["whitebox_accuracy"] == pytest.approx(0.8 - 0.08 * white)
    assert {*pd.read_csv("results/summary.csv")["attack"]} == {"square"}
    assert {*pd.read_csv("results/images.csv")["attack"]} == {"square"}
    told = [each for each in survival.warnings(results) if "white-box" in each]
    assert [words in each for each in told] == [True] * bool(words)
    assert ("keeps" in Path("results/summary.txt").read_text()) == bool(words)


def test_a_target_with_no_gradients_has_no_reference():
    labels = {
        "labels": {"pytorchcv": "resnet20_cifar10", "checkpoint": __file__, "labels_only": True}
    }
    results = stored({"boundary": [1]}, labels, reference=True, targets=["labels"])
    found = verdict(results)
    assert found["status"] == "done" and pd.isna(found["whitebox_accuracy"])


def test_what_is_broken_at_a_small_radius_is_broken_at_a_larger_one():
    needs = {0.5: [1, inf, inf, inf], 1.0: [inf, 1, inf, inf], 2.0: [inf] * 4}
    own = {"dataset": "cifar10", "targets": "resnet20", "attacks": "square", "images": 4}
    own |= {"threats": [{"norm": "l2", "epsilon": [2.0, 0.5, 1.0]}, {"norm": "linf", "epsilon": 1}]}
    write_results(
        {"experiments": {"test": own | {"safety_net": False}}},
        lambda cell, _: needs[cell.goal.epsilon if cell.goal.norm == "l2" else 2.0],
    )
    write_tables(Results(Path("results")))
    found = pd.read_csv("results/verdict.csv")
    assert found["surviving_accuracy"].tolist() == pytest.approx([0.4, 0.6, 0.4, 0.8])
    assert found["whitebox_accuracy"].tolist() == found["surviving_accuracy"].tolist()
    assert pd.read_csv("results/summary.csv")["success_rate"].tolist() == [0, 0.25, 0.25, 0]
