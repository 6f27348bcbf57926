"""Kills, a full disk, failed jobs and edits in mid-run."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path
from subprocess import TimeoutExpired

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from projects import Project, finish, kill, wait_for
from querybench.engine import scheduler
from querybench.planning.plan import Plan
from querybench.steps import attacking
from querybench.store.images import ImageFile
from querybench.store.layout import latest_fingerprints
from querybench.store.shards import Journal, read_rows

PACED = {"attacks": ["paced.py:paced"], "threats": [{"norm": "l2", "epsilon": 0.01}], "budget": 20}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished")).create(config={"batch_size": 2}, **PACED)
    project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    """Sampled, but not yet attacked."""
    project = Project(shutil.copytree(finished.folder, tmp_path / "copy"))
    shutil.rmtree(project.results / "jobs")
    (project.folder / "opened.txt").unlink()
    return project.configure(config={"batch_size": 2}, **PACED)


def opened(project):
    path = project.folder / "opened.txt"
    return len(path.read_text().splitlines()) if path.exists() else 0


def test_after_sigkill_the_same_command_attacks_only_the_rest(project, finished):
    process = project.start(PACE="0.01")
    wait_for(lambda: project.stored_rows() >= 4, process)
    kill(process)
    kept, before = project.stored_rows(), opened(project)
    assert kept < 12
    project.run()
    assert opened(project) - before == 12 - kept
    pd.testing.assert_frame_equal(project.table(), finished.table())


def test_ctrl_c_says_how_to_go_on(project, finished):
    # Tests that run in the background would pass on a SIGINT that is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = project.start(PACE="0.02")
    wait_for(lambda: project.stored_rows() >= 2, process)
    os.killpg(process.pid, signal.SIGINT)
    assert "The same command goes on" in finish(process)
    project.run()
    pd.testing.assert_frame_equal(project.table(), finished.table())


def test_a_label_only_job_that_is_killed_again_and_again_completes(project):
    """Each start gets the time for about three images, though a batch would hold all twelve."""
    (project.folder / "slow.py").write_text(
        "import time, nets\nclass Slow(nets.Linear):\n    def forward(self, images):\n"
        "        time.sleep(len(images) / 1000)\n        return super().forward(images)"
    )
    slow = {"mine": {"module": "slow.py:Slow", "checkpoint": "mine.pth"}}
    project.configure(
        config={"batch_size": 16, "models": slow},
        surrogate=None,
        **PACED | {"attacks": ["paced.py:paced_label"], "images": 12, "budget": 200},
    )
    kills = 0
    while True:
        assert kills < 9
        process, before = project.start(), opened(project)
        wait_for(lambda before=before: opened(project) > before, process)
        try:
            process.communicate(timeout=1.0)
            break
        except TimeoutExpired:
            kill(process)
            kills += 1
        if project.stored_rows() == 12:
            break
    project.run()
    assert kills >= 3
    assert project.table()["image"].is_unique and len(project.table()) == 12


@pytest.mark.parametrize("file", ["rows.jsonl", "examples.npy"])
def test_a_full_disk_loses_only_the_image_being_written(project, finished, monkeypatch, file):
    monkeypatch.chdir(project.folder)
    plan = Plan(project.config, latest_fingerprints())
    (step,), output = plan.steps.by_name["attack"].values(), Path(plan.results[0])
    output.parent.mkdir(parents=True)
    add = Journal.add

    def add_until_full(journal, place, row, example):
        if len(journal.rows) < 5:
            return add(journal, place, row, example)
        with (output.parent / file).open("ab" if file == "rows.jsonl" else "r+b") as cut:
            cut.seek(128 + place * example.nbytes)
            cut.write(b'{"place": 5, "cr')
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Journal, "add", add_until_full)
    with pytest.raises(OSError, match="No space"):
        attacking.run_shard(step.spec, output)
    before = opened(project)
    project.run()
    assert opened(project) - before == 7
    pd.testing.assert_frame_equal(project.table(), finished.table())


@given(cut=st.integers(0, 150), spoilt=st.none() | st.integers(0, 2))
def test_a_journal_keeps_only_whole_rows_with_whole_examples(tmp_path_factory, cut, spoilt):
    folder, example = tmp_path_factory.mktemp("journal"), np.ones((1, 2, 2))
    journal = Journal(folder, "a", 3, example.shape)
    for place in range(3):
        journal.add(place, {"image": place}, example)
    whole = (folder / "rows.jsonl").read_bytes()
    (folder / "rows.jsonl").write_bytes(whole[:cut])
    if spoilt is not None:
        ImageFile(folder / "examples.npy").write(spoilt, 0 * example)
    kept = min(whole[:cut].count(b"\n"), 3 if spoilt is None else spoilt)
    assert list(Journal(folder, "a", 3, example.shape).rows) == list(range(kept))
    assert len(read_rows(folder)) == kept
    assert not Journal(folder, "other settings", 3, example.shape).rows


def test_unfinished_images_hold_a_bounded_amount_of_work():
    class Model:
        batch_size, rate, passes, overlaps, patience = 64, 1.0, 0, False, 0
        device, on_gpu, whole_requests = torch.device("cpu"), False, False

        def portion(self, rows):
            return min(rows, 64)

        def submit(self, batch, owners):
            self.passes += len(batch)
            return lambda: batch

    def episode():
        for _ in range(100):
            yield scheduler.Call(model, np.zeros((1, 1)), None)

    model, limits = Model(), scheduler.Limits(10**6, at_risk=150, worst_case=100)
    ended = scheduler.Scheduler(limits, "test").run(episode() for _ in range(64))
    at_risk = [model.passes - 100 * done for done, _ in enumerate(ended)]
    assert len(at_risk) == 64 and max(at_risk) <= 2 * 150 + 64


def test_a_failed_job_leaves_a_report_of_the_rest_with_the_gap_marked(project):
    project.configure(**PACED | {"attacks": ["paced.py:paced", "square"]})
    output = project.run(BREAK="1", fails=True)
    assert "broken on purpose\n  (in results/logs" in output and "with the gaps marked" in output
    assert project.table("summary")["status"].tolist() == ["missing", "done"]
    assert "1 of 2 results are missing" in (project.results / "report.html").read_text()
    assert project.planned() == {"attack": 1, "aggregate": 1, "report": 1}


def test_an_edit_while_jobs_are_queued_is_never_stored_under_the_old_key(project):
    project.configure(**PACED | {"seed": [0, 1]})
    process = project.start(cores=1, PACE="0.005")
    wait_for(lambda: opened(project), process)
    with (project.folder / "paced.py").open("a") as file:
        file.write("EDITED = 1\n")
    assert "changed after this job was planned" in process.communicate()[0]
    assert project.stored_rows() == 12
    assert project.planned()["attack"] == 2


def test_results_of_retrained_weights_never_reach_the_report(finished, tmp_path):
    copy = Project(shutil.copytree(finished.folder, tmp_path / "copy"))
    (path,) = copy.results.glob("samples/*/sample.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"weights_sha256": "0" * 64}))
    assert copy.command("report").returncode == 0
    assert copy.table("summary")["status"].tolist() == ["missing"]


def test_two_runs_cannot_share_a_folder(project):
    process = project.start(PACE="0.5")
    wait_for(lambda: opened(project), process)
    try:
        assert "another run is at work" in project.run(fails=True)
    finally:
        kill(process)
