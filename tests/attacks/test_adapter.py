"""Other people's loops, run as attacks."""

import random
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import torch

import querybench
from projects import EXPERIMENT, Project, run_here
from querybench import QuerybenchError
from querybench.cli.verify import verify
from querybench.planning.plan import Plan
from querybench.reporting.figures import gallery
from querybench.reporting.statistics.verdicts import Verdict
from querybench.store.results import Results
from toys import Linear, Watched, data, run

MODEL = Linear()
IMAGES, LABELS = data(MODEL)
THEIRS = """
import random

import numpy as np
import torch


def climb(model, image, label, threat, width: int = 3):
    best, score = image, model(image)[0, label]
    with torch.inference_mode():
        while True:
            noise = torch.randn(width, *image.shape[1:]) + torch.tensor(np.random.randn(1)).float()
            tried = best + random.random() * threat.epsilon * noise
            tried = (image + (tried - image).clamp(-threat.epsilon, threat.epsilon)).clamp(0, 1)
            try:
                scores = model(tried)[:, label]
            except Exception:
                continue
            if scores.min() < score:
                best, score = tried[scores.argmin(), None], scores.min()
"""
exec(THEIRS, theirs := {})
CLIMB = querybench.external(theirs["climb"])


def attacked(attack, target=MODEL, images=IMAGES, labels=LABELS, **options):
    return run(attack, target, images, labels, "linf", **{"budget": 50} | options)


def test_queries_are_counted_and_stopped_by_the_engine_and_no_thread_is_left():
    threads, watched = threading.active_count(), Watched(MODEL)
    found = attacked(CLIMB, watched, settings={"width": 4})
    assert len(watched.seen) == found.table["queries"].sum() + found.check_passes
    assert found.table["success"].any() and found.table["queries"].max() == 50
    assert {*found.table["queries"][found.table["success"]] % 4} == {0}
    assert threading.active_count() <= threads + 1 and not torch.is_inference_mode_enabled()


def test_an_image_s_draws_depend_on_neither_the_others_nor_the_caller():
    together = attacked(CLIMB).table
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(1)
    alone = attacked(CLIMB, MODEL, IMAGES[3:], LABELS[3:], indices=[3, 4, 5], batch_size=1).table
    pd.testing.assert_frame_equal(together[3:].reset_index(drop=True), alone)
    assert (random.random(), np.random.rand()) == (
        random.Random(1).random(),
        np.random.RandomState(1).rand(),
    )
    assert not together.equals(attacked(CLIMB, seed=1).table)


def test_labels_alone_a_start_and_a_returned_example():
    def halve(model, image, label, threat):
        assert model(image).tolist() == np.eye(4)[label.numpy()].tolist()
        near, far = image, threat.start
        for _ in range(8):
            fooled = model(middle := (near + far) / 2)[0, threat.target_class] == 1
            near, far = (near, middle) if fooled else (middle, far)
        return far

    images, labels = data(MODEL, 20)
    table = attacked(
        querybench.external(halve, label_only=True), MODEL, images, labels, targeted=True
    ).table
    assert (
        table["queries"].eq(9).all() and (table["adversarial_class"] == table["target_class"]).all()
    )


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (lambda model, image, label, threat: 1 / 0, "ZeroDivisionError.*test_adapter.py"),
        (lambda model, image, label, threat: model(image[0]), "takes N x 3 x 6 x 6"),
        (lambda model, image, label, threat: model((image - 0.5) / 0.2), "normalises them itself"),
        (
            lambda model, image, label, threat: model(image.requires_grad_()).sum().backward(),
            "no gradients",
        ),
        (lambda model, image, label, threat: sys.exit(0), "called exit"),
        (lambda model, image, label, threat: (image, image), "no query inside the threat"),
        (
            lambda model, image, label, threat: [model(image + 0.1)],
            r"inside the threat \(linf 0.06",
        ),
        (lambda model, image: None, r"function of \(model, image, label, threat\)"),
    ],
)
def test_faults_name_their_cause(code, cause):
    with pytest.raises(QuerybenchError, match=cause):
        attacked(querybench.external(code))


def test_code_that_ignores_the_target_class_has_tested_nothing():
    table = attacked(CLIMB, targeted=True).table
    assert (table["untested"] == ~table["success"]).all() and table["untested"].any()
    with pytest.raises(QuerybenchError, match="never looked at"):
        attacked(querybench.external(lambda model, image, label, threat: image), targeted=True)
    with pytest.raises(QuerybenchError, match=r"querybench\.external"):
        attacked(theirs["climb"])


def planned(project, attacks):
    plan = Plan(project.configure(attacks=attacks).config)
    return [cell.attack for cell in plan.cells], [cell.attack for cell in plan.stored.left_out]


def test_groups_stand_for_the_attacks_that_are_not_listed(here):
    cells, left_out = planned(Project(here).create(), ["label_attacks", {"name": "opt", "step": 1}])
    assert cells.count("opt") == 1 and {"surfree", "hopskipjump"} < {*cells}
    assert "rays" in left_out and not {"square", "scout_label"} & {*cells}
    cells, left_out = planned(Project(here), "surrogate_attacks")
    assert "scout" in cells and "pbo" not in cells + left_out


def test_external_code_and_sparse_threats_in_a_run(here):
    attacks = [{"external": "theirs.py:climb", "width": 2}, "sparse_rs"]
    threats = [{"norm": "linf", "epsilon": 0.06}, {"norm": "patch", "epsilon": 2}]
    project = Project(here).create(attacks=attacks, threats=threats, surrogate=None)
    (here / "theirs.py").write_text(THEIRS)
    assert not run_here(project.config)
    rates = project.table().groupby(["attack", "norm"])["success"].mean()
    assert rates["climb", "linf"] > 0 and rates["sparse_rs", "patch"] > 0
    assert project.table().query("attack == 'climb' and norm == 'patch'")["untested"].all()
    assert project.table()["queries"].max() == EXPERIMENT["budget"]
    results = Results(project.results)
    patched = Verdict(results.cells[-1:], [], [])
    assert "distance 2" in gallery.examples(results, patched)[0].caption
    verify(project.results, {})
