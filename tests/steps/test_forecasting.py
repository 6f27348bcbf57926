"""Forecasts against a clock that only the model moves, by a millisecond for each image."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from querybench.authoring import Query, attack
from querybench.backends.workload import Workload
from querybench.core.task import Case, Setup
from querybench.engine.models import open_models
from querybench.engine.target import Known
from querybench.steps import forecasting
from toys import SHAPE, Linear, data

IMAGES, LABELS = data(MODEL := Linear(), 1)
COUNT, BUDGET = 1000, 2000
NEEDS = {
    "easy": np.full(COUNT, 3),
    "hopeless": np.full(COUNT, BUDGET),
    "long tail": (10 / np.random.default_rng(0).random(COUNT) ** 1.2).clip(1, BUDGET).astype(int),
}


@pytest.mark.parametrize("name", NEEDS)
def test_a_short_trial_foretells_the_whole_job(name, monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def model(images):
        clock.now += len(images) / 1000
        return MODEL(images[:1]).expand(len(images), -1) + 0 * images[:, 0, 0, :1]

    @attack()
    def needy(task):
        for _ in range(NEEDS[name][task.noise._key[1]]):
            yield Query(task.image)

    @contextmanager
    def models():
        workload = Workload(torch.device("cpu"), 1, timed=True)
        with open_models(model, [], Known(IMAGES, 4), workload) as opened:
            yield opened

    job = SimpleNamespace(attack=needy, settings={}, models=models)
    job.spec = SimpleNamespace(images=COUNT, budget=BUDGET)
    job.setup = Setup("l2", 1.0, False, BUDGET, SHAPE)
    job.cases = lambda places: [Case(place, IMAGES[0], int(LABELS[0])) for place in places]
    monkeypatch.setattr(forecasting, "Job", lambda spec: job)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)
    found = forecasting.forecast(job.spec, 8, 10)
    assert 0.5 < found.seconds / (NEEDS[name].sum() / 1000) < 2
    assert 0.9 < found.worst / (COUNT * BUDGET / 1000) < 1.5
    assert clock.now < 20
