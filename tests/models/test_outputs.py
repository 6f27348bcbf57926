"""Whatever form a model's answer has, the rows are those of the plain form."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import onnx
import pandas as pd
import pytest
import torch

import toys
from projects import loaded
from querybench import QuerybenchError

MODEL = toys.Linear()
IMAGES, LABELS = toys.data(MODEL, 8)
Outputs = namedtuple("Outputs", "aux logits")
WEIGHT = MODEL.weight.flatten(1).float().numpy()


def rows(target, attack="square", labels=LABELS, images=IMAGES, **options):
    return toys.run(attack, target, images, labels, "linf", budget=40, **options).table


def features(images):
    return images.flatten(1)


def only_one(images):
    assert images.ndim == 3
    return MODEL(images[None])[0]


FORMS = {
    "dict": lambda x: {"embedding": features(x), "logits": MODEL(x), "loss": None},
    "dict with other names": lambda x: {"a": features(x), "b": MODEL(x)},
    "scores first": lambda x: (MODEL(x), features(x)),
    "scores last": lambda x: (x.sum(), x, features(x), MODEL(x)),
    "list": lambda x: [features(x), MODEL(x)],
    "with probabilities and labels": lambda x: (MODEL(x).argmax(1), MODEL(x).softmax(1), MODEL(x)),
    "named tuple": lambda x: Outputs(-MODEL(x), MODEL(x)),
    "object": lambda x: SimpleNamespace(logits=MODEL(x)),
    "squeezed": lambda x: MODEL(x).squeeze(),
    "trailing axes": lambda x: MODEL(x)[..., None, None],
    "middle axis": lambda x: MODEL(x)[:, None],
    "batch of one": lambda x: MODEL(x.view(1, *toys.SHAPE))[0],
    "first image alone": lambda x: MODEL(x)[0],
    "one image": only_one,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_a_target_and_a_surrogate(form):
    found = rows(FORMS[form], "switch", surrogate=FORMS[form])
    pd.testing.assert_frame_equal(found, rows(MODEL, "switch", surrogate=MODEL))


@pytest.mark.parametrize("form", ["scores last", "batch of one", "squeezed"])
def test_finding_the_form_is_counted(form):
    target = toys.Watched(FORMS[form])
    result = toys.run("square", target, IMAGES, LABELS)
    assert len(target.seen) == result.check_passes + result.table["queries"].sum()


def test_lists_of_rows_and_the_result_of_max():
    pd.testing.assert_frame_equal(rows(lambda x: MODEL(x).tolist()), rows(MODEL))
    found = rows(lambda x: MODEL(x).max(1), "hopskipjump")
    pd.testing.assert_frame_equal(found, rows(lambda x: MODEL(x).argmax(1), "hopskipjump"))


def test_sorted_scores_and_class_names_are_not_read_by_place():
    expected = rows(lambda x: MODEL(x).argmax(1), "hopskipjump")
    top = rows(lambda x: dict(zip(("scores", "ids"), MODEL(x).topk(4), strict=True)), "hopskipjump")
    pd.testing.assert_frame_equal(top, expected)
    for named in (lambda x: {"cat": 0.9, "dog": 0.1}, lambda x: ["cat"] * len(x)):
        with pytest.raises(QuerybenchError, match="class names"):
            rows(named)


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
def test_16_bit_scores(kind):
    found, expected = rows(lambda x: MODEL(x).to(kind)), rows(lambda x: MODEL(x).to(kind).float())
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("column", [slice(None), 0])
@pytest.mark.parametrize("squash", [torch.clone, torch.sigmoid])
def test_one_number_for_two_classes(squash, column):
    def one(images):
        return squash(MODEL(images)[:, :1] / 4)

    def two(images):
        second = one(images)
        return torch.cat([1 - second if squash is torch.sigmoid else 0 * second, second], dim=1)

    labels, guide = two(torch.from_numpy(IMAGES)).argmax(dim=1), lambda x: one(x)[:, column]
    found = rows(guide, "switch", labels, surrogate=guide)
    assert found["queries"].min() > 0 and found["success"].any()
    pd.testing.assert_frame_equal(found, rows(two, "switch", labels, surrogate=two))


def test_two_heads_that_disagree_are_not_guessed_at(here):
    (here / "heads.py").write_text(
        "import toys\ndef build():\n    return lambda x: (-toys.Linear()(x), toys.Linear()(x))"
    )
    with pytest.raises(QuerybenchError, match=r"several outputs.*`output: 0`"):
        rows(loaded(module="heads.py:build"))
    pd.testing.assert_frame_equal(rows(loaded(module="heads.py:build", output=1)), rows(MODEL))


@pytest.mark.parametrize(("attack", "answer"), [("square", ""), ("hopskipjump", ".argmax(1)")])
def test_a_background_class_is_left_out(here, attack, answer):
    (here / "wide.py").write_text(
        "import toys, torch\ndef build(pad):\n    return lambda x: "
        f"torch.nn.functional.pad(toys.Linear()(x), (pad, 0), value=-99){answer}"
    )
    found = rows(loaded(module="wide.py:build", args={"pad": 1}, background=True), attack)
    expected = rows(loaded(module="wide.py:build", args={"pad": 0}), attack)
    pd.testing.assert_frame_equal(found, expected)


def test_a_surrogate_answers_in_its_target_s_order(here):
    (here / "turned.py").write_text(
        "import toys\ndef build():\n    return lambda x: toys.Linear()(x)[:, [2, 0, 3, 1]]"
    )
    guide = loaded(module="turned.py:build", classes=["C", "A", "D", "B"]).align([*"abcd"])
    found = rows(MODEL, "switch", surrogate=guide)
    pd.testing.assert_frame_equal(found, rows(MODEL, "switch", surrogate=MODEL))
    with pytest.raises(QuerybenchError, match="'D' is not one of the target's"):
        guide.align([*"abcx"])


def graph(source, weight, outputs="float[N,4] y", steps="y = Identity(z)", **keys):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21]> g ({source} x) => ({outputs}) {{'
        f"c = Cast<to = 1>(x) f = Flatten(c) z = Gemm<transB = 1>(f, w, b) {steps} }}"
    )
    arrays = {"w": weight, "b": -0.5 * WEIGHT.sum(axis=1)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in arrays.items())
    onnx.helper.set_model_props(model, {"names": "{0: 'a', 1: 'b', 2: 'c', 3: 'd'}"})
    onnx.save(model, "a.onnx")
    return loaded(onnx="a.onnx", **keys)


LAST = WEIGHT.reshape(4, *toys.SHAPE).transpose(0, 2, 3, 1).reshape(4, -1)
SEVERAL = {"outputs": "float[N,108] f, int64[N] k, float[N,4] z"}


@pytest.mark.parametrize(
    ("source", "weight", "more"),
    [
        ("uint8[N,6,6,3]", LAST / 255, {}),
        ("double[3,3,6,6]", WEIGHT, {"outputs": "float[3,4] y"}),
        ("float[N,108]", LAST, {"layout": "nhwc"}),
        ("float[N,3,6,6]", WEIGHT, SEVERAL | {"steps": "k = ArgMax<axis = 1, keepdims = 0>(z)"}),
        ("float[1,3,6,6]", WEIGHT, {"outputs": "float[4] y", "steps": "y = Squeeze(z)"}),
    ],
)
def test_every_form_of_onnx_graph(here, source, weight, more):
    model, columns = graph(source, weight, **more), ["success", "queries", "adversarial_class"]
    found, expected = (rows(each, epsilon=16 / 255) for each in (model, MODEL))
    pd.testing.assert_frame_equal(found[columns], expected[columns])
    assert model.classes == [*"abcd"] and model.eight_bit == source.startswith("uint8")


def test_onnx_for_grey_images_and_in_16_bits(here):
    grey = torch.from_numpy(IMAGES[:, :1])
    expected = grey.flatten(1).numpy() @ WEIGHT[:, :36].T - 0.5 * WEIGHT.sum(axis=1)
    for source in ("float[N,36]", "float[N,6,6]", "float16[N,6,6,1]"):
        model = graph(source, WEIGHT[:, :36])
        assert model.geometry.channels == 1 and np.allclose(model(grey), expected, atol=0.01)
    with pytest.raises(QuerybenchError, match=r"flat.*`layout: nchw`"):
        graph("float[N,108]", WEIGHT)
