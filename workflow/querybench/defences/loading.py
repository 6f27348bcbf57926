"""From a defence's spec to something that runs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from querybench.core.defence import Defence, Filter
from querybench.defences import comdefend, filters, scores
from querybench.defences.blacklight import blacklight
from querybench.defences.spec import DefenceSpec
from querybench.support import usercode
from querybench.support.errors import QuerybenchError, at
from querybench.support.secrets import revealed
from querybench.support.weights import load_weights, read_weights, stored_with

OTHERS: dict[str, Callable[..., Any]] = {
    "aaa": scores.aaa,
    "round": scores.rounded,
    "top_k": scores.top_k,
    "blacklight": blacklight,
}


def load_defences(first: DefenceSpec | None, place: Callable[[str], str] = str) -> list[Defence]:
    """`place` says where a file of weights lies now."""
    found = []
    for spec in first.chain if first else ():
        with at(f"defence {spec.name!r}"):
            found.append(_load(spec, [Path(place(path)) for path in spec.weights]))
    return found


def _load(spec: DefenceSpec, weights: list[Path]) -> Defence:
    if not spec.kind:
        return _users(str(spec.module), revealed(spec.args))
    if spec.kind in OTHERS:
        return partial(OTHERS[spec.kind], **spec.settings)
    if spec.kind != "comdefend":
        return Filter(partial(getattr(filters, spec.kind), **spec.settings))
    tensors = comdefend.own_keys([*map(read_weights, weights)])
    network = comdefend.ComDefend(**stored_with(weights[0])[0])
    load_weights(network, tensors, " and ".join(map(str, weights)))
    return Filter(network.to(memory_format=torch.channels_last))


def _users(module: str, args: dict[str, Any]) -> Defence:
    build = usercode.load(module)
    usercode.seed_globally(0)
    with usercode.scope(usercode.split(module)[0]):
        form = "it must take `args`, and return a function of (images, model, clients)"
        with usercode.blamed(f"{module} failed ({form})"):
            defence = build(**args)
    if not callable(defence):
        raise QuerybenchError(f"{module} returned {type(defence).__name__}, but {form}")
    return defence
