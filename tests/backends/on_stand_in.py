"""The device path without a GPU. test_stand_in.py runs these in a process of their own."""

import numpy as np
import pandas as pd
import pytest
import torch
from stand_in import DEVICE, moved
from torch import nn

from projects import EXPERIMENT, loaded
from querybench.attacks.registry import built_in
from querybench.backends.device_noise import DeviceNoise
from querybench.backends.resident import resident
from querybench.backends.workload import Workload
from querybench.core.defence import Filter
from querybench.core.noise import Noise
from querybench.engine import episode, target
from querybench.engine.models import open_models
from querybench.planning.plan import Plan
from querybench.steps import attacking
from querybench.steps.sampling import make_sample
from querybench.store.records import ShardResult
from toys import EVERY_FORM, SHAPE, Watched, convolutional, data, run

MODEL, GUIDE = convolutional(), convolutional(1)
IMAGES, LABELS = data(MODEL)
AWAY = {"device": DEVICE, "batch_size": None, "surrogate": GUIDE}
PROBING = [(name, norm) for name, norm in EVERY_FORM if built_in()[name].on_device]


class Carried:
    """The host's draws, carried to the device."""

    def __init__(self, noise):
        self.noise = noise

    def __getattr__(self, name):
        draw = getattr(self.noise, name)
        return lambda *sizes, **more: (resident(each, DEVICE) for each in draw(*sizes, **more))


@pytest.fixture
def same_arithmetic(monkeypatch):
    monkeypatch.setattr(target, "STEP_OVER_ROUNDING", np.inf)
    own = property(lambda self: Carried(self.task.noise) if self.uses_device else self.task.noise)
    monkeypatch.setattr(episode.Episode, "_probe_noise", own)


def test_the_stand_in_refuses_to_mix_and_counts_what_crosses():
    moved.clear()
    there = torch.ones(5).to(DEVICE)
    assert (there * 2).cpu().tolist() == [2] * 5 and moved == {"up": 20, "down": 20}
    with pytest.raises(RuntimeError, match="two devices"):
        there + torch.ones(5)


@pytest.mark.usefixtures("same_arithmetic")
@pytest.mark.parametrize(
    ("name", "norm", "resident_from"),
    [(*form, np.inf) for form in EVERY_FORM] + [(*form, 0) for form in PROBING],
)
def test_every_attack_matches_the_cpu(name, norm, resident_from, monkeypatch):
    monkeypatch.setattr(episode, "WORTH_RESIDENT", resident_from)
    # Probes on a boundary are so fine that rounding turns some labels.
    options = {"settings": {"gamma": 30}} if name in ("hopskipjump", "lhs_ba") else {}
    options |= {"settings": {"sigma": 1e-2}} if name in ("cgba", "switch_rgf") else {}
    cpu = run(name, MODEL, IMAGES, LABELS, norm, **AWAY | options | {"device": "cpu"})
    away = run(name, MODEL, IMAGES, LABELS, norm, **AWAY | options)
    columns = ["success", "queries", "first_success", "surrogate_passes", "distance"]
    pd.testing.assert_frame_equal(
        *(each.table[columns].astype(float) for each in (away, cpu)), rtol=0.05
    )
    assert type(away.examples) is np.ndarray and away.examples.dtype == np.float32
    assert next(MODEL.parameters()).is_cpu


@pytest.mark.parametrize("quantize", [False, True])
@pytest.mark.parametrize(("name", "norm"), PROBING)
def test_probes_on_the_device_are_counted_and_their_examples_hold(
    name, norm, quantize, monkeypatch
):
    monkeypatch.setattr(episode, "WORTH_RESIDENT", 0)
    watched = Watched(convolutional())
    options = {"epsilon": 3 if norm == "l2" else 0.3, "budget": 400, "quantize": quantize}
    result = run(name, watched, IMAGES, LABELS, norm, **AWAY | options)
    assert len(watched.seen) == result.table["queries"].sum() + result.check_passes
    assert np.min(watched.seen) >= 0 and np.max(watched.seen) <= 1
    won = result.table["success"].to_numpy()
    predicted = MODEL(torch.from_numpy(result.examples)).argmax(dim=1).numpy()
    assert won.any() and (predicted != LABELS)[won].all()


def test_an_image_s_probes_do_not_depend_on_the_others():
    options = AWAY | {"batch_size": 1, "budget": 300}
    together = run("lhs_ba", MODEL, IMAGES, LABELS, **options).examples
    alone = run("lhs_ba", MODEL, IMAGES[4:], LABELS[4:], indices=[4, 5], **options).examples
    assert np.array_equal(together[4:], alone) and not np.array_equal(alone, IMAGES[4:])


def test_latin_probes_on_the_device_fill_every_stratum():
    (drawn,) = DeviceNoise(DEVICE, 0).latin_chunks(40, 7)
    shares = torch.special.ndtr(torch.from_numpy(np.asarray(drawn)).double()).numpy()
    assert (np.sort((40 * shares).astype(int), axis=0) == np.arange(40)[:, None]).all()


class Pooled(nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.weight = nn.Parameter(torch.from_numpy(Noise(seed).normal(4, 3 * 7 * 7).copy()))

    def forward(self, images):
        return (nn.functional.avg_pool2d(images, 16).flatten(1) - 0.25) @ self.weight.T


@pytest.mark.parametrize(("name", "norm"), PROBING)
def test_a_query_sends_a_hundredth_of_a_large_image_to_the_device(name, norm):
    model = Pooled(0)
    images = np.full((1, 3, 112, 112), 0.25, np.float32) + Noise(0).uniform(3, 112, 112) / 50
    labels = model(torch.from_numpy(images)).argmax(dim=1)
    options = AWAY | {"surrogate": Pooled(1), "epsilon": 1e-5}
    sent = []
    for budget in (100, 700):
        moved.clear()
        assert run(name, model, images, labels, norm, **options | {"budget": budget}).table[
            "queries"
        ].tolist() == [budget]
        sent.append(moved["up"])
    assert (sent[1] - sent[0]) / 600 < images.nbytes / 100


def test_a_small_image_s_probes_stay_on_the_device_though_their_centre_is_sent():
    images, labels = data(model := Pooled(0), 1, (3, 112, 112))
    sent = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(episode, "WORTH_RESIDENT", np.inf)
        for budget in (51, 561):
            moved.clear()
            run("rgf", model, images, labels, **AWAY | {"epsilon": 1e-5, "budget": budget})
            sent.append(moved["up"])
    assert (sent[1] - sent[0]) / images.nbytes == pytest.approx(2 * 10, abs=0.5)


def backend(step, model=MODEL, defence=None):
    workload = Workload(DEVICE, images=10, budget=100, step=step)
    with open_models(
        model, [], target.Known(IMAGES, 4), workload, [defence] * bool(defence)
    ) as models:
        return models.target.backend


def test_tf32_answers_only_for_steps_far_above_its_rounding():
    assert ["tf32" in backend(step) for step in (0, 1e-4, 0.1)] == [False, False, True]


@pytest.mark.parametrize(("name", "rough"), [("square", True), ("rgf", False), ("lhs_ba", False)])
def test_every_confirmation_and_every_fine_probe_is_in_float32(name, rough):
    exact = []

    class Noting(Watched):
        def forward(self, images):
            if torch.backends.cudnn.conv.fp32_precision == "ieee":
                exact.extend(image.tobytes() for image in images.cpu().numpy())
            return super().forward(images)

    model = Noting(convolutional())
    result = run(name, model, IMAGES, LABELS, epsilon=3, **AWAY | {"budget": 400})
    assert (len(exact) < len(model.seen)) == rough
    examples = result.examples[result.table["success"]]
    assert len(examples) and all(example.tobytes() in exact for example in examples)


def test_a_model_may_set_cudnn_s_flags_under_tf32():
    class Flagged(Watched):
        def forward(self, images):
            with torch.backends.cudnn.flags(enabled=True):
                pass
            return self.model(images)

    assert "tf32" in backend(0.1, Flagged(convolutional()))


def test_a_defence_is_given_images_on_the_host():
    def change(images, clients):
        assert isinstance(images, np.ndarray)
        return images / 2

    assert backend(0, defence=Filter(change)) == "folded"


def on_the_host():
    weight = torch.from_numpy(Noise(0).normal(int(np.prod(SHAPE)), 4).copy())
    return lambda images: (images.flatten(1) - 0.5) @ weight


@pytest.mark.parametrize("name", ["square", "hopskipjump", "pgd"])
def test_a_config_s_plain_function_is_given_images_on_the_host(name, here):
    model = loaded(module="on_stand_in:on_the_host", std=0.5)
    images, labels = data(model)
    assert model.on_host
    assert run(name, model, images, labels, epsilon=3, **AWAY).table["success"].any()


def test_an_onnx_target_s_record_names_the_provider_that_ran(here, monkeypatch, capsys):
    torch.onnx.export(MODEL, (torch.from_numpy(IMAGES),), "a.onnx", verbose=False)
    np.savez("a.npz", x=IMAGES, y=LABELS)
    experiment = EXPERIMENT | {"surrogate": None, "attacks": ["square"], "images": 2}
    config = {"datasets": {"photos": {"path": "a.npz"}}, "models": {"mine": {"onnx": "a.onnx"}}}
    steps = Plan(config | {"experiments": {"mine": experiment}}).steps.by_name
    ((sample,), (job,)) = steps["sample"].values(), steps["attack"].values()
    (output := job.folder / "part-1-of-1" / "result.json").parent.mkdir(parents=True)
    sample.folder.mkdir(parents=True)
    make_sample(sample.spec, sample.folder / "sample.json")
    monkeypatch.setattr(attacking, "default_device", lambda: DEVICE)
    attacking.run_shard(job.spec, output)
    record = ShardResult.read(output)
    assert (record.device_type, record.target.backend) == ("cpu", "onnx, CPUExecutionProvider")
    assert "pip install onnxruntime-gpu" in capsys.readouterr().out
