"""What each change reruns, by the jobs that Snakemake plans."""

import os
import shutil

import numpy as np
import pytest

from projects import EXPERIMENT, Project

TABLES = {"aggregate": 1, "report": 1}
EVERYTHING = {"sample": 1, "check": 1, "attack": 2} | TABLES


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished")).create().own_workflow()
    project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    return Project(shutil.copytree(finished.folder, tmp_path / "copy")).own_workflow()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"attacks": ["switch", "square", "rgf"]}, {"attack": 1}),
        ({"attacks": ["switch", {"name": "square", "share": 0.1}]}, {"attack": 1}),
        ({"attacks": [{"name": "square", "label": "renamed"}]}, {}),
        ({"name": "renamed"}, {}),
        ({"shards": 3}, {}),
        ({"seed": [0, 1]}, {"attack": 2}),
        ({"threats": [*EXPERIMENT["threats"], {"norm": "linf", "epsilon": 0.1}]}, {"attack": 2}),
        ({"targets": ["mine", "other"]}, {"sample": 1, "check": 1, "attack": 2}),
    ],
)
def test_a_change_of_config(project, change, expected):
    assert project.configure(**change).planned() == expected | TABLES


LIBRARY = "checkout/workflow/querybench"


@pytest.mark.parametrize(
    ("file", "before", "after", "expected"),
    [
        (
            f"{LIBRARY}/attacks/score/square.py",
            "@attack(",
            "@attack(version=99, ",
            {"attack": 1} | TABLES,
        ),
        (f"{LIBRARY}/attacks/score/square.py", "REDRAWS = ", "# A remark.\nREDRAWS = ", {}),
        (f"{LIBRARY}/engine/episode.py", "class Episode", "# A remark.\nclass Episode", {}),
        (f"{LIBRARY}/versions.py", "ENGINE = ", "ENGINE = 1 + ", {"attack": 2} | TABLES),
        (f"{LIBRARY}/versions.py", "SAMPLING = ", "SAMPLING = 1 + ", EVERYTHING),
        (f"{LIBRARY}/reporting/figures/charts.py", "def laid", "EDITED = 1\ndef laid", TABLES),
        ("checkout/report/report.html.j2", "<header", "<!-- -->\n<header", {"report": 1}),
        ("nets.py", "class", "# A remark.\nclass", {}),
    ],
)
def test_a_change_of_source(project, file, before, after, expected):
    text = (path := project.folder / file).read_text()
    assert before in text
    path.write_text(text.replace(before, after))
    assert project.planned() == expected


@pytest.mark.parametrize(
    ("model", "expected"), [("mine", EVERYTHING), ("local", {"check": 1, "attack": 1} | TABLES)]
)
def test_a_change_of_weights(project, model, expected):
    shutil.copy(project.folder / "other.pth", project.folder / f"{model}.pth")
    assert project.planned() == expected


def test_a_change_of_data(project):
    with np.load(project.folder / "photos.npz") as data:
        images, labels = data["x"], data["y"]
    np.savez(project.folder / "photos.npz", x=images[1:], y=labels[1:])
    assert project.planned() == EVERYTHING


def test_new_times_with_the_same_content_rerun_no_job(project):
    for path in project.folder.glob("*.*"):
        os.utime(path)
    assert project.planned() == {}
    for path in project.workflow.rglob("*"):
        os.utime(path)
    assert project.planned() == TABLES


def test_going_back_to_an_earlier_config_gives_its_csvs_again(project):
    before = (project.results / "images.csv").read_bytes()
    project.configure(attacks=["switch"]).run()
    assert set(project.table()["attack"]) == {"switch"}
    assert project.configure().planned() == TABLES
    project.run()
    assert (project.results / "images.csv").read_bytes() == before


def test_a_forced_rerun_attacks_afresh_and_gives_the_same_bytes(project):
    before = {name: (project.results / name).read_bytes() for name in ("images.csv", "summary.csv")}
    timings = project.table("timings")["seconds"]
    project.run("--forcerun", "attack")
    assert (project.table("timings")["seconds"] != timings).all()
    assert {name: (project.results / name).read_bytes() for name in before} == before
