"""From a defence's spec to something that runs."""

from functools import partial
from pathlib import Path

import torch

from querybench.core.defence import Filter
from querybench.defences import comdefend, filters
from querybench.defences.spec import DefenceSpec
from querybench.support.errors import at
from querybench.support.weights import load_weights, read_weights, stored_with


def load_defence(spec: DefenceSpec | None) -> Filter | None:
    if spec is None:
        return None
    if spec.kind == "jpeg":
        return Filter(partial(filters.jpeg, quality=spec.quality))
    if spec.kind == "feature_distillation":
        return Filter(filters.feature_distillation)
    paths = [Path(path) for path in spec.weights]
    with at(f"defence {spec.name!r}"):
        weights = comdefend.own_keys([read_weights(path) for path in paths])
        network = comdefend.ComDefend(**stored_with(paths[0])[0])
        load_weights(network, weights, " and ".join(spec.weights))
    return Filter(network.to(memory_format=torch.channels_last))
