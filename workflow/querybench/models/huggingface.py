"""Image classifiers from transformers, with the preprocessing of their image processors."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from querybench.core.fitting import fit
from querybench.core.images import Array, Geometry
from querybench.models.spec import ModelSpec
from querybench.support.errors import QuerybenchError

# The mean difference, in levels of 255, by which two libraries' resizing may differ on noise.
RESIZING = 1.5
type Process = Callable[[Array], Array]


def from_transformers(spec: ModelSpec, args: dict[str, Any]) -> tuple[nn.Module, dict[str, Any]]:
    """The network with its weights, and its own keys. No code that comes with it is run."""
    try:
        import transformers
    except ModuleNotFoundError:
        raise QuerybenchError("it needs transformers: `pip install transformers`") from None
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    # A download links to the config in its folder.
    folder = Path(spec.folder or "")
    folder = folder if folder.is_dir() else folder.readlink().parent
    safely: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    network, report = transformers.AutoModelForImageClassification.from_pretrained(
        folder, **args | safely, dtype=torch.float32, output_loading_info=True
    )
    if (missing := sorted(report["missing_keys"])) and not spec.weights:
        raise QuerybenchError(f"its files lack {missing[0]}, so it is no trained classifier")
    names = [name for _, name in sorted(network.config.id2label.items())]
    own: dict[str, Any] = {"classes": None if names[0] == "LABEL_0" else names}
    own["background"] = len(names) == 1001 and names[0] == "background"
    if not any(folder.glob("*processor_config.json")):
        if spec.mean and spec.size:
            return network, own
        raise QuerybenchError(
            f"{spec.transformers} has no preprocessor_config.json; save the image processor there "
            "too, or give the model `size`, `mean` and `std`"
        )
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **safely)
    channels = 1 if getattr(network.config, "num_channels", 3) == 1 else 3

    def process(image: Array) -> Array:
        given = Image.fromarray(image[..., 0] if channels == 1 else image)
        return processor(images=given, return_tensors="pt")["pixel_values"][0].double().numpy()

    own |= _colours(process, channels)
    return network, own | _geometry(processor, process, own, check=not spec.size)


def _colours(process: Process, channels: int) -> dict[str, Any]:
    """Processors differ in how they spell this, so it is read off plain images."""

    def middle(*colour: int) -> Array:
        found = process(np.full((64, 64, 3), colour, np.uint8))
        return found[:, found.shape[1] // 2, found.shape[2] // 2]

    black = middle(0, 0, 0)
    scale = middle(255, 255, 255) - black
    order = "grey" if channels == 1 else "rgb" if middle(255, 0, 0)[0] != black[0] else "bgr"
    mean, std = ([float(f"{v:.6g}") for v in values] for values in (-black / scale, 1 / scale))
    return {"mean": mean, "std": std, "channels": order}


def _geometry(processor: Any, process: Process, own: dict[str, Any], check: bool) -> dict[str, Any]:
    """Of the ways that its settings can mean, the one that gives its pixels."""
    noise = np.random.default_rng(0).integers(0, 256, (301, 410, 3), np.uint8)
    noise = noise[..., :1] if own["channels"] == "grey" else noise
    mean, std = (np.reshape(own[key], (-1, 1, 1)) for key in ("mean", "std"))
    wanted = (process(noise) * std + mean)[:: -1 if own["channels"] == "bgr" else 1]
    size = (wanted.shape[1], wanted.shape[2])
    timm = getattr(processor, "data_config", {})
    share = timm.get("crop_pct") or getattr(processor, "crop_pct", None) or 224 / 256
    given = dict(getattr(processor, "size", None) or {})
    edges = {size[0], given.get("shortest_edge"), given.get("height"), int(size[0] / share)}
    resample = getattr(processor, "resample", None)
    interpolation = timm.get("interpolation") or Image.Resampling(resample or 0).name.lower()
    ways: list[dict[str, Any]] = [
        {"size": size, "crop": size[0] / edge, "resize": resize, "interpolation": interpolation}
        | {"rounds_down": not timm}
        for edge in sorted(filter(None, edges))
        for resize in ("crop", "squash")
    ]
    errors = [255 * np.abs(fit(noise, Geometry(**way)) - wanted).mean() for way in ways]
    if min(errors) <= RESIZING and size != noise.shape[:2]:
        return ways[int(np.argmin(errors))]
    if check and size != noise.shape[:2]:
        raise QuerybenchError(
            "its image processor resizes in a way that querybench cannot repeat; give the model "
            "`size`, and `crop` and `resize` if it needs them"
        )
    return {}


def refuse_bare(network: object, cure: str) -> None:
    """Without its processor's normalisation, it would be attacked as another model."""
    if any(kind.__name__ == "PreTrainedModel" for kind in type(network).__mro__):
        raise QuerybenchError(
            "this is a Hugging Face transformers model, which expects images normalised by its "
            f"image processor. {cure}"
        )
