"""`querybench audit`, `compare` and `export`, and `querybench.audit`."""

import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image

import querybench
import toys
from projects import Project, run_here
from querybench import QuerybenchError, cli
from querybench.cli.compare import compare
from querybench.cli.export import export
from querybench.cli.flags import as_config, in_flags
from querybench.cli.progress import so_far
from querybench.planning.plan import Plan
from querybench.reporting.statistics.intervals import Estimate
from querybench.reporting.statistics.verdicts import surviving
from querybench.reporting.tables.headline import Headline
from querybench.store.results import Results
from querybench.support.files import write_json
from querybench.support.locations import RESULTS
from querybench.support.secrets import without_secrets

MODEL = toys.Linear()
THREAT = "--norm linf --epsilon 0.05"


def config_for(flags, base=None):
    given = cli._parser().parse_args(["audit", *flags.split(), *THREAT.split()])
    return as_config(given, base or {})


def test_one_command_gives_a_verdict_a_gate_and_a_config_that_repeats_it(here):
    project = Project(here).create()
    flags = f"audit --model nets.py:Linear --checkpoint mine.pth --data photos.npz {THREAT}".split()
    done = project.command(*flags, "--budget", "60", "--min-accuracy", "90%")
    assert done.returncode == 3, done.stdout + done.stderr
    verdict, (clean, left, gate) = project.table("verdict").iloc[0], done.stdout.splitlines()[-3:]
    assert verdict["images"] == 54 and "clean accuracy 90.0% on 60 images" in clean
    assert f"{verdict['surviving_accuracy']:.1%}" in left and "White box" in left
    assert gate.startswith("FAIL") and set(project.table()["stage"].dropna()) <= {
        "scout",
        "scout_label",
        "adba",
    }
    assert project.table()["queries"].max() == 60 and len([*RESULTS.glob("jobs/*")]) == 2
    assert "54 of 54" not in so_far() and f"{verdict['surviving_accuracy']:.1%}" in so_far()
    assert Results(RESULTS).command.startswith(f"querybench {' '.join(flags)} --budget 60")
    shutil.copy(RESULTS / "config.yaml", "mine.yaml")
    assert "attack" not in project.planned()


@pytest.mark.parametrize(
    ("text", "entry"),
    [
        ("a/net.onnx", {"net": {"onnx": "a/net.onnx"}}),
        ("resnet20.pt2", {"resnet20_": {"exported": "resnet20.pt2"}}),
        ("nets.py:build", {"nets": {"module": "nets.py:build"}}),
        ("torchvision:resnet50", {"resnet50": {"torchvision": "resnet50"}}),
        ("microsoft/resnet-50", {"resnet-50": {"transformers": "microsoft/resnet-50"}}),
        ("timm/resnet18.a1_in1k", {"resnet18.a1_in1k": {"timm": "resnet18.a1_in1k"}}),
        ("http://127.0.0.1:1/a", {"service": {"url": "http://127.0.0.1:1/a"}}),
        ("resnet20", {}),
    ],
)
def test_each_form_of_model(here, text, entry):
    assert config_for(f"--model {text} --data cifar10")["models"] == entry


def test_flags_become_keys(here):
    Path("photos").mkdir()
    flags = "--model http://127.0.0.1:1 --data photos --mean 0.1,0.2,0.3 --size 8x9 --range 255"
    flags += " --classes ant,bee --header A:b:c --max-queries 9 --images 5 --surrogate resnet20"
    config = config_for(flags, {"experiments": {"audit": {"seed": 3}, "other": {}}})
    assert config["models"]["service"] == {
        "url": "http://127.0.0.1:1", "mean": ["0.1", "0.2", "0.3"], "size": ["8", "9"],
        "range": "255", "max_queries": "9", "headers": {"A": "b:c"},
    }  # fmt: skip
    assert config["datasets"] == {"photos": {"path": "photos", "classes": ["ant", "bee"]}}
    (own,) = config["experiments"].values()
    assert (own["seed"], own["images"], own["surrogate"]) == (3, "5", ["resnet20"])
    assert "take_fewer" not in own


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("93% with `mean: [0.5, 0.4], std: 0.2`, or", "93% with --mean 0.5,0.4 --std 0.2, or"),
        ("so lower `images`", "so lower --images"),
        ("models.net.std[0]: bad", "--std: bad"),
        ("experiments.audit.threats[0]: too far", "--epsilon: too far"),
        (
            "experiments.audit.targets: models.a: a `url` needs a `protocol`",
            "--model: a URL needs a --protocol",
        ),
        ("experiments.audit.dataset: datasets.a.split: none", "--split: none"),
        ("give `columns`", "give `columns` (Keys in backticks go in a --configfile.)"),
    ],
)
def test_errors_name_the_flag(message, words):
    assert in_flags(message) == words


@pytest.mark.parametrize("secret", ["Bearer hunter2", 'it\'s "hunter2" $x', "hunter2\\n"])
def test_the_stored_command_has_no_secret(here, monkeypatch, secret):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    words = ["audit", "--model", "http://me:hunter2x@127.0.0.1:1/a?key=hunter2y", *THREAT.split()]
    words += ["--data", "digits", "--protocol", "v2", "--header", f"X-Key: {secret}"]
    config = Plan(as_config(cli._parser().parse_args(words), {})).user_config
    shown = without_secrets(shlex.join(words), config)
    assert "hunter2" not in shown and "'X-Key: ${QUERYBENCH_SERVICE_X_KEY}'" in shown


def test_the_gate():
    def gate(unbroken, count, whole=True):
        left = surviving((round(0.9 * max(count, 300)), max(count, 300)), unbroken, count)
        return Headline("m", "t", 9, 0.9, max(count, 300), left, count, 0.0, whole).gate(0.4)

    assert [gate(share, 200)[0] for share in (0.7, 0.5, 0.2)] == [0, 4, 3]
    assert gate(0.7, 200, whole=False)[0] == 4
    needed = int(gate(0.5, 200)[1].split("about ")[1].split()[0].replace(",", ""))
    assert [gate(0.5, count)[0] for count in (int(0.9 * needed), needed)] == [4, 0]
    assert Headline("m", "t", 9, None, 9, Estimate(0.5, 0.4, 0.6), 9, None).gate(0.4)[0] == 0


def finished(project, name, **experiment):
    own = {"attacks": ["auto"], "images": 30, "surrogate": None, "budget": 40}
    assert not run_here(project.configure(**own | experiment).config)
    return RESULTS.rename(name)


def test_compare_counts_what_a_model_gets_wrong_as_broken(here, capsys):
    project, small = Project(here).create(), {"norm": "linf", "epsilon": 0.002}
    old = finished(project, "old", threats=small)
    new = finished(project, "new", threats=small, targets=["local"], images=20)
    assert (compare(old, new), compare(new, old), compare(old, old)) == (3, 0, 0)
    out = capsys.readouterr().out
    assert all(word in out for word in ("CLEARLY WEAKER", "clearly stronger", "Change: +0.0"))
    assert "differs" not in out
    compare(old, finished(project, "longer", threats=small, budget=50))
    assert "The budget differs: 40 before, 50 now" in capsys.readouterr().out
    with pytest.raises(QuerybenchError, match="no threat in common"):
        compare(old, finished(project, "other"))
    plan = yaml.safe_load((new / "plan.json").read_text())
    write_json(new / ".plans" / "pending", plan | {"run": ["later"]})
    with pytest.raises(QuerybenchError, match="not finished"):
        compare(old, new)


@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 0.6), ("linf", 18 / 255)])
def test_exported_files_fool_the_model_inside_the_ball(here, norm, epsilon):
    threat = {"norm": norm, "epsilon": epsilon}
    project = Project(here).create(attacks=["scout_label", "auto"], threats=threat, budget=200)
    project.config["experiments"]["mine"]["surrogate"] = None
    assert not run_here(project.config)
    (RESULTS / "examples").mkdir()
    (mine := RESULTS / "examples" / "notes.txt").write_text("mine")
    for _ in range(2):
        export(RESULTS, {})
    table, rows = pd.read_csv(RESULTS / "examples" / "examples.csv"), project.table()
    assert len(table) == rows["success_8bit"].sum() >= 0.9 * rows["success"].sum() > 10
    examples, originals = (
        np.stack([Image.open(RESULTS / "examples" / f) for f in table[key]]).transpose(0, 3, 1, 2)
        / 255
        for key in ("file", "original")
    )
    classes = [MODEL(torch.tensor(each)).argmax(dim=1).tolist() for each in (examples, originals)]
    assert classes == [table["adversarial_class"].tolist(), table["label"].tolist()]
    assert (table["label"] != table["adversarial_class"]).all() and mine.read_text() == "mine"
    assert toys.distances(examples, originals, norm).max() <= epsilon + 1e-6


@pytest.mark.parametrize("targeted", [False, True])
def test_from_python_all_images_count(targeted):
    images, labels = toys.data(MODEL, 12)
    labels[:3] = (labels[:3] + 1) % 4
    options = {"norm": "l2", "epsilon": 0.5, "budget": 80, "targeted": targeted}
    verdict = querybench.audit(MODEL, images, labels, **options)
    held = (~verdict.table["success"][3:]).sum() / 12
    assert (verdict.clean_accuracy, verdict.surviving_accuracy) == (0.75, held)
    assert verdict.surviving_low < held < verdict.surviving_high
    assert verdict.whitebox_accuracy <= held and "<img" in verdict._repr_html_()
    stages = verdict.table["stage"].notna()
    assert stages.equals(verdict.table["success"] & (verdict.table["queries"] > 0))
    assert (
        querybench.audit(lambda x: MODEL(x).argmax(1), images, labels, **options).whitebox_accuracy
        is None
    )
