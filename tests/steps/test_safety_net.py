"""Defences and the safety net in the workflow."""

from pathlib import Path

import pandas as pd
import pytest

from projects import Project, run_here
from querybench.cli.verify import verify
from querybench.reporting.tables.defences import defence_tables
from querybench.reporting.tables.experiment import experiment_tables
from querybench.reporting.tables.survival import warnings
from querybench.steps import attacking
from querybench.store.layout import PENDING
from querybench.store.results import Results
from querybench.support.locations import RESULTS
from reports import entries

TRICK = """\
def build(floor, token=""):
    def defend(images, model, clients):
        scores = model(images)
        for client, image in zip(clients, images):
            client.memory["seen"] = client.memory.get("seen", 0) + 1
            if client.memory["seen"] == 3:
                client.refuse()
        return (scores == scores.amax(dim=1, keepdim=True)) * 5.0 + floor
    return defend
"""
DEFENDED = {"model": "mine", "defence": ["trick", "bit_depth"]}


@pytest.fixture
def project(here):
    Path("trick.py").write_text(TRICK)
    return Project(here).create()


def run(project, args=(), **experiment):
    defences = {"trick": {"module": "trick.py:build", "args": {"floor": -2} | dict(args)}}
    own = {"targets": [DEFENDED], "attacks": ["square"], "safety_net": True, "surrogate": None}
    own |= {"threats": {"norm": "linf", "epsilon": 0.12}, "budget": 300}
    assert not run_here(project.configure(config={"defences": defences}, **own | experiment).config)
    return Results(RESULTS, PENDING), pd.read_csv(RESULTS / "verdict.csv")


def test_a_trick_that_blinds_the_listed_attacks_leaves_the_headline_alone(project):
    results, verdict = run(project, targets=["mine", DEFENDED], reference=True, shards=2)
    plain, tricked = verdict.itertuples()
    assert tricked.listed_accuracy > plain.listed_accuracy + 0.3 and tricked.status == "done"
    assert tricked.surviving_accuracy <= plain.surviving_accuracy + 0.1
    assert tricked.whitebox_accuracy == pytest.approx(plain.whitebox_accuracy, abs=0.1)
    assert any("safety net brings that down" in each for each in warnings(results))

    listed, net = results.cells[1], results.nets[1]
    assert net.rows["image"].tolist() == listed.rows["image"][~listed.won].tolist()
    assert tricked.queries == listed.rows["queries"].sum() + net.rows["queries"].sum()
    assert set(project.table()["attack"]) == {"square"}
    caught = project.table("safety_net").query("target == @net.target")
    assert caught["success"].tolist() == net.won.tolist()
    by_class = experiment_tables(results.cells, results.nets)[-1]
    broken = sum(row[0].text.value * row[1].text.value for _, row in by_class.rows)
    assert broken == pytest.approx(listed.won.sum() + net.won.sum())
    row = entries(defence_tables(results)[0], "mine+trick+bit_depth")
    assert row["Refused: clean images"].text == "1"
    assert row["Refused: plain queries"].detail == "first at query 3"
    cost = 100 * (plain.clean_accuracy - tricked.clean_accuracy)
    assert row["Clean accuracy: cost"].text == f"{cost:.1f}"
    verify(RESULTS, {})


def test_another_attack_costs_the_net_no_query_and_its_rows_are_those_of_a_fresh_run(
    project, monkeypatch
):
    run(project)
    attacked, attack_images = [], attacking.attack_images
    with monkeypatch.context() as patch:
        spy = lambda attack, *rest: attacked.append(attack.name) or attack_images(attack, *rest)  # noqa: E731
        patch.setattr(attacking, "attack_images", spy)
        _, later = run(project, attacks=["square", "signhunter"])
    assert attacked == ["signhunter"]
    RESULTS.rename("before")
    assert run(project, attacks=["square", "signhunter"])[1].equals(later)


def test_a_defence_s_code_and_arguments_shape_its_jobs_and_its_secrets_are_not_stored(project):
    def folders(**args):
        return run(project, args, budget=5, safety_net=False)[0].cells[0].info.jobs[0].folder

    first = folders()
    assert first == folders() != folders(floor=1)
    Path("trick.py").write_text(TRICK.replace("5.0", "6.0"))
    assert folders() != first
    folders(token="hunter-two-is-the-key")
    stored = (path.read_bytes() for path in RESULTS.rglob("*") if path.is_file())
    assert not any(b"hunter-two" in content for content in stored)


CACHE = """\
def build(floor):
    def defend(images, model, clients):
        scores = model(images)
        for place, (client, image) in enumerate(zip(clients, images)):
            if "image" in client.memory and (image - client.memory["image"]).norm() < 3:
                scores[place] = client.memory["scores"]
            else:
                client.memory.update(image=image.clone(), scores=scores[place].clone())
        return scores
    return defend
"""


def test_a_defence_that_repeats_a_wrong_answer_has_not_withstood(project):
    Path("trick.py").write_text(CACHE)
    results, verdict = run(project, targets=[{"model": "mine", "defence": "trick"}])
    (net,), found = results.nets, verdict.iloc[0]
    left = len(net.rows) - net.won.sum() - net.rows["lucky"].sum()
    assert net.rows["lucky"].any() and found["blinded"]
    assert found["surviving_accuracy"] == pytest.approx(found["clean_accuracy"] * left / 12)
    told = " ".join(warnings(results))
    assert "count as broken" in told and ("new accounts" in told) == bool(left)
