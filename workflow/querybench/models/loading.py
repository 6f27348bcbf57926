"""From a model's spec to something that runs."""

import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from querybench.backends.runtime import Network
from querybench.core.images import Geometry
from querybench.models.classifier import Classifier
from querybench.models.graphs import load_exported, load_onnx
from querybench.models.huggingface import from_transformers, refuse_bare
from querybench.models.spec import ModelSpec
from querybench.models.zoos import from_zoo
from querybench.support import usercode
from querybench.support.checkpoints import class_names, read_checkpoint
from querybench.support.errors import QuerybenchError, at
from querybench.support.ledger import Ledger, ledger_path
from querybench.support.locations import RESULTS
from querybench.support.secrets import revealed
from querybench.support.weights import load_weights, stored_with, weights_digest

if TYPE_CHECKING:
    from querybench.models.services.endpoint import Endpoint


def load_model(spec: ModelSpec, results: Path = RESULTS) -> Classifier:
    """Build the model, load its weights, and put it in eval mode.

    What is sent to a service is counted in `results`.
    """
    with at(f"model {spec.name!r}"):
        if spec.url:
            endpoint = open_endpoint(spec, ledger_path(results, spec.url))
            return Classifier(endpoint, *described(endpoint, spec, endpoint.own_keys(spec)))
        if spec.weights:
            content = read_checkpoint(path := Path(spec.weights))
            args, classes = stored_with(path)
            model = build_model(spec, args, classes=classes or class_names(content))
            if not isinstance(model.network, nn.Module):
                raise QuerybenchError("to load a checkpoint, its function must return an nn.Module")
            load_weights(model.network, content, path, spec.checkpoint_key)
        else:
            model = build_model(spec, {})
        model.weights = weights_digest(model)
        # An adapter may merge its weights each time that it is told.
        if any(module.training for module in [*model.modules()][1:]):
            with usercode.blamed("its eval() failed"):
                model.eval()
        model.training = False
        return model


def build_model(
    spec: ModelSpec, args: dict[str, Any], seed: int = 0, classes: list[str] | None = None
) -> Classifier:
    """The model before any checkpoint, built with `args` and then the config's."""
    usercode.seed_globally(seed)
    with usercode.blamed("could not build it"):
        network, own = _network(spec, args | revealed(spec.args))
    if not callable(network):
        raise QuerybenchError(f"{spec.module} returned {type(network).__name__}, not a model")
    if spec.module and not (spec.mean or spec.std or spec.range or spec.trained):
        refuse_bare(network, "Give it as `transformers: FOLDER`, or give its `mean` and `std`")
    own = {} if spec.trained else own
    own["classes"] = classes or class_names(own) or class_names(network)
    return Classifier(network, *described(network, spec, own))


def open_endpoint(spec: ModelSpec, ledger: Path | None) -> "Endpoint":
    from querybench.models.services.endpoint import Endpoint

    return Endpoint(spec, Ledger(ledger, spec.max_queries, spec.rate))


def described(network: Network, spec: ModelSpec, own: dict[str, Any]) -> tuple[ModelSpec, Geometry]:
    """The spec with the network's `own` keys where it leaves them open, and its images."""
    spec = spec.model_copy(update={k: v for k, v in own.items() if _is_open(spec, k)})
    return spec, _geometry(spec, network)


def _is_open(spec: ModelSpec, key: str) -> bool:
    return getattr(spec, key) is None or key == "rounds_down"


def _network(spec: ModelSpec, args: dict[str, Any]) -> tuple[Network, dict[str, Any]]:
    """The network, and the keys that it gives itself."""
    if spec.module:
        found = usercode.load(spec.module)
        with usercode.scope(usercode.split(spec.module)[0]):
            # Two models may name one object, with different checkpoints.
            return copy.deepcopy(found) if isinstance(found, nn.Module) else found(**args), {}
    if path := spec.onnx or spec.exported:
        graph = (load_onnx if spec.onnx else load_exported)(path)
        return graph, graph.own_keys(spec)
    return (from_transformers if spec.transformers else from_zoo)(spec, args)


def _geometry(spec: ModelSpec, network: Network) -> Geometry:
    layers = network.modules() if isinstance(network, nn.Module) else ()
    channels = next((layer.in_channels for layer in layers if isinstance(layer, nn.Conv2d)), None)
    if spec.channels or len(spec.mean or ()) == 3:
        channels = 1 if spec.channels == "grey" else 3
    # A border has the mean's colour, as in timm.
    low, high = spec.range or (0, 1)
    fill = [round(255 * (mean - low) / (high - low)) for mean in spec.mean or [low]]
    return Geometry(
        size=spec.size and (spec.size[0], spec.size[1]),
        crop=spec.crop or 1.0,
        channels=channels,
        interpolation=spec.interpolation or "bilinear",
        resize=spec.resize or "crop",
        fill=tuple(fill[:: -1 if spec.channels == "bgr" else 1]) if spec.resize == "pad" else (0,),
        rounds_down=spec.rounds_down,
    )
