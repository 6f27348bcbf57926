"""Reads checkpoint files as data, and never with a full unpickle."""

import io
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import safetensors
import safetensors.torch
import torch

from querybench.support.errors import QuerybenchError
from querybench.support.old_checkpoints import is_old, read_old

CURE = "Where you trust it, load it and write torch.save(model.state_dict(), 'weights.pth')."
# Training scripts store their settings, paths and best scores beside the weights.
PASSED_OVER = re.compile(
    r"(argparse|pathlib|numpy|datetime|types|typing|collections|omegaconf|easydict|yacs|ml_collections"
    r"|(pytorch_)?lightning\w*|torch\.torch_version)\.|builtins\.(dict|list|int)$"
)
SETTINGS = ("hyper_parameters", "hparams", "config", "meta")


def read_checkpoint(path: Path) -> Any:
    """A safetensors file, a file from `torch.save`, or a zip of just one such file."""
    try:
        return safetensors.torch.load_file(path) if is_safetensors(path) else _unpickle(path)
    except (pickle.UnpicklingError, RuntimeError, EOFError, safetensors.SafetensorError) as error:
        found = re.search(r"Unsupported global: GLOBAL (\S+)", str(error))
        cause = f"it holds a pickled {found[1]}" if found else "it is damaged, or no checkpoint"
        raise QuerybenchError(f"cannot load {path} safely: {cause}. {CURE}") from error


def is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def _unpickle(path: Path) -> Any:
    source: Path | io.BytesIO = path
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if len(names := archive.namelist()) == 1:
                source = io.BytesIO(archive.read(names[0]))
    with source.open("rb") if isinstance(source, Path) else source as file:
        old = is_old(file.read(32))
        file.seek(0)
        return read_old(file.read()) if old else _read_new(file)


def _read_new(file: IO[bytes]) -> Any:
    zipped = zipfile.is_zipfile(file)
    file.seek(0)
    named = torch.serialization.get_unsafe_globals_in_checkpoint(file) if zipped else []
    file.seek(0)
    stand_ins: list[Any] = [(_inert(name), name) for name in named if PASSED_OVER.match(name)]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(file, map_location="cpu", weights_only=True)


def _inert(name: str) -> type:
    """Takes the place of an object whose value nothing needs."""
    if name.lower().endswith(("dict", "cfgnode")):
        return type("Inert", (), {"__new__": lambda *_: OrderedDict()})
    methods = dict.fromkeys(("__init__", "__setstate__"), lambda *_: None)
    return type("Inert", (), methods | {"__new__": lambda kind, *_: object.__new__(kind)})


def class_names(holder: Any) -> list[str] | None:
    """The names that a checkpoint or a network carries, as a list or a mapping either way."""
    for key in ("classes", "class_names", "class_to_idx", "idx_to_class", "id2label"):
        found = holder.get(key) if isinstance(holder, Mapping) else getattr(holder, key, None)
        if isinstance(found, Mapping):
            by_number = found if 0 in found else {number: n for n, number in found.items()}
            found = [by_number.get(number) for number in range(len(found))]
        if isinstance(found, list | tuple) and len(found) > 1 and {*map(type, found)} == {str}:
            return list(found)
    inside = (holder[key] for key in SETTINGS if isinstance(holder, Mapping) and key in holder)
    return next(filter(None, map(class_names, inside)), None)
