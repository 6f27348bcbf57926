"""Checkpoints, users' models, the built-in architectures, and training."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import toys
from projects import catalogue, loaded
from querybench import QuerybenchError
from querybench.config.load import built_in_config
from querybench.models import loading
from querybench.models.loading import build_model, load_model
from querybench.support import weights

NETWORK = toys.convolutional(seed=3)
STATE = NETWORK.state_dict()
IMAGES = torch.rand(5, *toys.SHAPE, generator=torch.Generator().manual_seed(0))
OWN = {"module": "toys:convolutional", "checkpoint": "a.pth"}
# From each network's paper or reference implementation, in millions.
PUBLISHED = {
    "resnet20": 0.27, "resnet56": 0.85, "densenet_bc100": 0.77, "resnet110_cifar10_trained": 1.73,
    "preresnet110_cifar10_trained": 1.73, "vgg19_cifar10_trained": 20.04,
    "gdas_cifar10_trained": 2.5,
    "wrn28_cifar10_trained": 36.48, "wrn40_cifar10_trained": 55.8, "resnet20_v2_cifar10": 0.57,
    "resnext29_8x64d_cifar10_trained": 34.43, "resnext29_16x64d_cifar10_trained": 68.15,
    "densenet100_cifar10_trained": 0.77, "densenet190_cifar10_trained": 25.62, "cnn_mnist": 0.312,
    "pyramidnet272_cifar10_trained": 26.21, "pyramidnet272_cifar10": 26.21, "wrn28_cifar10": 36.48,
    "wrn40_cifar10": 35.75, "resnet50_imagenet": 25.56, "resnet18_imagenet": 11.69,
    # ImageNet's counts, less the 800 outputs that TinyImageNet lacks.
    "resnext101_32x4d_tiny": 44.18 - 1.64, "resnext101_64x4d_tiny": 83.46 - 1.64,
    "resnet50_tiny": 25.56 - 1.64, "resnet101_tiny": 44.55 - 1.64, "densenet121_tiny": 7.98 - 0.82,
}  # fmt: skip


def prefixed(prefix, state=STATE):
    return {prefix + key: value for key, value in state.items()}


@pytest.mark.parametrize(
    "content",
    [
        STATE,
        prefixed("module."),
        {"state_dict": prefixed("module.cnn."), "epoch": 3, "best": np.float64(0.9)},
        {"model": STATE, "args": argparse.Namespace(rate=0.1)},
        {key.replace("0.", "0._orig_mod.module."): value for key, value in STATE.items()},
        {"state_dict": prefixed("model.") | {"criterion.weight": torch.ones(4)}, "step": 9},
        {"net": STATE, "ema": {"module": STATE}, "optimizer": {"state": {0: STATE}}},
        {key: value for key, value in STATE.items() if "num_batches" not in key},
    ],
)
@pytest.mark.parametrize("new", [True, False])
def test_bare_wrapped_and_parallel_checkpoints_load(here, content, new):
    torch.save(content, "a.pth", _use_new_zipfile_serialization=new)
    assert torch.equal(loaded(**OWN)(IMAGES), NETWORK(IMAGES))


@given(cut=st.integers(1, 900))
def test_an_old_checkpoint_keeps_its_views_and_types_and_is_refused_if_cut(tmp_path_factory, cut):
    whole, path = torch.arange(24.0).view(4, 6), tmp_path_factory.mktemp("old") / "a.pth"
    state = {"a": whole[1:, ::2].T, "b": nn.Parameter(whole), "c": whole.half(), "d": whole[:0] > 1}
    torch.save(state, path, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(weights.read_weights(path), state, rtol=0, atol=0)
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(QuerybenchError, match="damaged"):
        weights.read_weights(path)


OTHER = toys.convolutional(seed=4).state_dict()


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ({"model": OTHER, "model_ema": STATE}, "model_ema"),
        (
            {"state_dict": prefixed("net.", OTHER) | prefixed("ema.module.")},
            "ema",
        ),
        ({"model": OTHER, "swa": prefixed("module.") | {"n_averaged": torch.ones(())}}, "swa"),
        ({"model": STATE, "ema": {"shadow_params": [*OTHER.values()]}}, "model"),
        ({"state_dict": prefixed("net.") | {"mean": torch.ones(3)}}, "net"),
    ],
)
def test_a_second_set_of_weights_needs_a_choice(here, content, key):
    torch.save(content, "a.pth")
    with pytest.raises(QuerybenchError, match=rf"`checkpoint_key: (state_dict\.)?{key}`"):
        loaded(**OWN)
    assert torch.equal(loaded(**OWN, checkpoint_key=key)(IMAGES), NETWORK(IMAGES))


def test_settings_beside_the_weights_are_passed_over_and_class_names_are_read(here):
    beside = {"hparams": {"root": Path("data"), "counts": np.arange(3), "seen": defaultdict(list)}}
    torch.save(beside | {"model": STATE, "class_to_idx": {"a": 2, "b": 3, "c": 1, "d": 0}}, "a.pth")
    assert loaded(**OWN).classes == [*"dcab"]


def test_safetensors_load(here):
    safetensors.torch.save_file(STATE, "a.safetensors")
    assert torch.equal(loaded(**OWN | {"checkpoint": "a.*"})(IMAGES), NETWORK(IMAGES))


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (dict(list(STATE.items())[1:]), "1 missing, such as 0.weight"),
        (STATE | {"extra": torch.zeros(1)}, "1 unexpected"),
        (toys.convolutional(classes=9).state_dict(), "wrong shape"),
        (NETWORK, r"pickled .*Sequential.*state_dict\(\)"),
        ({"state_dict": STATE, "more": Trap()}, "cannot load a.pth safely"),
    ],
)
@pytest.mark.parametrize("new", [True, False])
def test_loading_is_strict_and_never_unpickles(here, content, message, new):
    torch.save(content, "a.pth", _use_new_zipfile_serialization=new)
    with pytest.raises(QuerybenchError, match=message):
        loaded(**OWN)
    assert not (here / "sprung").exists()


def test_the_authors_resnext_keys_map_to_torchvision_s():
    wanted = ["conv1.weight", "layer2.1.bn2.bias", "layer4.0.downsample.1.bias", "fc.bias"]
    theirs = [
        "features.0.weight",
        "features.5.1.0.0.0.4.bias",
        "features.7.0.0.1.1.bias",
        "last_linear.bias",
    ]
    assert list(weights.renamed(dict.fromkeys(theirs), dict.fromkeys(wanted))) == wanted


def test_preprocessing_sits_inside_the_model(here):
    keys = {"channels": "BGR", "range": 255, "mean": [100, 110, 120], "std": 2, "layout": "nhwc"}
    expected = (255 * IMAGES.flip(1).permute(0, 2, 3, 1) - torch.tensor([100, 110, 120])) / 2
    assert torch.allclose(loaded(module="torch.nn:Identity", **keys)(IMAGES), expected, atol=1e-4)


@pytest.mark.parametrize("axes", [[{0: "n"}], None])
def test_onnx_agrees_with_its_pytorch_form(here, axes):
    torch.onnx.export(NETWORK, (IMAGES[:2],), "a.onnx", dynamic_shapes=axes)
    model = loaded(onnx="a.onnx")
    assert model.geometry.size == (6, 6)
    assert torch.allclose(model(IMAGES), NETWORK(IMAGES), atol=1e-5)


def test_an_exported_program_is_a_target_and_a_surrogate(here):
    torch.export.save(torch.export.export(NETWORK, (IMAGES[:2],)), "a.pt2")
    model = load_model(catalogue(models={"mine": {"exported": "a.pt2"}}).model("mine").spec)
    images, labels = toys.data(NETWORK)
    found, expected = (
        toys.run("switch", m, images, labels, surrogate=m).table for m in (model, NETWORK)
    )
    assert found["queries"].tolist() == expected["queries"].tolist()


@pytest.mark.parametrize(
    ("model", "crop"),
    [({"timm": "timm/resnet18.a1_in1k"}, 0.95), ({"torchvision": "resnet18"}, 0.875)],
)
def test_a_zoo_s_model_brings_its_preprocessing(here, model, crop):
    built = build_model(catalogue(models={"mine": model}).model("mine").spec, {})
    assert (built.geometry.size, built.geometry.crop) == ((224, 224), crop)
    assert built.scale.flatten().tolist() == pytest.approx([1 / 0.229, 1 / 0.224, 1 / 0.225])


@pytest.mark.parametrize("name", built_in_config()["models"])
def test_every_model_builds_with_its_published_size(here, name):
    with torch.device("meta"):
        spec = catalogue().model(name).spec
        network, _ = loading._network(spec, spec.args)
        grey = name.startswith(("digits", "cnn_mnist"))
        shape = (1, 28, 28) if grey else (3, *(spec.size or (32, 32)))
        outputs = network.eval()(torch.zeros(2, *shape)).shape[1]
    kinds = {"cifar100": 100, "tiny": 200, "imagenet": 1000}
    # Training gives a zoo's model the data set's number of classes.
    expected = (
        1000 if name == "densenet121_cifar100" else next((kinds[k] for k in kinds if k in name), 10)
    )
    assert outputs == expected
    count = sum(p.numel() for key, p in network.named_parameters() if "auxiliary" not in key)
    assert count / 1e6 == pytest.approx(
        PUBLISHED.get(name, count / 1e6), rel=0.02 if "gdas" in name else 0.002, abs=0.005
    )
