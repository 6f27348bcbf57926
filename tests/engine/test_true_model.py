"""The model that is attacked, and believed, is the user's own."""

import copy
import ctypes

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from projects import loaded
from querybench import QuerybenchError
from querybench.attacks.registry import find_attack
from querybench.authoring import Query, attack
from querybench.backends.workload import Workload
from querybench.core.task import Case, Setup
from querybench.engine.batched import Batched
from querybench.engine.models import open_models
from querybench.engine.run import attack_images
from querybench.engine.scheduler import LONGEST_AT_RISK
from querybench.engine.target import Known
from querybench.support import usercode
from toys import SHAPE, Linear, Watched, constant, convolutional, data, run

CPU = torch.device("cpu")
MODEL = Linear()
IMAGES, LABELS = data(MODEL, 12)


class Odd(nn.Module):
    """Each kind trips a faster copy."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.inner = kind, convolutional()

    def forward(self, images):
        conv, norm, *rest = self.inner
        features = conv(images.data if self.kind == "data" else images)
        if self.kind == "view":
            features.view(-1)[::2].mul_(-1)
        features = norm(norm(features)) if self.kind == "twice" else norm(features)
        return nn.Sequential(*rest)(features)


@pytest.mark.parametrize("kind", ["data", "view", "twice"])
def test_successes_are_real_for_models_that_trip_a_copy(kind, monkeypatch):
    monkeypatch.setattr("querybench.backends.workload.SECONDS_BEFORE_COMPILING", 0)
    model = Odd(kind).eval()
    images, labels = data(model, 10)
    result = run("square", model, images, labels, epsilon=1.5, batch_size=None)
    fooled = model(torch.from_numpy(result.examples)).argmax(dim=1).numpy() != labels
    assert fooled.any() and result.table["success"].tolist() == fooled.tolist()


@pytest.mark.parametrize("name", ["square", "hopskipjump"])
@pytest.mark.parametrize("error", [-50.0, 50.0], ids=["finds too much", "finds nothing"])
def test_a_copy_that_goes_wrong_later_is_dropped_and_its_work_redone(name, error, monkeypatch):
    images, labels = IMAGES[LABELS == 1], LABELS[LABELS == 1]
    expected, passes = run(name, MODEL, images, labels), []

    def wrong(batch):
        passes.extend(batch)
        return MODEL(batch) + torch.tensor([0, error, 0, 0]) * (len(passes) > 20)

    monkeypatch.setattr(Batched, "_folded", lambda self, *_: wrong)
    found = run(name, MODEL, images, labels)
    assert len(passes) > 20 and found.check_passes > expected.check_passes
    pd.testing.assert_frame_equal(found.table, expected.table)


def test_a_hook_sees_every_query_and_check(monkeypatch):
    monkeypatch.setattr("querybench.backends.workload.SECONDS_BEFORE_COMPILING", 0)
    model, seen = convolutional(), []
    images, labels = data(model)
    model[2].register_forward_hook(lambda _, given, __: seen.append(len(given[0])))
    result = run("square", model, images, labels, batch_size=None)
    assert sum(seen) == result.table["queries"].sum() + result.check_passes


class Adapter(Linear):
    """Its weights are right only between its own `eval` and `train`."""

    def __init__(self):
        super().__init__()
        self.weight.mul_(-1)

    def train(self, mode=True):
        self.weight.mul_(-1)
        return super().train(mode)


class EvalOnly(Linear):
    def __init__(self):
        super().__init__()
        self.weight.mul_(-1)

    def eval(self):
        self.weight.mul_(-1)
        return super().eval()


@pytest.mark.parametrize("ready", [False, True])
def test_a_model_s_own_eval_is_called_once_and_undone(ready):
    model = nn.Sequential(Adapter())
    model = model.eval() if ready else model
    before = copy.deepcopy(model)
    found = run("switch", model, IMAGES, LABELS, surrogate=model).table
    pd.testing.assert_frame_equal(
        found, run("switch", MODEL, IMAGES, LABELS, surrogate=MODEL).table
    )
    assert torch.equal(model[0].weight, before[0].weight) and model[0].training != ready


@pytest.mark.parametrize("kind", ["Adapter", "EvalOnly"])
def test_a_config_s_model_gets_its_own_eval_too(kind):
    found = run("square", loaded(module=f"test_true_model:{kind}"), IMAGES, LABELS).table
    pd.testing.assert_frame_equal(found, run("square", MODEL, IMAGES, LABELS).table)


@pytest.mark.parametrize("role", ["target", "surrogate"])
def test_a_hidden_module_in_training_mode_is_refused_before_it_learns(role):
    hidden = convolutional().train()
    before = hidden[1].running_mean.clone()
    models = {"target": MODEL, "surrogate": MODEL, role: lambda images: hidden(images)}
    with pytest.raises(QuerybenchError, match=f"the {role} runs a batch norm in training mode"):
        run("switch", models["target"], IMAGES, LABELS, surrogate=models["surrogate"])
    assert torch.equal(hidden[1].running_mean, before)


def test_hidden_dropout_is_refused_and_dropout_that_is_meant_is_random():
    hidden = nn.Sequential(MODEL, nn.Dropout(0.5))
    with pytest.raises(QuerybenchError, match="dropout layer in training mode"):
        run("square", lambda images: hidden(images), IMAGES, LABELS)
    meant = run("square", lambda x: nn.functional.dropout(MODEL(x), 0.1, True), IMAGES, LABELS)
    assert meant.random_target and not run("square", hidden, IMAGES, LABELS).random_target


def test_a_program_exported_in_training_mode_is_refused():
    program = torch.export.export(convolutional().train(), (torch.rand(2, *SHAPE),)).module()
    with pytest.raises(QuerybenchError, match="training mode"):
        run("square", program, IMAGES, LABELS)


@pytest.mark.parametrize("over", [torch.softmax, torch.log_softmax])
def test_a_softmax_over_the_batch_is_refused(over):
    with pytest.raises(QuerybenchError, match=r"rest of the batch.*softmax"):
        run("square", lambda images: over(MODEL(images), dim=0), IMAGES, LABELS)


def test_a_model_that_scales_by_its_batch_gets_one_image_at_a_time():
    def quantised(images):
        step = images.abs().max() / 127
        return MODEL((images / step).round() * step)

    images = IMAGES * np.linspace(0.6, 1, 12, dtype=np.float32).reshape(-1, 1, 1, 1)
    labels = [quantised(torch.from_numpy(image[None])).argmax().item() for image in images]
    alone, batched = (run("square", quantised, images, labels, batch_size=n) for n in (1, 64))
    pd.testing.assert_frame_equal(batched.table, alone.table)


ANSWERS = {
    "ranked classes": lambda x: MODEL(x).topk(3).indices,
    "ranked floats": lambda x: MODEL(x).topk(2).indices.float(),
    "one-hot": lambda x: nn.functional.one_hot(MODEL(x).argmax(dim=1), 4),
    "smoothed one-hot": lambda x: 0.05 + 0.8 * nn.functional.one_hot(MODEL(x).argmax(dim=1), 4),
    "float labels": lambda x: MODEL(x).argmax(dim=1).float(),
}


@pytest.mark.parametrize("form", ANSWERS)
def test_labels_in_any_form_are_labels(form):
    with pytest.raises(QuerybenchError, match="only labels"):
        run("square", ANSWERS[form], IMAGES, LABELS)
    expected = run("hopskipjump", lambda x: MODEL(x).argmax(dim=1), IMAGES, LABELS).table
    pd.testing.assert_frame_equal(run("hopskipjump", ANSWERS[form], IMAGES, LABELS).table, expected)


def test_whole_scores_are_scores():
    table = run("square", lambda x: (1e4 * MODEL(x) + 1e6).long(), IMAGES, LABELS).table
    assert (
        table["success"].tolist() == run("square", MODEL, IMAGES, LABELS).table["success"].tolist()
    )


def test_a_success_that_fails_its_second_look_is_only_lucky():
    def rounding(images):
        """Tied but for a difference that only a stack of three shows."""
        tied = images[:, 0, 0, 0] == 0.25
        second = torch.where(
            tied, 1 + 1e-6 * (1 if len(images) == 3 else -1), images[:, 0, 0, 0] / 2
        )
        return torch.stack([torch.ones_like(second), second], dim=1)

    @attack()
    def tie(task):
        yield Query(np.full((3, *SHAPE), 0.25, np.float32))

    row = run(tie, rounding, np.full((1, *SHAPE), 0.26), [0]).table.iloc[0]
    assert (row["success"], row["lucky"], row["queries"]) == (False, True, 3)


@pytest.mark.parametrize(
    "source",
    [
        "from helper import VALUE\ndef build(): return lambda x: VALUE + 0 * x",
        "def build():\n    import helper\n    return lambda x: helper.VALUE + 0 * x",
        "def build(): return lambda x: __import__('helper').VALUE + 0 * x",
        "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/src')\n"
        "from deep.helper import VALUE\ndef build(): return lambda x: VALUE + 0 * x",
    ],
    ids=["at the top", "when built", "when run", "under src"],
)
def test_each_user_s_file_gets_its_own_module_of_a_name(here, source):
    for value, name in enumerate("ab"):
        (here / name / "src" / "deep").mkdir(parents=True)
        (here / name / "net.py").write_text(source)
        for helper in ("helper.py", "src/deep/helper.py"):
            (here / name / helper).write_text(f"VALUE = {value}")
    models = [loaded(module=f"{name}/net.py:build") for name in "aba"]
    assert [model(torch.ones(1)).item() for model in models * 2] == [0, 1, 0] * 2


def test_the_calling_program_keeps_its_own_module(here):
    (here / "toys.py").write_text("MINE = 1")
    (here / "net.py").write_text("from toys import MINE")
    assert usercode.load("net.py:MINE") == 1 and __import__("toys").Linear is Linear


def test_a_fixed_batch_size_is_kept_in_a_long_job():
    sizes = []

    def target(images):
        sizes.append(len(images))
        return constant(images)

    setup, cases = (
        Setup("linf", 0.1, False, 10_000, SHAPE),
        [Case(n, IMAGES[0], 0) for n in range(64)],
    )
    with open_models(target, [], Known(IMAGES, 4), Workload(CPU, 64)) as models:
        models.target.rate = 10.0

        @attack()
        def some(task):
            for _ in range(100):
                yield Query(task.image)

        sizes.clear()
        list(attack_images(some, {}, setup, models, cases, at_risk=LONGEST_AT_RISK))
    assert set(sizes) == {64}


def test_a_fixed_batch_size_has_a_measured_rate():
    with open_models(Watched(MODEL), [], Known(IMAGES, 4), Workload(CPU, 24, timed=True)) as models:
        assert models.target.batch_size == 24 and 0 < models.target.rate < np.inf


def test_a_declared_kind_of_answer_is_not_guessed_at():
    def ranked(images):
        return MODEL(images).topk(2).indices

    wrong = np.where(ranked(torch.from_numpy(IMAGES)).numpy().max(axis=1) < 3, 3, -1)
    images, labels = IMAGES[wrong > 0], wrong[wrong > 0]
    with pytest.raises(QuerybenchError, match="scores or the top classes"):
        run("boundary", ranked, images, labels)
    ranked.answer_kind = "ranked classes"
    assert run("boundary", ranked, images, labels).table["success"].all()
    ranked.answer_kind = "logit"
    with pytest.raises(QuerybenchError, match="Did you mean 'logits'"):
        run("boundary", ranked, images, labels)


def test_the_caller_s_allocator_is_left_alone(monkeypatch):
    calls = []
    monkeypatch.setattr(ctypes.CDLL, "mallopt", lambda *given: calls.append(given), raising=False)
    assert run(find_attack("square"), MODEL, IMAGES, LABELS).table["queries"].all() and not calls
