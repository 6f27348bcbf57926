"""`querybench list`."""

from collections.abc import Mapping
from typing import Any

from querybench.attacks.registry import GROUPS, built_in, members
from querybench.config.load import load_config
from querybench.config.schema import Data, Defence, Experiment


def listing(user_config: Mapping[str, Any]) -> str:
    """Every name that a config can use, with a few words on each."""
    config = load_config(user_config)
    sections: dict[str, dict[str, str]] = {
        "Attacks": {name: _attack(name) for name in sorted(built_in())},
        "Groups of attacks": {name: ", ".join(members(name)) for name in GROUPS},
        "Models": {name: f"weights: {m.weights_source}" for name, m in config.models.items()},
        "Defences": {name: _defence(defence) for name, defence in config.defences.items()},
        "Data sets": {name: _data(data) for name, data in config.datasets.items()},
        "Experiments": {name: _experiment(each) for name, each in config.experiments.items()},
        "Groups of experiments": {name: ", ".join(group) for name, group in config.groups.items()},
    }
    lines = []
    for heading, entries in sections.items():
        width = max(map(len, entries))
        lines += ["", heading, *(f"  {name:{width}}  {text}" for name, text in entries.items())]
    return "\n".join(lines[1:])


def _attack(name: str) -> str:
    attack = built_in()[name]
    guided = ", with a surrogate" + " or without" * (not attack.needs_surrogate)
    needs = {"surrogate": guided, "target": ", white box", None: ""}[attack.gradients]
    return (
        f"{'labels' if attack.label_only else 'scores'}{needs}; {' and '.join(attack.norms)}"
        + ", untargeted" * (not attack.targeted)
    )


def _defence(defence: Defence) -> str:
    settings = (f"{key} {value}" for key, value in defence.settings.items() if defence.kind)
    return ", ".join([str(defence.kind or defence.module), *settings])


def _data(data: Data) -> str:
    return data.path or ", ".join(file.name for file in data.files) or f"from {data.format}"


def _experiment(experiment: Experiment) -> str:
    targets = ", ".join(target.name for target in experiment.targets)
    size = f"{experiment.images:,} images of {experiment.dataset}, budget {experiment.budget:,}"
    return f"{size}: {targets}"
