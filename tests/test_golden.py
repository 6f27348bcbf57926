"""Results are kept for as long as their version numbers stay, so these figures must stay too.

After raising a number, write the new figures with `python tests/test_golden.py`.
"""

import contextlib
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import toys
from querybench import versions
from querybench.attacks.registry import built_in
from querybench.config.load import load_config
from querybench.core.noise import Noise
from querybench.defences.loading import load_defences
from querybench.models.loading import build_model
from querybench.planning.catalogue import Catalogue
from querybench.planning.plan import Plan
from querybench.planning.steps import StepIndex
from querybench.steps import training
from querybench.steps.sampling import make_sample
from querybench.support.weights import read_weights

GOLDEN = Path(__file__).with_name("golden.json")
MODEL = toys.Linear()
IMAGES, LABELS = toys.data(MODEL, 4)
NETWORKS = ("digits_target", "resnet20", "densenet_bc100", "resnet4b_robust", "convnet4")


def summed(values):
    """Moves with any value, and with their order."""
    flat = np.asarray(values, np.float64).ravel()
    return float(flat @ (2 + np.cos(np.arange(len(flat)))) / len(flat))


def attack_figures(name):
    figures = []
    for norm in built_in()[name].norms:
        for targeted in toys.modes(name):
            target, options = toys.Watched(MODEL), {"targeted": targeted, "budget": 130}
            result = toys.run(name, target, IMAGES, LABELS, norm, **options)
            counts = ["queries", "paper_queries", "surrogate_passes", "success_8bit", "distance"]
            figures += map(summed, result.table[counts].astype(float).fillna(0).T.to_numpy())
            # The last queries show the way that an attack took, even where it failed.
            last = target.seen[-min(40, result.table["queries"].sum()) :]
            figures.append(summed(np.square(np.array(last) - 0.5)))
    return figures


def sampling_figures():
    rng = np.random.default_rng(0)
    for number in range(40):
        Path(f"photos/{number % 4}").mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 256, (9, 13, 3), np.uint8)
        Image.fromarray(pixels).save(f"photos/{number % 4}/{number}.png")
    model = {"module": "toys:Linear", "size": 6, "crop": 0.8, "channels": "bgr", "std": 0.9}
    experiment = {"dataset": "photos", "targets": "m", "attacks": "square", "images": 3}
    config = {
        "datasets": {"photos": {"path": "photos"}},
        "models": {"m": model | {"accuracy": 0.01}},
        "experiments": {"e": experiment | {"threats": {"norm": "l2", "epsilon": 1}}},
    }
    (step,) = Plan(config).steps.by_name["sample"].values()
    make_sample(step.spec, Path("sample.json"))
    figures = [
        *json.loads(Path("sample.json").read_text())["indices"],
        summed(np.load("images.npy")),
    ]
    catalogue, images = Catalogue(load_config({}), StepIndex()), Noise(0).uniform(2, 3, 32, 32)
    for name in ("jpeg", "feature_distillation"):
        figures.append(
            summed(
                np.abs(load_defences(catalogue.defence(name).spec)[0].change(images, []) - images)
            )
        )
    for name in NETWORKS:
        network = build_model(catalogue.model(name).spec, {}).eval()
        given = images[:, :1, :28, :28] if name.startswith("digits") else images
        figures.append(summed(network(torch.from_numpy(given.copy())).detach().abs()))
    return figures


def training_figures():
    np.savez("a.npz", **dict(zip("xy", toys.data(MODEL, 40), strict=True)))
    recipe = {"dataset": "a", "epochs": 2, "batch_size": 8, "optimizer": "sgd", "rate": 0.01}
    recipe["augment"] = ["crop", "flip"]
    models = {"m": {"module": "toys:convolutional", "train": recipe}}
    config = load_config({"datasets": {"a": {"path": "a.npz", "holdout": 0.5}}, "models": models})
    Catalogue(config, steps := StepIndex()).model("m")
    (step,) = steps.by_name["train"].values()
    training.train(step.spec, path := Path("weights.safetensors"))
    # Cutout would blank images this small, and leave the batch norm only rounding to learn from.
    cut = training._cutout(torch.from_numpy(Noise(0).uniform(2, 3, 32, 32)))
    return [summed(tensor.abs()) for tensor in (*read_weights(path).values(), cut)]


PARTS = {
    "SAMPLING": ([versions.SAMPLING], sampling_figures),
    "TRAINING": ([versions.TRAINING], training_figures),
} | {
    name: ([attack.version, versions.ENGINE], partial(attack_figures, name))
    for name, attack in built_in().items()
}


def moved(figures, stored):
    return figures != pytest.approx(stored["figures"], rel=2e-4, abs=1e-7)


@pytest.mark.parametrize("name", PARTS)
def test_results_move_only_with_a_version_number(name, here):
    numbers, figures = PARTS[name]
    stored = json.loads(GOLDEN.read_text()).get(name)
    assert stored and stored["versions"] == numbers, "run `python tests/test_golden.py`"
    assert not moved(figures(), stored), "raise the attack's `version`, or one in versions.py"


if __name__ == "__main__":
    before, after = json.loads(GOLDEN.read_text()), {}
    for name, (numbers, figures) in PARTS.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            found = [float(f"{figure:.7g}") for figure in figures()]
        if (stored := before.get(name)) and stored["versions"] >= numbers and moved(found, stored):
            raise SystemExit(f"{name} gives other results: raise its version first")
        after[name] = {"versions": numbers, "figures": found}
    lines = (f" {json.dumps(name)}: {json.dumps(entry)}" for name, entry in after.items())
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
