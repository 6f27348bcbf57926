"""Nothing of the user's is lost or leaked, and the last good results outlive a bad run."""

import contextlib
import io
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from projects import Project
from querybench import QuerybenchError
from querybench.cli.clean import clean
from querybench.config.load import load_config
from querybench.reporting.aggregate import write_tables
from querybench.reporting.page import write_report
from querybench.store.manifest import USUAL, Manifest, publishing
from querybench.store.results import Results
from querybench.support import secrets

KEY, TOKEN = "hunter-two", "Zq81xKw03LmPa"
SERVED = f"""\
import os, torch
from nets import Linear

def build(api_key, greeting):
    print("signing in with", api_key, greeting)
    assert (api_key[::-1], greeting[::-1]) == ({KEY[::-1]!r}, {TOKEN[::-1]!r})
    model = Linear()
    model.load_state_dict(torch.load(os.environ.get("SERVED", "mine.pth")))
    return model
"""
MINE = {"module": "served.py:build", "args": {"api_key": KEY, "greeting": "${GREETING}"}}
SETTINGS = {"config": {"models": {"mine": MINE}}, "surrogate": None, "attacks": ["square"]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished")).create(**SETTINGS, reference=True)
    (project.folder / "served.py").write_text(SERVED)
    for name in ("figures/mine.png", "tables/mine.csv", "plans/mine.json", "logs/report.log"):
        (project.results / name).parent.mkdir(parents=True)
        (project.results / name).write_text("mine")
    project.output = project.run(GREETING=TOKEN)
    return project


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    monkeypatch.setenv("GREETING", TOKEN)
    project = Project(shutil.copytree(finished.folder, tmp_path / "copy"))
    return project.configure(**SETTINGS, reference=True)


def published(folder):
    return {name: (folder / name).read_bytes() for name in USUAL}


def test_the_user_s_files_among_the_results_stay(finished):
    mine = [*finished.results.rglob("mine.*"), finished.results / "logs" / "report.log"]
    assert [path.read_text() for path in mine] == ["mine"] * 4
    assert finished.table("verdict")["whitebox_accuracy"].tolist() == [0]


def test_no_secret_is_stored_or_printed(finished):
    files = [p for p in finished.folder.rglob("*") if p.is_file() and p.name != "mine.yaml"]
    texts = {path: path.read_bytes().decode("latin1") for path in files} | {"": finished.output}
    assert [path for path, text in texts.items() if KEY in text or TOKEN in text] == []
    assert "signing in with ${QUERYBENCH_MINE_API_KEY} ${GREETING}" in finished.output


def test_verify_asks_for_the_secret_and_takes_it_from_the_config(project, monkeypatch):
    monkeypatch.delenv("QUERYBENCH_MINE_API_KEY", raising=False)
    assert "QUERYBENCH_MINE_API_KEY is not set" in project.command("verify").stderr
    assert "All examples hold" in project.command("verify", "--configfile", "mine.yaml").stdout


def test_a_file_in_the_way_stops_the_run_before_any_work(project):
    (project.results / "summary.txt").write_text("my notes")
    output = project.configure(**SETTINGS | {"attacks": ["rgf"]}).run(fails=True)
    assert "results/summary.txt. Move or delete it" in output and "Traceback" not in output
    assert (
        "fingerprint:" not in output and (project.results / "summary.txt").read_text() == "my notes"
    )


def test_a_refused_run_changes_no_report_or_csv(project):
    before = published(project.results)
    threats = [{"norm": "l2", "epsilon": 1, "targeted": True, "target_class": 9}]
    assert "has 4 classes" in project.configure(**SETTINGS, threats=threats).run(fails=True)
    assert published(project.results) == before and not (project.results / "previous").exists()


def test_a_failed_run_keeps_the_last_whole_report_and_a_mended_one_has_no_gaps(project):
    before = published(project.results)
    project.configure(**SETTINGS | {"attacks": ["square", "paced.py:paced"]})
    project.run(BREAK="1", fails=True)
    assert project.table("verdict")["status"].tolist() == ["partial"]
    assert published(project.results / "previous") == before

    # The user mends the attack, adds another, and serves new weights.
    project.configure(**SETTINGS | {"attacks": ["square", "paced.py:paced", "rgf"]})
    project.run(SERVED="other.pth")
    assert project.table("summary")["status"].tolist() == ["done"] * 3
    assert not (project.results / "previous").exists()

    (old,) = project.results.glob("jobs/*pgd*")
    (old / "notes.txt").write_text("mine")
    with contextlib.chdir(project.folder), contextlib.redirect_stdout(io.StringIO()) as said:
        clean({}, confirmed=False)
        assert old.name in said.getvalue() and len([*project.results.glob("jobs/*")]) == 6
        clean({}, confirmed=True)
    assert [path.name for path in old.iterdir()] == ["notes.txt"]
    counts = [len([*project.results.glob(f"{kind}/*/")]) for kind in ("jobs", "samples")]
    assert counts == [4, 1] and project.planned() == {}


def test_a_cut_off_row_is_a_gap_until_the_next_run_fills_it(project):
    before = project.table()
    (rows,) = project.results.glob("jobs/*square*/*/rows.jsonl")
    rows.write_bytes(rows.read_bytes()[:-30])
    write_tables(Results(project.results))
    assert project.table("summary")["status"].tolist() == ["missing"]
    project.run()
    assert project.table().equals(before)


def test_a_second_partial_report_leaves_the_whole_one_and_the_user_s_edits(tmp_path):
    def publish(text, whole, *more):
        with publishing(tmp_path, whole, last=True) as folder:
            (folder / "tables").mkdir()
            for name in ("summary.csv", *more):
                (folder / name).write_text(text)

    publish("whole", True, "tables/a.csv", "tables/b.csv")
    (tmp_path / "tables" / "b.csv").write_text("edited")
    publish("first gaps", False)
    publish("more gaps", False)
    found = {p.relative_to(tmp_path).as_posix(): p.read_text() for p in tmp_path.rglob("*.csv")}
    assert found == {
        "summary.csv": "more gaps",
        "tables/b.csv": "edited",
        "previous/summary.csv": "whole",
        "previous/tables/a.csv": "whole",
    }
    with pytest.raises(QuerybenchError, match=r"b\.csv"):
        publish("again", True, "tables/b.csv")
    assert (tmp_path / "summary.csv").read_text() == "more gaps"


def test_a_folder_of_format_1_knows_its_own_files(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / "kept")
    (folder / "report.html").write_text("<span>tables/claims.csv, .tex</span>")
    (folder / "tables").mkdir()
    for name in ("claims.csv", "claims.tex", "mine.csv"):
        (folder / "tables" / name).write_text("old")
    write_report(Results(folder))
    assert "tables/claims.csv" in Manifest(folder).files and (folder / "tables/mine.csv").exists()


@pytest.mark.parametrize(
    ("args", "hidden"),
    [
        ({"apiKey": "plain"}, True),
        ({"pin_key": 12345678}, True),
        ({"headers": {"Authorization": "abc"}}, True),
        ({"k": "sk-live-abc"}, True),
        ({"k": ["9f86d081884c7d65"]}, True),
        ({"url": "https://me:pw@example.org/a"}, True),
        ({"url": "https://example.org/a?token=pw"}, True),
        ({"url": "http://127.0.0.1:8000/predict", "num_tokens": 196, "key_dim": 64}, False),
        ({"name": "vit_base_patch16_224.augreg2_in21k", "kind": "ResNeXt101-32x4d"}, False),
        ({"key_file": __file__, "token": "${HOME}", "tokenizer": "clip"}, False),
    ],
)
def test_secrets_are_told_from_settings_and_come_back_unchanged(args, hidden, monkeypatch):
    config, variables = secrets.concealed({"models": {"m": {"args": args}}})
    assert bool(variables) == hidden and secrets.concealed(config) == (config, {})
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert secrets.revealed(config["models"]["m"]["args"]) == secrets.revealed(args)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0$"), min_size=1))
def test_any_key_comes_back_as_it_was(key):
    config, variables = secrets.concealed({"models": {"m": {"args": {"secret": key}}}})
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        assert secrets.revealed(config)["models"]["m"]["args"]["secret"] == key


@pytest.mark.parametrize(
    ("secret", "quoted"),
    [
        ("Ev8k/abc+1", "?k=Ev8k%2Fabc%2B1"),
        ("Bearer Pl4inK93xQ", "Pl4inK93xQ"),
        ("Pl4inK\n", "Pl4inK"),
    ],
)
def test_a_secret_is_masked_in_the_forms_that_errors_quote(secret, quoted, monkeypatch):
    monkeypatch.setenv("MINE", secret)
    assert secrets.revealed("${MINE}") == secret
    assert secrets.masked(f"bad {quoted}").replace("?k=", "") == "bad ${MINE}"


def test_an_edited_table_is_noticed_before_any_csv_changes(project):
    (project.results / "tables" / "claims.tex").write_text("edited")
    (project.results / "summary.csv").unlink()
    with pytest.raises(QuerybenchError, match=r"claims\.tex"):
        write_tables(Results(project.results))
    assert not (project.results / "summary.csv").exists()


def test_the_environment_fills_in_any_value(monkeypatch):
    monkeypatch.setenv("COUNT", "7")
    changes = {"images": "${COUNT}", "note": "$${COUNT} is ${COUNT}"}
    found = load_config({"experiments": {"digits": changes}}).experiments["digits"]
    assert (found.images, found.note) == (7, "${COUNT} is 7")
    with pytest.raises(QuerybenchError, match=r"experiments\.digits\.note: .* UNSET is not set"):
        load_config({"experiments": {"digits": {"note": "${UNSET}"}}})
