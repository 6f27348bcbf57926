"""A known slip in the class numbers stops the run, with the line of config that mends it."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import toys
from projects import Project
from querybench import QuerybenchError
from querybench.cli.check import check
from querybench.planning.plan import Plan
from querybench.steps.sampling import make_sample
from querybench.store.records import Sample

IMAGES, LABELS = toys.data(toys.Linear(), 60)
ANIMALS, WORDNET = (
    ["ant", "bee", "cow", "dog"],
    ["n01440764", "n01443537", "n02012849", "n03126707"],
)
NETS = """\
import toys, torch

def build(columns=(0, 1, 2, 3), width=4, names=None, labels=False):
    def model(images):
        scores = (toys.Linear()(images) + 99) @ torch.eye(width)[list(columns)]
        return scores.argmax(1) if labels else scores

    model.classes = names
    return model
"""


def folders(names, pattern="photos/{name}/{n}.png"):
    for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        if names[label]:
            path = Path(pattern.format(name=names[label], n=number))
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.rint(255 * image.transpose(1, 2, 0)).astype(np.uint8)).save(path)


def listed(names):
    folders("xxxx", "photos/{n}.png")
    Path("photos/labels.csv").write_text("".join(f"{n}.png,{y}\n" for n, y in enumerate(names)))


def config(data=None, model=None, **args):
    Path("nets.py").write_text(NETS)
    experiment = {"dataset": "d", "targets": "m", "attacks": "hopskipjump", "images": 8}
    return {
        "datasets": {"d": {"path": "photos"} | (data or {})},
        "models": {"m": {"module": "nets.py:build", "args": args} | (model or {})},
        "experiments": {"e": experiment | {"threats": {"norm": "l2", "epsilon": 1}, "budget": 50}},
    }


def sample(*given, **args):
    (step,) = Plan(config(*given, **args)).steps.by_name["sample"].values()
    make_sample(step.spec, Path("sample.json"))
    return Sample.read("sample.json")


def assert_mended(line, **args):
    with pytest.raises(QuerybenchError, match=f"would get 100.0%.*`{line}`") as stop:
        sample(**args)
    change = yaml.safe_load(line)
    found = sample(*([None, change] if "give the model" in str(stop.value) else [change]), **args)
    assert found.correct == len(found.unfiltered)


@pytest.mark.parametrize("labels", [False, True])
def test_natural_order(here, labels):
    folders(["left", "No_entry", "speed_50", "speed_100"])
    assert_mended("classes: natural", labels=labels)


def test_the_order_of_first_appearance(here):
    first = list(dict.fromkeys(LABELS.tolist()))
    listed([ANIMALS[y] for y in LABELS])
    assert_mended("classes: listed", columns=[first.index(y) for y in range(4)])


@pytest.mark.parametrize("labels", [False, True])
def test_labels_that_count_from_one(here, labels):
    listed(LABELS + 1)
    assert_mended("first_label: 1", labels=labels)


def test_numbers_that_training_sorted_as_text(here):
    listed(np.array([0, 1, 10, 2])[LABELS])
    assert_mended("classes: sorted")


def test_a_wordnet_subset(here):
    folders(WORDNET)
    assert_mended("classes: imagenet", columns=[0, 1, 134, 517], width=1000)


@pytest.mark.parametrize("labels", [False, True])
def test_a_background_class(here, labels):
    listed(LABELS)
    assert_mended("background: true", columns=[1, 2, 3, 4], width=5, labels=labels)


@pytest.mark.parametrize("labels", [False, True])
def test_a_missing_class_folder_matters_unless_it_is_the_last(here, labels):
    folders(["ant", None, "cow", "dog"])
    with pytest.raises(QuerybenchError, match=r"has 3 classes.*but the model has (4|more)"):
        sample(labels=labels)
    assert set(sample({"classes": ANIMALS}, labels=labels).present) == {0, 2, 3}
    folders(["ant", "bee", "cow", None], "others/{name}/{n}.png")
    assert sample({"path": "others"}, labels=labels).present == [0, 1, 2]


def test_a_typo_does_not_become_a_class(here):
    listed(["beee", *(ANIMALS[y] for y in LABELS[1:])])
    with pytest.raises(QuerybenchError, match=r"'beee', which only 1 image has.*typo for 'bee'"):
        sample()
    with pytest.raises(QuerybenchError, match=r"model's own classes lack.*Did you mean 'bee'"):
        sample(names=ANIMALS)


def test_no_free_mapping_is_fitted(here):
    folders(ANIMALS)
    with pytest.raises(QuerybenchError, match="chance is"):
        sample(columns=[2, 3, 1, 0])


def test_the_model_s_own_names_give_the_numbers(here):
    folders(["zebra", None, "Polar_Bear", "ant"])
    found = sample(names=["zebra", "yak", "polar bear", "ant"])
    assert found.present == [0, 2, 3] and found.correct == len(found.unfiltered)
    assert found.labels == LABELS[[int(Path(name).stem) for name in found.files]].tolist()


def test_a_missing_first_class_may_be_a_background(here):
    folders([None, "bee", "cow", "dog"])
    with pytest.raises(QuerybenchError, match=r"has 3 classes.*`classes`.*`background: true`"):
        sample()


def test_one_answer_for_all_images_is_not_called_robust(here):
    folders("xxxx", "photos/{n}.png")
    with pytest.raises(QuerybenchError, match="60 of 60 images the same class"):
        sample(columns=[0, 0, 0, 0])


def test_a_surrogate_in_alphabetical_order_beside_a_target_that_is_not(here, capsys):
    folders(names := ANIMALS[::-1])
    settings = config(names=names)
    settings["models"]["s"] = {"module": "nets.py:build", "args": {"columns": [3, 2, 1, 0]}}
    settings["experiments"]["e"] |= {"attacks": "switch", "surrogate": "s"}
    with pytest.raises(QuerybenchError):
        check(settings, 40)
    assert "`classes: [ant, bee, cow, dog]`" in " ".join(capsys.readouterr().out.split())
    settings["models"]["s"]["classes"] = ANIMALS
    check(settings, 40)
    assert "s: 100.0% right" in capsys.readouterr().out


def test_missing_normalisation_is_noticed(here):
    folders(ANIMALS)
    Path("normal.py").write_text(
        "import toys\nclass Net(toys.Linear):\n"
        "    def forward(self, x): return super().forward(x / 2 + 0.5)"
    )
    with pytest.raises(QuerybenchError, match=r"100% with `mean: 0\.5, std: 0\.5`"):
        sample(None, {"module": "normal.py:Net"})


def test_check_shows_what_it_understood_before_the_fault(here, capsys):
    folders(["left", "no_entry", "speed_50", "speed_100"])
    with pytest.raises(QuerybenchError, match="1 of 1 targets"):
        check(config(), 40)
    text = " ".join(capsys.readouterr().out.split())
    assert "alphabetical order: 0 left, 1 no_entry, 2 speed_100" in text and "`classes: nat" in text
    check(config({"classes": "natural"}, {"size": 6, "std": 1}), 40)
    text = " ".join(capsys.readouterr().out.split())
    assert "logits for 4 classes" in text and "100.0% right, of the first 40" in text
    assert Image.open(re.search(r"Picture (\S+)", text)[1]).width > 800


def test_with_no_labels_the_report_speaks_of_decisions(here):
    folders("xxxx", "photos/{n}.png")
    settings = config()
    settings["experiments"]["e"] |= {"reference": False}
    settings["experiments"]["e"]["threats"]["targeted"] = True
    Path("mine.yaml").write_text(yaml.safe_dump(settings))
    project = Project(here)
    assert "Decisions that hold" in project.run(PYTHONPATH=str(Path(toys.__file__).parent))
    (verdict,), rows = project.table("verdict").to_dict("records"), project.table()
    assert np.isnan(verdict["clean_accuracy"]) and not rows["untested"].any()
    assert verdict["surviving_accuracy"] <= verdict["listed_accuracy"] == 1 - rows["success"].mean()
    assert rows["label"].tolist() == LABELS[rows["file"].str[:-4].astype(int)].tolist()
    assert "decisions hold" in (project.results / "report.html").read_text()
