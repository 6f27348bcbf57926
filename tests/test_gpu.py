"""These skip where there is no CUDA device."""

import math

import pytest
import torch
from torch import nn

from querybench.engine import surrogate, tuning
from querybench.engine.oracles import open_oracles
from querybench.engine.replay import Replayed
from toys import EVERY_FORM, SHAPE, convolutional, data, run

pytestmark = pytest.mark.gpu


def test_tf32_is_off():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 256, 3), nn.Conv2d(256, 256, 3), nn.Flatten(), nn.Linear(1024, 256)
    )
    images = torch.rand(64, *SHAPE)
    exact = model.double()(images.double()).detach().numpy()
    tuner = tuning.Tuner(torch.device("cuda"), 64)
    with open_oracles(model.float(), [], images[:4].numpy(), 256, tuner) as oracles:
        found = oracles.target.answer(images.numpy(), [(None, 64)])
    # TF32 keeps 10 bits, and would be off by about 3e-4 of the largest score.
    assert abs(found - exact).max() < 2e-5 * abs(exact).max()


def test_graphs_give_the_plain_scores_at_every_size():
    model, images = convolutional().cuda(), torch.rand(70, *SHAPE, device="cuda")
    replayed = Replayed(model)
    with torch.no_grad():
        for rows in (1, 3, 16, 2, 64, 70):
            assert torch.allclose(replayed(images[:rows]), model(images[:rows]), atol=1e-3)


@pytest.mark.parametrize(("name", "norm"), EVERY_FORM)
def test_results_agree_with_the_cpu_s(name, norm, monkeypatch):
    monkeypatch.setattr(tuning, "SECONDS_BEFORE_COMPILING", 0)
    monkeypatch.setattr(surrogate, "BATCHES_BEFORE_COMPILING", 5)
    model = convolutional()
    images, labels = data(model, 100)
    options = {"surrogate": convolutional(1), "budget": 300, "batch_size": None}
    cpu, gpu = (
        run(name, model, images, labels, norm, device=device, **options)
        .table["first_success"]
        .fillna(301)
        .astype(float)
        for device in ("cpu", "cuda")
    )
    assert abs(cpu.mean() - gpu.mean()) <= 3 * math.hypot(cpu.sem(), gpu.sem()) + 1e-9
