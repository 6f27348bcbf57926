"""Each wire format and kind of answer gives the rows of the same model run here."""

import base64
import socket
import threading
import time

import numpy as np
import pandas as pd
import pytest
import torch
import uvicorn
from fastapi import FastAPI, UploadFile
from hypothesis import given
from hypothesis import strategies as st

import toys
from querybench import QuerybenchError, Service
from querybench.attacks.registry import built_in
from querybench.core.regions import Ball
from querybench.models.services.forms import Form, Rows
from querybench.models.services.replies import Finder
from querybench.models.services.transport import MalformedError
from servers import NAMES, Mock, from_png, softmax, top

MODEL = toys.Linear()
IMAGES, LABELS = toys.data(MODEL, 8)
PNG, ARRAY = {"send": "png"}, {"send": "array"}


def run(target, attack="square", **options):
    return toys.run(attack, target, IMAGES, LABELS, **{"budget": 40, "epsilon": 1.0} | options)


def served(server, attack="square", options=(), **keys):
    with server:
        found = run(Service(server.url, protocol=server.protocol, **keys), attack, **dict(options))
    sent = found.table["queries"] - found.table["skipped_queries"]
    assert len(server.images) == sent.sum() + found.check_passes
    return found


def same(found, model=MODEL, attack="square", **options):
    assert found.table["success"].any()
    pd.testing.assert_frame_equal(found.table, run(model, attack, **options).table)


@pytest.mark.parametrize(
    ("protocol", "keys"),
    [
        *((name, {}) for name in ("v2", "tensorflow", "mlflow", "torchserve", "huggingface")),
        *((name, {"send": "base64"}) for name in ("v2", "tensorflow", "mlflow", "huggingface")),
        *(("custom", {"send": way}) for way in ("array", "png", "multipart", "base64")),
        ("v2", {"binary": True}),
        ("v2", {"binary": True, "send": "base64"}),
        ("tensorflow", {"send": {"field": "pixels"}}),
        ("custom", {"send": {"as": "array", "field": "x", "batched": False}}),
    ],
)
def test_each_protocol(protocol, keys):
    found = served(server := Mock(protocol), **keys)
    files = protocol in ("torchserve", "huggingface") or keys.get("send") in (
        "png",
        "multipart",
        "base64",
    )
    same(found, quantize=files)
    assert found.check_passes < 70 and len(server.peers) <= 32
    assert np.allclose(found.examples * 255, np.rint(found.examples * 255), atol=1e-4) == files


def v2_input(shape, datatype="FP32", most=None):
    page = {"inputs": [{"name": "pixels", "shape": shape, "datatype": datatype}]}
    return {"/v2/models/m": page, "/v2/models/m/config": most and {"max_batch_size": most}}


def channels_last(images):
    return MODEL(images.movedim(-1, 1) / 255)


def test_metadata_gives_the_layout_the_type_and_the_largest_batch():
    server = Mock("v2", channels_last, pages=v2_input([-1, 6, 6, 3], "UINT8", most=3))
    same(served(server), quantize=True)
    assert max(server.sizes) == 3
    dimensions = [{"size": str(size)} for size in (-1, 6, 6, 3)]
    inputs = {"inputs": {"x": {"dtype": "DT_UINT8", "tensor_shape": {"dim": dimensions}}}}
    page = {"metadata": {"signature_def": {"signature_def": {"serving_default": inputs}}}}
    same(
        served(Mock("tensorflow", channels_last, pages={"/v1/models/m/metadata": page})),
        quantize=True,
    )


@pytest.mark.parametrize("shape", [[1, 3, 6, 6], [3, 6, 6]])
def test_a_model_for_one_image(shape):
    same(served(server := Mock("v2", pages=v2_input(shape))))
    assert {*server.sizes} == {1}


def test_normalising_is_done_here_if_the_service_does_not():
    found = served(Mock("mlflow", lambda x: MODEL(x / 4 + 0.5)), mean=0.5, std=0.25)
    assert found.table["queries"].tolist() == run(MODEL).table["queries"].tolist()


def by_name(row):
    return dict(zip(NAMES, softmax(row), strict=True))


def best(row):
    return int(np.argmax(row))


@pytest.mark.parametrize(
    "shown",
    [
        softmax,
        lambda row: {"label": NAMES[best(row)], "id": 7, "scores": softmax(row), "ms": 1.5},
        lambda row: {"result": {"probabilities": [softmax(row)]}},
        by_name,
        lambda row: top(row, 4)[::-1],
        lambda row: [each | {"score": f"{100 * each['score']}%"} for each in top(row, 4)],
        lambda row: [[name.upper(), score] for name, score in by_name(row).items()],
        lambda row: {"Labels": [{"Name": n, "Confidence": s} for n, s in by_name(row).items()]},
        lambda row: {"top_idx": [3, 2, 1, 0], "scores": softmax(row)[::-1]},
        lambda row: top(row, 4, [f"LABEL_{number}" for number in range(4)]),
    ],
)
def test_full_scores_however_they_are_written(shown):
    found = served(Mock(shown=shown), classes=NAMES, **PNG)
    same(found, lambda x: MODEL(x).softmax(1), quantize=True)


@pytest.mark.parametrize(
    "shown",
    [best, lambda row: NAMES[best(row)], lambda row: {"class_name": NAMES[best(row)], "id": 9}],
)
@pytest.mark.parametrize("keys", [PNG, ARRAY])
def test_labels(shown, keys):
    found = served(Mock(shown=shown), "hopskipjump", {"budget": 60}, classes=NAMES, **keys)
    same(found, lambda x: MODEL(x).argmax(1), "hopskipjump", budget=60, quantize=keys == PNG)


def test_the_path_to_an_answer_and_columns_of_a_batch():
    server = Mock()
    server.wrap = lambda rows: {"a": {"b": rows, "c": [row[::-1] for row in rows]}, "names": NAMES}
    same(served(server, answer="a.b", **ARRAY))
    server = Mock()
    server.wrap = lambda rows: {"classes": NAMES, "scores": rows}
    same(served(server, **ARRAY))
    assert max(server.sizes) > 1
    with pytest.raises(QuerybenchError, match=r"parts b, c.*`answer`"):
        served(Mock(shown=lambda row: {"b": row, "c": row}), **PNG)


def test_one_probability_for_two_classes():
    two = toys.Linear(classes=2)
    images, labels = toys.data(two, 8)
    with Mock(model=two, shown=lambda row: softmax([x / 4 for x in row])[1]) as server:
        service = Service(server.url, protocol="custom", **ARRAY)
        found = toys.run("square", service, images, labels, classes=2, budget=30)
    expected = toys.run("square", two, images, labels, classes=2, budget=30).table["success"]
    assert found.table["success"].tolist() == expected.tolist() and expected.any()


@pytest.mark.parametrize(
    "shown",
    [
        lambda row: top(row, 2),
        lambda row: top(row, 1)[0],
        lambda row: [{"label": NAMES[best(row)], "logit": max(row)}],
        lambda row: np.round(softmax(row), 3).tolist(),
    ],
)
@pytest.mark.parametrize("targeted", [False, True])
def test_scores_that_are_cut_or_rounded_still_guide_an_attack(shown, targeted):
    options = {"targeted": targeted, "budget": 120, "epsilon": 1.5}
    server = Mock(model=lambda x: MODEL(x) / 3, shown=shown)
    found = served(server, options=options, classes=NAMES, **ARRAY)
    won, full = found.table["success"], run(MODEL, **options).table["success"]
    assert won.sum() >= full.sum() / (2 if targeted else 1) > 0
    taken_for = MODEL(torch.from_numpy(found.examples)).argmax(1).numpy()
    assert (taken_for == found.table["adversarial_class"])[won].all()


def test_a_name_that_is_not_in_the_data_is_another_class():
    server = Mock(shown=lambda row: top(row, 2, [*NAMES[:3], "zebra"]))
    with server:
        scores = Service(server.url, protocol="huggingface", classes=NAMES)(IMAGES)
    assert scores.argmax(1).tolist() == [4 if label == 3 else label for label in LABELS]
    with pytest.raises(QuerybenchError, match=r"answers with .*'ant'.*`classes`"):
        served(Mock(shown=top), **PNG)


def test_a_passing_error_that_looks_like_a_class_reaches_no_attack():
    def fault(number, _):
        return number % 9 == 0 and (200, {"label": "error", "score": 0.0})

    found = served(Mock(shown=lambda row: top(row, 1)[0], fault=fault), classes=NAMES, **PNG)
    steady = served(Mock(shown=lambda row: top(row, 1)[0]), classes=NAMES, **PNG)
    pd.testing.assert_frame_equal(found.table, steady.table)


def test_no_class_below_a_threshold_is_not_the_true_class():
    def shown(row):
        return {"Labels": [each for each in top(row) if each["score"] > 0.6]}

    table = served(Mock(shown=shown), classes=NAMES, **PNG).table
    assert table["adversarial_class"][table["queries"] > 0].eq(4).any()
    assert table["success"].sum() >= run(MODEL, quantize=True).table["success"].sum()


def test_sorted_scores_alone_and_a_misspelt_class_are_refused():
    with pytest.raises(QuerybenchError, match="always sorted"):
        served(Mock(shown=lambda row: sorted(softmax(row))[::-1]), **ARRAY)
    with pytest.raises(QuerybenchError, match="'bee', but never with 'beee'"):
        served(Mock(shown=top), classes=["ant", "beee", "cow", "dog"], **ARRAY)


@given(st.lists(st.floats(-20, 20), min_size=4, max_size=4), st.integers(1, 3), st.booleans())
def test_a_missing_score_is_below_all_that_are_listed(row, count, logits):
    listed = top(row, count)
    listed = (
        [each | {"score": row[NAMES.index(each["label"])]} for each in listed] if logits else listed
    )
    reading = Finder(None, True).read(listed)
    form = Form.of([reading], NAMES, 4, None, "logits" if logits else None, False)
    scores = form.answers.scores(Rows(form.model_copy(update={"step": 0})).row(reading)[None])[0]
    shown = [NAMES.index(each["label"]) for each in listed]
    assert np.delete(scores, shown).max() < scores[shown].min()


LEAVES = (
    st.none() | st.booleans() | st.integers(-9, 999) | st.floats(-9, 9) | st.sampled_from(NAMES)
)
KEYS = st.sampled_from(["label", "score", "scores", "classes", "error", "id", "ant", "top5"])


@given(
    st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner))
)
def test_any_json_is_read_or_called_malformed(value):
    try:
        reading = Finder(None, True).read(value)
    except MalformedError:
        return
    assert np.isfinite(reading.values).all() and (len(reading.values) or reading.names)


def test_a_service_whose_answer_depends_on_the_batch_gets_one_image_a_request():
    server = Mock(model=lambda x: MODEL(x) + (len(x) - 1) * torch.tensor([1.0, 0, 0, 0]))
    found = served(server, **ARRAY)
    same(found)
    assert not found.random_target


def test_a_random_service_is_not_fooled_by_luck():
    def lucky(images):
        return MODEL(images) * torch.where(torch.rand(len(images), 1) < 0.3, -1, 1)

    torch.manual_seed(0)
    found = served(Mock(model=lucky), options={"epsilon": 1e-4, "budget": 10}, **ARRAY)
    assert found.random_target and found.table["lucky"].any() and not found.table["success"].any()


def test_slight_jitter_is_not_randomness_or_a_new_model():
    server = Mock(model=lambda x: MODEL(x) * (1 + 1e-4 * torch.randn(len(x), 4)))
    assert not served(server, **ARRAY).random_target


@pytest.mark.parametrize("name", [name for name, each in built_in().items() if each.on_grid])
def test_attacks_on_the_grid_send_real_8_bit_images_and_keep_their_strength(name):
    watched, norm = toys.Watched(MODEL), built_in()[name].norms[0]
    options = {"budget": 200, "norm": norm, "epsilon": toys.USUAL[norm]}
    found, exact = run(watched, name, quantize=True, **options), run(MODEL, name, **options)
    assert found.table["success"].sum() >= exact.table["success"].sum() - 1
    levels = (
        np.array(watched.seen[-(found.table["queries"] - found.table["skipped_queries"]).max() :])
        * 255
    )
    assert np.allclose(levels, np.rint(levels), atol=1e-4)


def test_an_attack_that_would_be_blind_is_refused():
    with pytest.raises(QuerybenchError, match="blind on the 8-bit images"):
        served(Mock(), "bandits", **PNG)
    with pytest.raises(QuerybenchError, match="a service gives none"):
        served(Mock(), "pgd", **ARRAY)


@given(st.integers(0, 999), st.sampled_from(["l2", "linf"]), st.floats(0.2, 30))
def test_rounding_keeps_the_distance_and_never_adds_to_it(seed, norm, levels):
    rng = np.random.default_rng(seed)
    ball = Ball(rng.integers(40, 215, (3, 16, 16)).astype(np.float32) / 255, norm, 1.0)
    image = ball.centre + np.float32(levels / 255) * rng.choice([-1, 1], ball.centre.shape).astype(
        "f4"
    )
    rounded = ball.on_grid(image)
    before, after = ball.distance(image), ball.distance(rounded)
    assert np.allclose(rounded * 255, np.rint(rounded * 255), atol=1e-4)
    assert after <= before + 1e-5 * ball.centre.size**0.5
    assert after >= (0.97 * before if norm == "l2" else before - 1 / 255)
    assert np.array_equal(ball.on_grid(rounded), rounded)


def test_a_real_fastapi_server():
    app, seen = FastAPI(), []

    def answer(data):
        seen.append(image := from_png(data))
        return {"result": {"scores": MODEL(torch.from_numpy(image[None]))[0].tolist()}}

    @app.post("/upload")
    async def upload(photo: UploadFile):
        return answer(await photo.read())

    @app.post("/text")
    async def text(body: dict[str, str]):
        return answer(base64.b64decode(body["image"]))

    server = uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            while not server.started:
                time.sleep(0.01)
            send = {"as": "multipart", "field": "photo"}
            first = Service(f"{url}/upload", protocol="custom", send=send, answer="result.scores")
            second = Service(f"{url}/text", protocol="custom", send="base64")
            for service in (first, second):
                same(run(service), quantize=True)
            assert len(seen) == first.sent + second.sent
            with pytest.raises(QuerybenchError, match=r"422 .*photo.*Field required"):
                run(Service(f"{url}/upload", protocol="custom", send="multipart"))
            with pytest.raises(QuerybenchError, match=r"307 .*/upload\. No redirect"):
                run(Service(f"{url}/upload/", protocol="custom", send=send))
        finally:
            server.should_exit = True
            thread.join()
