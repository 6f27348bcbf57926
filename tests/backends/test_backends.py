"""Faster forms of a model give its answers, and stand in only where nothing could notice."""

import gc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from querybench.backends import onnx_export
from querybench.backends.folding import Folded
from querybench.backends.inspection import Inspection
from querybench.backends.onnx_runner import OnnxRunner
from querybench.backends.padding import Padded, power_of_two
from querybench.backends.workload import Workload
from querybench.core.losses import CrossEntropy, Margin
from querybench.engine import scheduler, surrogate
from querybench.engine.batched import Batched
from querybench.engine.models import open_models
from querybench.engine.target import Known
from querybench.models.architectures import densenet, resnets, small
from toys import EVERY_FORM, SHAPE, Linear, Watched, convolutional, data, run

CPU = torch.device("cpu")
NETWORKS = {
    "padded shortcuts": lambda: resnets.resnet(8, padded=True),
    "batch norm first": lambda: densenet.densenet_bc(10, 4),
    "max pooling": small.convnet4,
}


def settled(build):
    torch.manual_seed(0)
    model = build()
    model(torch.rand(8, 3, 32, 32))
    return model.eval(), torch.rand(5, 3, 32, 32)


@pytest.mark.parametrize("network", NETWORKS)
def test_every_backend_gives_the_plain_scores(network):
    model, images = settled(NETWORKS[network])
    graph = onnx_export.forward_graph(Folded(model, images[:1]), images[:1])
    runners = [onnx_export.forward_backend(graph, images.numpy()), OnnxRunner(graph, lanes=3)]
    with torch.no_grad():
        expected = model(images).numpy()
        assert np.allclose(Folded(model, images[:1])(images), expected, atol=1e-5)
    for runner in runners:
        first, second = runner.start(images[:4].numpy()), runner.start(images[4:].numpy())
        assert np.allclose(
            np.concatenate([second(), first()]), expected[[4, 0, 1, 2, 3]], atol=1e-5
        )


def test_a_slice_that_depends_on_a_shape_compiles():
    class Cropped(nn.Module):
        def forward(self, images):
            return images[:, :, : images.shape[2] // 2, ::2].flatten(1)

    images = torch.rand(3, *SHAPE)
    runner = OnnxRunner(onnx_export.forward_graph(Cropped().eval(), images))
    assert np.array_equal(runner.start(images.numpy())(), Cropped()(images))


def test_jobs_export_a_graph_once_and_also_fail_to_once(tmp_path, monkeypatch):
    model, images = settled(NETWORKS["max pooling"])
    graph = onnx_export.shared_graph(tmp_path / "good.onnx", model, images)
    assert graph and not onnx_export.shared_graph(tmp_path / "bad.onnx", model, images[:, :2])
    monkeypatch.setattr(onnx_export, "forward_graph", lambda *_: b"again")
    found = [
        onnx_export.shared_graph(tmp_path / f"{n}.onnx", model, images) for n in ("good", "bad")
    ]
    assert found == [graph, b""]


def test_a_part_that_fails_on_another_thread_fails_its_batch():
    model, images = settled(NETWORKS["max pooling"])
    runner = OnnxRunner(onnx_export.forward_graph(model, images), lanes=3)
    with pytest.raises(Exception, match="invalid dimensions"):
        runner.start(images[:, :2].numpy())()


@pytest.mark.parametrize("network", NETWORKS)
def test_folded_and_compiled_gradients_are_autograd_s(network):
    model, images = settled(NETWORKS[network])
    weights = np.linspace(-1, 1, 10)
    details = [Margin(0, 10, False), CrossEntropy(1, 10, True), weights]
    logits = model(leaf := images[:3].clone().requires_grad_())
    scores = logits.detach().numpy()
    slopes = np.array([details[0].slope(scores[0]), details[1].slope(scores[1]), weights])
    (expected,) = torch.autograd.grad(logits, leaf, torch.from_numpy(slopes).float())
    with open_models(model, [model], Known(images.numpy(), 10), Workload(CPU, 4)) as models:
        guide = models.surrogate(None)
        for form in (guide._run, guide.compiled()):
            found = guide._submit(form, images[:3].numpy(), details)()
            assert np.linalg.norm(found - expected.numpy()) < 0.01 * expected.norm()


def test_a_convolution_that_is_read_twice_is_not_folded():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)

        def forward(self, images):
            raw = self.conv(images)
            return (self.norm(raw) + raw).mean(dim=(2, 3))

    model, images = settled(Twice)
    assert torch.allclose(Folded(model, images[:1])(images), model(images), atol=1e-6)


def around(action):
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.count = convolutional(), 0
            self.register_buffer("total", torch.zeros(()))

        def forward(self, images):
            action(self, images)
            return self.inner(images)

    return Wrapper().eval()


def test_only_a_model_that_leaves_no_mark_is_pure():
    calls, number = [], 0

    def attribute(model, images):
        model.count += images.shape[0]

    def closure(model, images):
        nonlocal number
        number += 1

    hooked, example = convolutional(), torch.rand(1, *SHAPE)
    hooked[0].register_forward_hook(lambda *_: calls.append(1))
    marks = [attribute, closure, lambda _, x: calls.append(1), lambda m, _: m.total.add_(1)]
    assert not any(Inspection(model, example).pure for model in [hooked, *map(around, marks)])
    assert Inspection(around(lambda _, images: images.size(0) + len(images)), example).pure


@pytest.fixture
def eager_to_compile(monkeypatch):
    monkeypatch.setattr("querybench.backends.workload.SECONDS_BEFORE_COMPILING", 0)
    monkeypatch.setattr(surrogate, "EARLY_PASSES", 0)
    monkeypatch.setattr(surrogate, "LONG_BUDGET", 0)


def test_a_long_run_still_shows_a_counting_model_every_query(eager_to_compile):
    target = Watched(convolutional())
    images, labels = data(target.model)
    result = run("square", target, images, labels, batch_size=None)
    assert len(target.seen) == result.table["queries"].sum() + result.check_passes


@pytest.mark.parametrize("odd", [lambda _, x: bool(x.max() > 2), lambda _, x: x.mul_(x.i0() > 0)])
def test_a_model_that_cannot_compile_runs_as_it_is(eager_to_compile, odd, capfd):
    model = around(odd)
    images, labels = data(model)
    expected = run("switch", model, images, labels, surrogate=model).table
    found = run("switch", model, images, labels, surrogate=model, batch_size=None).table
    assert found["queries"].tolist() == expected["queries"].tolist()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("work", "values", "size"),
    [(0, 3072, 256), (41e6, 3072, 64), (0, 150_528, 16), (4e9, 150_528, 16), (1e6, 784, 256)],
)
def test_the_batch_size_follows_from_the_work_and_the_image(work, values, size):
    assert Workload(CPU).batch_for(int(work), values) == size
    assert Workload(CPU, 7).batch_for(int(work), values) == 7


def test_work_is_the_multiply_adds_of_one_image_also_behind_a_function():
    model, expected = convolutional(), 8 * 16 * 27 + 8 * 4 * 72 + 32 * 4
    assert Inspection(lambda images: model(images), torch.rand(1, *SHAPE)).work == expected


@given(st.integers(1, 32), st.sampled_from([1, 2, 8, 32]))
def test_padding_goes_just_as_far_as_the_bits_need(rows, fewest):
    def rounding(images):
        sizes.append(len(images))
        return images + 1e-3 * (len(images) < fewest)

    sizes, images = [], torch.rand(rows, 2)
    assert torch.equal(Padded(rounding, lambda rows: rounding(rows.float()), 32, 1)(images), images)
    assert sizes[-1] == max(fewest, power_of_two(rows))


def test_a_random_model_is_not_padded_to_the_full_batch():
    assert Padded(torch.rand_like, lambda rows: rows + torch.rand(()), 32, 1).threads_for(1)


@pytest.mark.parametrize("network", NETWORKS)
def test_no_bit_depends_on_the_batch_or_the_threads(network, request):
    request.addfinalizer(lambda: torch.set_num_threads(1))
    model, images = settled(NETWORKS[network])
    images, found = images.repeat(4, 1, 1, 1).numpy(), set()
    for threads, rows in [(1, 20), (1, 1), (2, 3), (3, 1), (3, 7), (3, 16), (4, 2)]:
        torch.set_num_threads(threads)
        with open_models(model, [model], Known(images[:8], 10), Workload(CPU, 32)) as models:
            asked = (models.target, models.target.plain, models.surrogate(None))
            loss = [(CrossEntropy(1, 10, True), rows)]
            found.add(tuple(each.answer(images[:rows], loss)[0].tobytes() for each in asked))
    assert len(found) == 1


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("name", "norm"), EVERY_FORM)
def test_working_beside_the_device_changes_no_row(name, norm, workers, monkeypatch):
    model = Linear()
    images, labels = data(model, 8)
    expected = run(name, model, images, labels, norm, budget=70)
    monkeypatch.setattr(Batched, "overlaps", True)
    monkeypatch.setattr(Batched, "portion", lambda _, rows: min(8, 2 ** (rows.bit_length() - 1)))
    monkeypatch.setattr(scheduler, "WORTH_OVERLAP", 2)
    monkeypatch.setattr(scheduler, "WORTH_THREADS", 0)
    usual = scheduler.Scheduler.__init__
    monkeypatch.setattr(scheduler.Scheduler, "__init__", lambda *args: usual(*args[:3], workers))
    found = run(name, model, images, labels, norm, budget=70)
    pd.testing.assert_frame_equal(found.table, expected.table)
    assert found.check_passes == expected.check_passes


def test_a_garbage_collection_during_a_pass_is_no_side_effect(request):
    def noted(phase, _):
        collections[phase] = True

    collections, model, threshold = {}, convolutional(), gc.get_threshold()
    request.addfinalizer(lambda: (gc.callbacks.remove(noted), gc.set_threshold(*threshold)))
    gc.callbacks.append(noted)
    gc.set_threshold(1)
    assert Inspection(model, torch.zeros(1, 3, 6, 6)).pure and collections
