"""Bad input to `run_attack` gets a message that names the cause."""

import numpy as np
import pytest
import torch

from querybench import QuerybenchError
from querybench.authoring import Gradient, Probes, Query, attack
from toys import Linear, convolutional, data, run

MODEL = Linear()
IMAGES, LABELS = data(MODEL)


@attack()
def wrong_shape(task):
    yield Query(task.image[0])


@attack()
def undeclared(task):
    yield Gradient(task.image)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "swich"}, "Did you mean 'switch'"),
        ({"name": "parsimonious"}, "no l2 form"),
        ({"name": wrong_shape}, "'wrong_shape' sent"),
        ({"name": undeclared}, "declare"),
        ({"norm": "l1"}, "unknown norm"),
        ({"epsilon": 0}, "epsilon"),
        ({"norm": "linf", "epsilon": 8}, "write 8/255"),
        ({"budget": 0}, "budget"),
        ({"settings": {"stepp": 1}}, "Did you mean 'step'"),
        ({"surrogate": None}, "needs a surrogate"),
        ({"surrogate": Linear(classes=7)}, "7 classes, but the target has 4"),
        ({"surrogate": lambda x: MODEL(x).detach()}, "no gradients"),
        ({"images": IMAGES * 255}, "Divide them by 255"),
        ({"images": IMAGES * np.nan}, "not finite"),
        ({"images": IMAGES.transpose(0, 2, 3, 1)}, "N x C x H x W"),
        ({"labels": LABELS[:2]}, "there are 6 images"),
        ({"labels": LABELS + 9}, "has 4 outputs"),
        ({"target_classes": 1}, "needs targeted=True"),
        ({"targeted": True, "target_classes": LABELS}, "own label"),
        ({"target": lambda x: MODEL(x) * torch.nan}, "NaN"),
        ({"target": lambda x: x}, "not a row for each"),
        ({"target": Linear((3, 5, 5))}, r"failed on images of shape \(3, 6, 6\)"),
        ({"target": convolutional().half()}, "16-bit"),
    ],
)
def test_the_message_names_the_cause(changes, message):
    with pytest.raises(QuerybenchError, match=message):
        run(**{"name": "switch", "target": MODEL, "images": IMAGES, "labels": LABELS} | changes)


@pytest.mark.parametrize(
    ("kind", "labels_only"),
    [("labels", False), ("ranked classes", False), ("probabilities", False), ("logits", True)],
)
def test_a_declared_kind_that_the_output_cannot_be_is_refused(kind, labels_only):
    def target(images):
        return MODEL(images).argmax(dim=1) if labels_only else MODEL(images)

    target.answer_kind = kind
    with pytest.raises(QuerybenchError, match=f"answer_kind is '{kind}', but the target returns"):
        run("hopskipjump", target, IMAGES, LABELS)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("centre", each) for each in (IMAGES, None)),
        *(("count", each) for each in (0, 5.0)),
        *(("offsets", each) for each in (0.1, lambda noise: noise[0], torch.from_numpy)),
        *(("weigh", each) for each in (np.ones(5), np.sum, np.abs, lambda s: s[:, 0] * np.nan)),
    ],
)
def test_a_mistake_in_probes_names_the_attack_and_the_field(field, value):
    @attack()
    def mistaken(task):
        fields = {
            "centre": task.image,
            "count": 5,
            "offsets": lambda n: n / 1e5,
            "weigh": task.loss,
        }
        yield Probes(**fields | {field: value})

    with pytest.raises(QuerybenchError, match=f"'mistaken', in Probes: .*`{field}`"):
        run(mistaken, MODEL, IMAGES, LABELS)
