import numpy as np
import pytest
import torch
from torch import nn

import toys
from projects import catalogue
from querybench.config.schema import Recipe
from querybench.defences.loading import load_defences
from querybench.models.loading import load_model
from querybench.steps import training

IMAGES = torch.rand(5, *toys.SHAPE)


def train_step(section, entry):
    images, labels = toys.data(toys.Linear(), 80)
    np.savez("a.npz", x=images, y=labels)
    found = catalogue(
        datasets={"a": {"path": "a.npz", "holdout": 0.8}}, **{section: {"mine": entry}}
    )
    piece = found.model("mine") if section == "models" else found.defence("mine")
    (step,) = found.steps.by_name["train"].values()
    return piece.spec, step.spec, step.folder / "weights.safetensors"


def test_training_goes_on_from_the_last_whole_epoch(here, monkeypatch, capsys):
    recipe = {"dataset": "a", "epochs": 4, "batch_size": 16, "augment": ["shift", "flip"]}
    model, step, output = train_step("models", {"train": recipe})
    training.train(step, here / "straight" / "weights.safetensors")
    with monkeypatch.context() as patch:
        steps, step_on = iter(range(10, -1, -1)), training.CosineAnnealingLR.step
        patch.setattr(training.CosineAnnealingLR, "step", lambda s: (1 / next(steps), step_on(s)))
        with pytest.raises(ZeroDivisionError):
            training.train(step, output)
    capsys.readouterr()
    training.train(step, output)
    assert capsys.readouterr().out.startswith(f"{output.parent.name}: epoch 3/4")
    assert output.read_bytes() == (here / "straight" / "weights.safetensors").read_bytes()
    assert load_model(model).eval()(IMAGES).shape == (5, 4)


def test_comdefend_is_trained_by_the_same_rule(here, capsys):
    recipe = {"dataset": "a", "epochs": 2, "batch_size": 32}
    defence, step, output = train_step("defences", {"kind": "comdefend", "train": recipe})
    training.train(step, output)
    assert capsys.readouterr().out.count("epoch") == 2
    assert isinstance(load_defences(defence)[0].change, nn.Module)


@pytest.mark.parametrize(
    ("drops", "expected"), [([2, 3], [1, 1, 0.1, 0.01]), (None, [1, 0.853553, 0.5, 0.146447])]
)
def test_the_papers_rate_schedules(drops, expected):
    optimizer, rates = torch.optim.SGD([nn.Parameter(torch.ones(1))], 1.0), []
    schedule = training.schedule_for(optimizer, Recipe(dataset="a", epochs=4, drops=drops), 5)
    for _ in range(20):
        rates += schedule.get_last_lr()
        optimizer.step(), schedule.step()
    assert rates[::5] == pytest.approx(expected, abs=1e-6)
