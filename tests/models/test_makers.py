"""Models from timm, transformers and RobustBench get the pixels that their makers give them."""

import sys
import types

import numpy as np
import pytest
import timm
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import toys
from projects import catalogue, loaded
from querybench import QuerybenchError
from querybench.core.fitting import fit
from querybench.models.loading import build_model
from querybench.steps.fetching import fetch_now

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}


def photo(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize(
    "name",
    ["resnet18.a1_in1k", "convnext_tiny.in12k_ft_in1k_384"],
)
def test_timm_s_own_crop_even_of_a_photo_at_the_model_s_size(here, name):
    model = build_model(catalogue(models={"mine": {"timm": name}}).model("mine").spec, {})
    own = timm.data.resolve_data_config(model=model.network)
    transform = timm.data.create_transform(**own, normalize=False)
    for pixels in (photo(230, 311), photo(*model.geometry.size)):
        assert np.allclose(fit(pixels, model.geometry), transform(Image.fromarray(pixels)) / 255)
    assert model.classes[0].startswith("tench")


@given(
    shape=st.tuples(st.integers(20, 70), st.integers(20, 70)),
    size=st.sampled_from([(16, 16), (12, 18)]),
    crop=st.sampled_from([0.875, 1.0, 1.15]),
    mode=st.sampled_from([("center", "crop"), ("squash", "squash"), ("border", "pad")]),
    interpolation=st.sampled_from(["bilinear", "bicubic", "nearest"]),
)
def test_every_crop_mode_is_timm_s(shape, size, crop, mode, interpolation):
    keys = {"interpolation": interpolation, "mean": (0.2, 0.4, 0.7)}
    ours = keys | {"module": "torch.nn:Identity", "size": size, "crop": crop, "resize": mode[1]}
    theirs = timm.data.create_transform(
        (3, *size), crop_pct=crop, crop_mode=mode[0], normalize=False, **keys
    )
    found = fit(pixels := photo(*shape), loaded(**ours).geometry)
    assert np.allclose(found, theirs(Image.fromarray(pixels)) / 255)


def saved(folder, processor, head=transformers.ViTForImageClassification):
    names = {0: "cat", 1: "dog", 2: "fox"}
    config = transformers.ViTConfig(**SIZES, image_size=32, patch_size=16, id2label=names)
    (network := head(config).eval()).save_pretrained(folder)
    processor.save_pretrained(folder)
    return network


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("ViT", {"size": 32}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.875}),
        ("DeiT", {"size": 37, "crop_size": 32}),
        ("Bit", {"size": {"shortest_edge": 35}, "crop_size": 32}),
        ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": 32}),
        ("EfficientNet", {"size": 32, "resample": 3, "image_std": [0.4, 0.5, 0.6]}),
    ],
)
def test_a_transformers_model_gets_its_processor_s_pixels(here, kind, keys):
    saved("vit", processor := getattr(transformers, f"{kind}ImageProcessor")(**keys))
    model = loaded(transformers="vit")
    model.network = torch.nn.Identity()
    for pixels in (photo(50, 61), photo(47, 40), photo(32, 32)):
        expected = processor(images=Image.fromarray(pixels), return_tensors="pt")["pixel_values"]
        found = model(torch.from_numpy(fit(pixels, model.geometry))[None])
        assert ((found - expected) / model.scale).abs().mean() < 0.5 / 255
    assert model.classes == ["cat", "dog", "fox"]


def test_a_model_from_the_hub_is_a_target_and_a_surrogate(here, monkeypatch):
    network = saved("cached", transformers.ViTImageProcessor(size=32))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: here / "cached")
    known = catalogue(models={"mine": {"transformers": "owner/name"}})
    fetch_now(known.steps, known.model("mine").inputs)
    model = loaded(transformers="owner/name")

    def plain(images):
        return network(2 * images - 1).logits

    images, labels = toys.data(plain, 3, (3, 32, 32))
    found, expected = (
        toys.run("switch", each, images, labels, surrogate=each, budget=20).table
        for each in (model, plain)
    )
    assert found["queries"].tolist() == expected["queries"].tolist()


def test_a_transformers_model_without_its_processor_or_its_head_is_refused(here):
    network = saved("vit", transformers.ViTImageProcessor(size=32))
    (here / "hf.py").write_text(
        "from transformers import AutoModelForImageClassification as Auto\n"
        "def build(): return Auto.from_pretrained('vit')"
    )
    with pytest.raises(QuerybenchError, match=r"`transformers: FOLDER`.*`mean` and `std`"):
        loaded(module="hf.py:build")
    assert loaded(module="hf.py:build", mean=0.5, std=0.5).rescales
    with pytest.raises(QuerybenchError, match="image processor"):
        toys.run("square", network, *toys.data(toys.Linear()))
    saved("bare", transformers.ViTImageProcessor(size=32), transformers.ViTModel)
    with pytest.raises(QuerybenchError, match="no trained classifier"):
        loaded(transformers="bare")


def test_robustbench_s_files_go_through_the_safe_reader(here, monkeypatch):
    utils = types.ModuleType("utils")
    vars(utils).update(BenchmarkDataset=str, ThreatModel=str, torch=torch)
    utils.all_models = {"cifar10": {"Linf": {"Net2020": None}}}

    def load_model(name, folder, **_):
        network = toys.convolutional(seed=1)
        network.load_state_dict(utils.torch.load(f"{name}.pt", weights_only=False))
        return network

    utils.load_model = load_model
    monkeypatch.setitem(sys.modules, "robustbench", types.SimpleNamespace(utils=utils))
    torch.save((network := toys.convolutional()).state_dict(), "Net2020.pt")
    assert torch.equal(loaded(robustbench="Net2020").network[0].weight, network[0].weight)
    torch.save(network, "Net2020.pt")
    with pytest.raises(QuerybenchError, match="pickled"):
        loaded(robustbench="Net2020")
    with pytest.raises(QuerybenchError, match="Did you mean 'Net2020'"):
        loaded(robustbench="Net2021")
