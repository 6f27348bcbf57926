"""Networks by name from timm, torchvision, pytorchcv and RobustBench."""

import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock, patch

import torch
from filelock import FileLock
from torch import nn

from querybench.core.classes import imagenet
from querybench.models.spec import ModelSpec
from querybench.support.checkpoints import read_checkpoint
from querybench.support.downloads import Download
from querybench.support.errors import QuerybenchError, unknown
from querybench.support.files import cache_folder

TIMM_MODES = {"center": "crop", "squash": "squash", "border": "pad"}

# RobustBench imports these for its own attacks and lists of images.
UNUSED = ("pkg_resources", "autoattack", "autoattack.state")


def from_zoo(spec: ModelSpec, args: dict[str, Any]) -> tuple[nn.Module, dict[str, Any]]:
    """The network, and the preprocessing and classes of its published weights."""
    if spec.robustbench:
        return _from_robustbench(spec.robustbench, args), {}
    if spec.timm:
        import timm

        name, own = _timm_config(spec.timm)
        keys = {key: getattr(own, key) for key in ("mean", "std", "interpolation")}
        keys |= {"size": own.input_size[1:], "crop": own.crop_pct}
        keys |= {"resize": TIMM_MODES[own.crop_mode or "center"]}
        network = timm.create_model(name, **args)
        published = own.label_names or ([*imagenet().values()] if own.num_classes == 1000 else None)
        return network, keys | {"classes": published if spec.published else None}
    if spec.torchvision:
        from torchvision.models import get_model

        name, weights = _torchvision_weights(spec.torchvision)
        steps = weights.transforms()
        keys = {"mean": steps.mean, "std": steps.std, "size": steps.crop_size * 2}
        keys["crop"] = steps.crop_size[0] / steps.resize_size[0]
        keys["interpolation"] = steps.interpolation.value
        keys["classes"] = weights.meta["categories"] if spec.published else None
        if name in ("inception_v3", "googlenet"):
            args = {"transform_input": True, "init_weights": False} | args
        if name.startswith("vit_"):
            args = {"image_size": steps.crop_size[0]} | args
        return get_model(name, **args), keys
    from pytorchcv.model_provider import get_model

    return get_model(spec.pytorchcv, **args), {}


def _from_robustbench(name: str, args: dict[str, Any]) -> nn.Module:
    """Its package builds the network and fetches the file, but our reader opens that."""
    absent = [each for each in UNUSED if each not in sys.modules]
    sys.modules.update(dict.fromkeys(absent, Mock()))
    try:
        from robustbench import utils
    except ModuleNotFoundError as error:
        raise QuerybenchError(
            f"it needs {error.name}. RobustBench pins an old timm, so `pip install --no-deps "
            "robustbench`, and then `pip install gdown geotorch torchdiffeq`"
        ) from None
    finally:
        for each in absent:
            del sys.modules[each]
    args = {"dataset": "cifar10", "threat_model": "Linf"} | args
    known = utils.all_models[utils.BenchmarkDataset(args["dataset"])]
    if name not in (known := known[utils.ThreatModel(args["threat_model"])]):
        raise QuerybenchError(unknown("RobustBench model", name, known))
    folder = cache_folder("robustbench")
    safe = SimpleNamespace(load=lambda path, **_: read_checkpoint(Path(path)), device=torch.device)
    with FileLock(folder / ".lock"), patch.object(utils, "torch", safe):
        return utils.load_model(name, folder, **args)


def published_weights(timm: str | None, torchvision: str | None) -> Download:
    """Where a timm or torchvision model's own weights are."""
    if timm:
        name, own = _timm_config(timm)
        if not own.hf_hub_id:
            raise QuerybenchError(f"timm has no weights on the hub for {name}; give a `checkpoint`")
        repository, _, revision = own.hf_hub_id.partition("@")
        return Download(hub=repository, revision=revision or None)
    url = _torchvision_weights(torchvision or "")[1].url
    return Download(url=url, checksum=f"sha256:{url.rpartition('-')[2].partition('.')[0]}")


def _timm_config(given: str) -> tuple[str, Any]:
    import timm

    name = given.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
    tagged = timm.list_pretrained()
    if name not in tagged and name not in timm.list_models():
        raise QuerybenchError(unknown("timm model", name, [*tagged, *timm.list_models()]))
    return name, timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def _torchvision_weights(given: str) -> tuple[str, Any]:
    from torchvision import models

    name, _, tag = given.partition(".")
    if name not in (known := models.list_models(models)):
        raise QuerybenchError(unknown("torchvision model", name, known))
    choices = models.get_model_weights(name).__members__
    if (tag.upper() or "DEFAULT") not in choices:
        raise QuerybenchError(unknown(f"weights of {name}", tag, choices))
    return name, choices[tag.upper() or "DEFAULT"]
