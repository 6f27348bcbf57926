"""Finds a network's weights in a checkpoint, and loads them strictly."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

from querybench.support.checkpoints import CURE, is_safetensors, read_checkpoint
from querybench.support.errors import QuerybenchError, unknown
from querybench.support.files import replacing

type Weights = dict[str, torch.Tensor]
# What DataParallel, torch.compile and the like put into the keys of whatever they wrap.
WRAPPER = re.compile(r"(?<![^.])(module|_orig_mod|_(fsdp|checkpoint)_wrapped_module)\.")
# Tensors beside a network's that shape no answer.
BYSTANDER = re.compile(r"loss|criterion|metric|acc(uracy)?\b")
COUNTERS = {"n_averaged", "step", "initted", "decay", "num_updates"}
AVERAGED = re.compile(r"(?<![a-z])(ema|swa|shadow|averaged?)(?![a-z])", re.IGNORECASE)


def read_weights(path: Path) -> Weights:
    """The largest state dict in a file."""
    return max(_state_dicts(read_checkpoint(path), path).values(), key=len)


def _state_dicts(content: Any, source: object) -> dict[str, Weights]:
    """Each mapping or list of tensors, by the keys that lead to it."""

    def inside(value: Any, place: str) -> Iterator[tuple[str, Weights]]:
        listed = enumerate(value) if isinstance(value, list) else ()
        items = [*(value.items() if isinstance(value, Mapping) else listed)]
        if own := {str(key): each for key, each in items if isinstance(each, torch.Tensor)}:
            yield place, own
        for key, each in items:
            if "optimizer" not in str(key) and place.count(".") < 5:
                yield from inside(each, f"{place}{key}.")

    if not (found := dict(inside(content, ""))):
        raise QuerybenchError(f"found no state dict in {source}. {CURE}")
    return found


def load_weights(network: nn.Module, content: Any, source: object, key: str | None = None) -> None:
    """Every key and shape must match, but for wrappers' names. `key` is one of several sets."""
    wanted, stored = network.state_dict(), _state_dicts(content, source)
    needed = [name for name in wanted if not name.endswith("num_batches_tracked")]
    sets = {
        f"{place}{prefix}".rstrip("."): (place, prefix, found)
        for place, weights in stored.items()
        for prefix in _prefixes(weights, wanted)
        for found in [renamed(_under(weights, prefix), wanted)]
    }
    whole = {name: each[2] for name, each in sets.items() if each[2].keys() >= {*needed}}
    if key:
        key = _bare(f"{key}.").rstrip(".") if key not in sets else key
        chosen = [name for name in whole or sets if f".{key}." in f".{name}."]
        if len(chosen := [key] if key in chosen else chosen) != 1:
            raise QuerybenchError(f"{source}: {unknown('`checkpoint_key`', key, whole or sets)}")
    else:
        chosen = [*whole] or [max(sets, key=lambda name: len(sets[name][2].keys() & wanted))]
    place, prefix, weights = sets[chosen[0]]
    beside = [name for name in map(_bare, stored[place]) if not name.startswith(prefix)]
    if whole and not key:
        _refuse_a_second_set(source, whole, [*beside, *(stored.keys() - {place})])
    others = tuple(sets[name][1] for name in whole if sets[name][0] == place)
    stray = [n for n in beside if not (key or BYSTANDER.search(n) or n.startswith(others))]
    stray = [name for name in stray if name.rpartition(".")[2] not in COUNTERS]
    shapes = {k: (tuple(weights[k].shape), tuple(wanted[k].shape)) for k in wanted if k in weights}
    faults = {
        "missing": [name for name in needed if name not in weights],
        "unexpected": sorted(weights.keys() - wanted.keys() - COUNTERS) + stray,
        "of the wrong shape": [f"{k} ({a}, not {b})" for k, (a, b) in shapes.items() if a != b],
    }
    if told := [f"{len(keys)} {what}, such as {keys[0]}" for what, keys in faults.items() if keys]:
        cure = f". If they shape no answer, give the model `checkpoint_key: {chosen[0]}`"
        raise QuerybenchError(
            f"{source} does not fit the network. Keys: {'; '.join(told)}{cure * bool(stray)}"
        )
    network.load_state_dict({name: weights.get(name, own) for name, own in wanted.items()})


def _refuse_a_second_set(source: object, whole: dict[str, Weights], beside: list[str]) -> None:
    (name, first), *others = whole.items()

    def differs(other: Weights) -> bool:
        return not all(key in first and torch.equal(other[key], first[key]) for key in other)

    if different := [each for each, weights in others if differs(weights)]:
        raise QuerybenchError(
            f"{source} holds several sets of weights: {', '.join([name, *different])}. Give the "
            f"model the one that you deploy, as in `checkpoint_key: {different[0]}`"
        )
    averaged = [each for each in beside if AVERAGED.search(each)]
    if name and averaged and not any(map(AVERAGED.search, whole)):
        raise QuerybenchError(
            f"{source} also holds averaged weights ({averaged[0].rstrip('.')}), which are no whole "
            "state dict. If you deploy those, save them as one; if not, give the model "
            f"`checkpoint_key: {name}`"
        )


def _bare(key: str) -> str:
    return WRAPPER.sub("", key)


def _under(weights: Weights, prefix: str) -> Weights:
    bare = ((_bare(key), tensor) for key, tensor in weights.items())
    return {key.removeprefix(prefix): tensor for key, tensor in bare if key.startswith(prefix)}


def _prefixes(weights: Weights, wanted: Mapping[str, Any]) -> list[str]:
    """What may stand before the network's keys, such as Lightning's `model.`."""
    longest = max(map(_bare, wanted), key=len, default="")
    ends = (key for key in map(_bare, weights) if key.endswith(f".{longest}"))
    shared = {key.partition(".")[0] + "." for key in map(_bare, weights)}
    found = [
        "",
        *(key.removesuffix(longest) for key in ends),
        *(shared if len(shared) == 1 else ()),
    ]
    return [*dict.fromkeys(found)]


def renamed(weights: Weights, wanted: Mapping[str, Any]) -> Weights:
    """Give each key the network's name for it, whatever wraps either, or from an older layout."""
    known = {_bare(key): key for key in wanted}
    if len({key.partition(".")[0] for key in known}) == 1:
        known = {key.partition(".")[2]: name for key, name in known.items()} | known

    def name(key: str) -> str:
        old_densenet = re.sub(r"(denselayer\d+\.(?:norm|conv))\.(\d)", r"\1\2", key)
        return next((known[k] for k in (key, old_densenet, _resnext_key(key)) if k in known), key)

    return {key if key in wanted else name(_bare(key)): tensor for key, tensor in weights.items()}


def _resnext_key(key: str) -> str:
    """From the layout of the ResNeXt-101 files of SWITCH's authors to torchvision's."""
    stem = {"features.0": "conv1", "features.1": "bn1", "last_linear": "fc"}
    block = {"0.0.0.0": "conv1", "0.0.0.1": "bn1", "0.0.0.3": "conv2", "0.0.0.4": "bn2"}
    block |= {"0.0.1": "conv3", "0.0.2": "bn3", "0.1.0": "downsample.0", "0.1.1": "downsample.1"}
    layer, _, tensor = key.rpartition(".")
    if (match := re.fullmatch(r"features\.(\d)\.(\d+)\.(.+)", layer)) and match[3] in block:
        return f"layer{int(match[1]) - 3}.{match[2]}.{block[match[3]]}.{tensor}"
    return f"{stem.get(layer, layer)}.{tensor}"


def save_weights(
    network: nn.Module, path: Path, args: dict[str, Any], classes: Sequence[str] | None = None
) -> None:
    """Store the weights with the arguments that the network was built with, and its classes."""
    tensors = {k: v.cpu().contiguous().clone() for k, v in network.state_dict().items()}
    # The library would write two entries in either order.
    stored = {"querybench": json.dumps(args | {"": classes} if classes else args)}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, stored))


def stored_with(path: Path) -> tuple[dict[str, Any], list[str] | None]:
    """The arguments and classes that `save_weights` stored, if it wrote this file."""
    if not is_safetensors(path):
        return {}, None
    with safetensors.safe_open(path, "pt") as file:
        args = json.loads((file.metadata() or {}).get("querybench", "{}"))
    return args, args.pop("", None)


def weights_digest(network: nn.Module) -> str:
    """SHA-256 of the tensors as they are in memory."""
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        if isinstance(tensor, torch.Tensor) and not nn.parameter.is_lazy(tensor):
            values = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
            digest.update(values.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
