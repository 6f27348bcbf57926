"""Services in the workflow: the cap, outages, redeployment and secrets."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import toys
from projects import Project, kill, wait_for
from projects import run_here as run
from querybench import QuerybenchError
from querybench.cli.check import check
from querybench.cli.verify import verify
from querybench.models.services import transport
from querybench.planning.plan import Plan
from querybench.steps.forecasting import most_sent
from querybench.store.layout import latest_fingerprints
from querybench.store.records import AttackSpec
from querybench.support.ledger import read_counts
from querybench.support.locations import RESULTS, WORKFLOW
from servers import NAMES, Mock, softmax, top

MODEL = toys.Linear()
IMAGES, LABELS = toys.data(MODEL, 40)
KEY = "hunter-two-is-the-key"


@pytest.fixture(autouse=True)
def photos(here, monkeypatch):
    monkeypatch.setattr(transport, "FIRST_PAUSE", 0.001)
    for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (folder := here / "photos" / NAMES[label]).mkdir(parents=True, exist_ok=True)
        pixels = np.rint(np.moveaxis(image, 0, -1) * 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")


def config(server, experiment=(), **keys):
    model = {"url": server.url, "protocol": "custom", "send": "array", "patience": 0.1} | keys
    own = {"dataset": "photos", "targets": "served", "attacks": ["square", "boundary"]}
    own |= {"threats": {"norm": "l2", "epsilon": 0.4}, "images": 10, "budget": 80}
    own["safety_net"] = False
    sections = {"models": {"served": model}, "experiments": {"e": own | dict(experiment)}}
    return sections | {"datasets": {"photos": {"path": "photos"}}}


def table(name="images"):
    return pd.read_csv(RESULTS / f"{name}.csv")


def counts():
    return read_counts(next(RESULTS.glob("services/*.json")))


def undisturbed(server, **experiment):
    """The rows, from a results folder that is then put aside."""
    assert not run(config(server, experiment))
    found = table(), table("verdict").iloc[0]
    RESULTS.rename("aside")
    server.images.clear()
    return found


@pytest.mark.parametrize("shards", [1, 2])
def test_a_cap_ends_in_a_report_and_a_higher_one_pays_for_no_query_twice(shards):
    with Mock() as server:
        rows, whole = undisturbed(server, shards=shards)
        for cap in (400, 900):
            errors = run(config(server, {"shards": shards}, max_queries=cap))
            assert errors and all("`max_queries`" in error for error in errors)
            assert cap - 60 < len(server.images) == counts().sent <= cap
            found, verdict = table(), table("verdict").iloc[0]
            done = ~found["unfinished"]
            assert len(found) == 20 and 0 < done.sum() < 20 and not found["success"][~done].any()
            assert found["queries"][done].equals(rows["queries"][done])
            assert verdict["queries"] == counts().attacks and verdict["status"] == "partial"
            withstood = (done & ~found["success"]).groupby(found["image"]).all().mean()
            assert verdict["surviving_accuracy"] == pytest.approx(withstood)
            assert verdict["surviving_high"] >= whole["surviving_high"]
            assert table("summary")["unfinished"].sum() == (~done).sum()
        assert not run(config(server, {"shards": shards}, max_queries=9000, rate=9000))
        pd.testing.assert_frame_equal(table(), rows)
        assert counts().attacks == whole["queries"] and len(server.images) == counts().sent
        assert not [*RESULTS.glob("jobs/*/*/answers-*"), *RESULTS.glob("jobs/*/*/begun.json")]
        verify(RESULTS, {})
        assert len(server.images) == counts().sent


def test_an_outage_loses_nothing():
    with Mock() as server:
        rows, whole = undisturbed(server)
        server.fault = lambda *_: len(server.images) > 400 and (503, "")
        assert all("503" in error for error in run(config(server)))
        assert table()["unfinished"].any()
        server.fault = None
        assert not run(config(server))
    pd.testing.assert_frame_equal(table(), rows)
    assert counts().attacks <= whole["queries"] + 10 and counts().sent == len(server.images)


@pytest.mark.parametrize("shown", [lambda row: row, top, lambda row: int(np.argmax(row))])
def test_a_redeployed_model_s_answers_are_not_mixed_with_the_old(shown):
    def redeploy(*_):
        server.model = new if len(server.images) > 400 else MODEL

    new, only = toys.Linear(blur=0.2), {"attacks": "boundary"}
    with Mock(model=new, shown=shown) as server:
        rows, _ = undisturbed(server, **only)
        server.fault = redeploy
        (error,) = run(config(server, only))
        assert "model has been changed" in error and table()["unfinished"].all()
        assert not run(config(server, only))
        pd.testing.assert_frame_equal(table(), rows)
        before = len(server.images)
        assert not run(config(server, only)) and len(server.images) == before + 8
        server.fault, server.model = None, MODEL
        assert not run(config(server, only)) and not table().equals(rows)


def test_a_new_form_of_answer_is_a_new_model():
    with Mock() as server:
        run(config(server, {"attacks": "square"}))
        server.shown = top
        assert not run(config(server, {"attacks": "square"}))
    assert len([*RESULTS.glob("jobs/*")]) == 2


def test_no_job_sends_more_than_the_estimate():
    with Mock() as server:
        settings = config(server, {"threats": {"norm": "l2", "epsilon": 0.001}})
        run(settings)
        specs = [step.spec for step in Plan(settings, latest_fingerprints()).steps.of(AttackSpec)]
    before_attacks = 24 + 8 + 40 + 16 + 8
    most = sum(most_sent(spec, 1, True) for spec in specs)
    # The estimate also allows for rounding each success to 8 bits, and there is none here.
    assert 0.75 * most < len(server.images) - before_attacks <= most


def test_a_class_that_the_service_calls_something_else(capsys):
    server = Mock(shown=lambda row: top(row, 2, ["ant", "bee", "cattle", "dog"]))
    with server:
        with pytest.raises(QuerybenchError, match="'cattle', but never with 'cow'"):
            run(config(server))
        settings = config(server, classes=["ant", "bee", "cattle", "dog"])
        settings["datasets"]["photos"]["classes"] = NAMES
        check(settings, 40)
    assert "100.0% right" in capsys.readouterr().out


def test_scores_that_hide_small_steps_are_marked_and_labels_are_noticed_by_check():
    with Mock(shown=lambda row: np.round(softmax([3 * x for x in row]), 2).tolist()) as server:
        run(config(server, {"attacks": "square", "budget": 5}))
        assert table("verdict")["blinded"].all()
        assert "blinds score-based" in " ".join((RESULTS / "summary.txt").read_text().split())
        server.shown = lambda row: int(np.argmax(row))
        with pytest.raises(QuerybenchError, match="would stop the run"):
            check(config(server), 10)


def test_a_service_may_refuse_the_values_that_test_its_normalisation(capsys):
    def fault(_, images):
        return not 0 <= images.min() <= images.max() <= 1 and (422, "not pixels")

    with Mock(model=toys.Linear(blur=1.0), fault=fault) as server:
        check(config(server), 40)
    assert min(image.min() for image in server.images) < 0 and "Sent" in capsys.readouterr().out


def test_what_cannot_run_on_a_service():
    with Mock() as server:
        plan = Plan(config(server, {"attacks": ["square", "bandits", "pgd"]}, send="png"))
        assert not plan.references and [cell.attack for cell in plan.cells] == ["square"]
        assert "8-bit" in plan.stored.left_out[0].reason
        with pytest.raises(QuerybenchError, match="is a service"):
            Plan(config(server, {"surrogate": "served"}))
        with pytest.raises(QuerybenchError, match="NO_SUCH_TOKEN is not set"):
            Plan(config(server, headers={"Key": "${NO_SUCH_TOKEN}"}))


def test_the_manual_s_example_with_a_kill_and_failures(here, monkeypatch):
    def fault(number, _):
        return (
            [(500, f"bad key {KEY}"), (429, ""), "drop", (200, b"[{")][number // 10 % 4]
            if number % 10 == 0
            else None
        )

    text = (WORKFLOW / "docs" / "services.md").read_text()
    settings = yaml.safe_load(re.search(r'title="served.yaml"\n(.*?)```', text, re.DOTALL)[1])
    with Mock(shown=lambda row: top(row, 3)) as server:
        settings["models"]["served"] |= {"url": server.url, "size": 6, "rate": 2000}
        settings["models"]["served"]["headers"] |= {"X-Tenant": "sesame"}
        (experiment,) = settings["experiments"].values()
        experiment |= {"images": 16, "budget": 50, "attacks": "square"}
        monkeypatch.setenv("TOKEN", KEY)
        assert not run(settings)
        rows = table()
        shutil.rmtree(RESULTS)
        server.images.clear()
        (here / "mine.yaml").write_text(yaml.safe_dump(settings))
        project, server.fault = Project(here), fault
        process = project.start("--printshellcmds")
        wait_for(lambda: [*RESULTS.glob("jobs/*/*/answers-*")] and counts().attacks > 100, process)
        kill(process)
        output = project.run("--printshellcmds")
    pd.testing.assert_frame_equal(table(), rows)
    assert 0 <= counts().sent - len(server.images) <= 32 and counts().resent
    assert {headers["Authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    assert counts().attacks <= table("verdict")["queries"].sum() + 32
    assert table()["success"].any() and table("verdict")["status"].tolist() == ["done"]
    assert f"{counts().checks:,}" in (RESULTS / "tables" / "services.csv").read_text()
    written = [path for path in here.rglob("*") if path.is_file() and path.name != "mine.yaml"]
    for content in (output.encode(), *(path.read_bytes() for path in written)):
        assert b"hunter" not in content and b"sesame" not in content
