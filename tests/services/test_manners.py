"""The client against a service that misbehaves."""

import email.utils
import random
import socket
import ssl
import subprocess
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import toys
from querybench import QuerybenchError, Service
from querybench.models.services import transport
from querybench.support.ledger import CapError, Counts, Ledger, read_counts
from querybench.support.replay import Replay
from servers import Mock, softmax

MODEL = toys.Linear()
IMAGES, LABELS = toys.data(MODEL, 8)
KEY = "hunter-two-is-the-key"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(transport, "FIRST_PAUSE", 0.001)


def run(target, **options):
    return toys.run(
        "square", target, IMAGES, LABELS, **{"budget": 40, "batch_size": None} | options
    )


def service(server, **keys):
    return Service(server.url, **{"protocol": "custom", "send": "array"} | keys)


def mixed_faults(number, images):
    faults = [
        (429, "slow down"), (503, b"loading"), (500, b"oops"), (502, b"<html>"), "drop",
        (200, b'[[0.1, 0.'), (200, [[1.0] * 4] * (len(images) + 1)), (200, {"error": "busy"}),
        (200, [[None] * 4] * len(images)), (200, [[1.0, 2.0]] * len(images)), (400, "not ready"),
    ]  # fmt: skip
    rng = random.Random(number)
    return rng.choice(faults) if number > 1 and rng.random() < 0.1 else None


@pytest.mark.parametrize("batch", [1, None])
def test_one_request_in_ten_failing_changes_no_row(batch):
    with Mock(fault=mixed_faults) as server:
        found = run(target := service(server, batch=batch), budget=150)
    pd.testing.assert_frame_equal(found.table, run(MODEL, budget=150).table)
    assert target.sent == len(server.images) == found.table["queries"].sum() + found.check_passes


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"<html>Sign in</html>", "not JSON. It began: <html>Sign in"),
        (b"[[NaN, 0.5, 0.5, 0]]", "NaN"),
        ([[None, 0.5, 0.5, 0]], "null"),
        ([[0.5, 0.5, 0, 0]] * 2, "2 rows for 1 images"),
        ([[0.5, 0.5, 0]], "3 numbers, and earlier replies had 4"),
        ([[0, 0, 0, 0]], "had probabilities"),
        ([[0.2, 7, 0, 0]], "had probabilities"),
        ({"error": "busy"}, "reports an error"),
        ({"code": 500}, "parts code"),
        ("overloaded", "a class name, and earlier"),
        ([], "empty"),
        (b"[" + b"0," * 2**22 + b"0]", "too large"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_reply_is_never_an_answer(body, cause):
    server = Mock(shown=softmax, fault=lambda number, _: number > 40 and (200, body))
    with server, pytest.raises(QuerybenchError, match=cause):
        run(service(server, batch=1, connections=1))


@pytest.mark.parametrize("status", [413, 400, 500])
def test_a_batch_that_is_too_large_is_split(status):
    with Mock(fault=lambda _, images: len(images) > 2 and (status, "")) as server:
        pd.testing.assert_frame_equal(run(service(server)).table, run(MODEL).table)
    assert 0 < sum(size > 2 for size in server.sizes) <= 6


def test_a_wrong_config_costs_one_image_and_one_that_is_too_large_says_so():
    server = Mock(fault=lambda *_: (413, b"too long"))
    with server, pytest.raises(QuerybenchError, match=r"413 .*too long"):
        run(service(server))
    assert server.sizes == [1]


def test_retry_after_holds_every_request_back():
    server = Mock(fault=lambda number, _: number == 20 and (429, "", {"Retry-After": "0.5"}))
    with server:
        run(service(server, batch=1, connections=1), budget=2)
    assert server.times[20] - server.times[19] >= 0.5
    in_a_minute = email.utils.formatdate(time.time() + 60, usegmt=True)
    assert transport.retry_after(in_a_minute) == pytest.approx(60, abs=10)
    assert [*map(transport.retry_after, ["120", "", "soon", "-1", "nan"])] == [120, 0, 0, 0, 0]
    server = Mock(fault=lambda *_: (503, "", {"Retry-After": "90000"}))
    with server, pytest.raises(QuerybenchError, match="asks for no requests until"):
        run(service(server))
    assert len(server.sizes) == 1


def test_a_service_that_stays_down_is_soon_left_alone():
    server = Mock(fault=lambda number, _: number > 30 and (503, ""))
    with server, pytest.raises(QuerybenchError, match="503"):
        run(service(server, batch=1, patience=0.3))
    assert len(server.sizes) < 30 + 40


def test_no_server_and_a_silent_one():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        target = Service(f"http://127.0.0.1:{unused.getsockname()[1]}/", protocol="mlflow")
        with pytest.raises(QuerybenchError, match="cannot be reached"):
            run(target)
    assert target.sent == 0
    with (
        Mock(fault=lambda *_: time.sleep(0.2)) as server,
        pytest.raises(QuerybenchError, match="timeout"),
    ):
        run(service(server, timeout=0.02))


def test_the_rate_is_kept():
    with Mock() as server:
        start = time.monotonic()
        run(service(server, batch=1, rate=100), budget=2)
    assert server.times[-1] - start >= (len(server.times) - 1) / 100


@pytest.mark.parametrize("cap", [10, 100, 200])
def test_the_cap_holds_with_resends(cap):
    server = Mock(fault=mixed_faults)
    with server, pytest.raises(QuerybenchError, match="`max_queries`"):
        run(service(server, batch=1, max_queries=cap), epsilon=0.01)
    assert cap - 45 <= len(server.images) <= cap


def test_jobs_share_one_count(tmp_path):
    def spend(_):
        ledger, spent = Ledger(tmp_path / "count.json", 1000, None), 0
        with pytest.raises(CapError):
            while not ledger.take(Counts(attacks=2, checks=1, requests=1), 0):
                spent += 3
        return spent

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(spend, range(4))) == 999
    assert read_counts(tmp_path / "count.json") == Counts(666, 333, 0, 333)


def test_kept_answers_outlast_a_torn_line_and_are_given_once(tmp_path):
    Replay(tmp_path).keep(7, b"qa", b"first")
    with next(tmp_path.iterdir()).open("ab") as file:
        file.write(b"qb eJw")
    second = Replay(tmp_path)
    assert second.recall(7, b"qb") is None
    second.keep(7, b"qa", b"second")
    third = Replay(tmp_path)
    assert [third.recall(7, b"qa") for _ in range(3)] == [b"first", b"second", None]


@pytest.mark.parametrize("shown", [lambda row: row, lambda row: int(np.argmax(row))])
def test_a_model_that_is_redeployed_during_a_run_is_noticed(shown):
    def redeploy(*_):
        if len(server.images) > 300:
            server.model = toys.Linear(blur=0.2)

    server = Mock(shown=shown, fault=redeploy)
    with server, pytest.raises(QuerybenchError, match="model has been changed"):
        toys.run("boundary", service(server), IMAGES, LABELS, budget=10_000)
    assert len(server.images) < 1000


def test_no_redirect_is_followed():
    with Mock() as other, Mock(fault=lambda *_: (307, "", {"Location": other.url})) as server:
        with pytest.raises(QuerybenchError, match="No redirect is followed"):
            run(service(server, headers={"X-Api-Key": KEY}))
        assert not other.sizes


@pytest.mark.parametrize("status", [200, 400, 401, 500])
@pytest.mark.parametrize("value", ["Bearer ${TOKEN}", f"Bearer {KEY}\n"])
def test_a_key_that_the_server_quotes_is_in_no_error(status, value, monkeypatch):
    monkeypatch.setenv("TOKEN", KEY)
    server = Mock(fault=lambda *_: (status, f"{'.' * 170} bad key {KEY} or pass-word".encode()))
    server.url += "?code=pass-word"
    with server, pytest.raises(QuerybenchError) as error:
        run(service(server, headers={"Authorization": value}))
    told = "".join(traceback.format_exception(error.value))
    assert "hunter" not in told and "pass-word" not in told
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"


def test_a_certificate_must_be_trusted(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=m -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    server = Mock()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http", "https")
    with server:
        with pytest.raises(QuerybenchError, match="certificate that fails"):
            run(target := service(server))
        assert not server.sizes and not target.sent
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert run(service(server), budget=2).check_passes


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "needs a `protocol`"),
        ({"protocol": "mlflo"}, "Did you mean 'mlflow'"),
        ({"protocol": "custom"}, "needs `send"),
        ({"protocol": "v2", "send": "png"}, "as array or base64"),
        ({"protocol": "mlflow", "binary": True}, "`binary`"),
        ({"protocol": "huggingface", "mean": 0.5}, "remove `mean`"),
        ({"protocol": "mlflow", "send": {"feild": "x"}}, "feild"),
        ({"protocol": "mlflow", "max_querys": 5}, "max_queries"),
        ({"protocol": "mlflow", "headers": {"Key": "a\nb: c"}}, "one line"),
    ],
)
def test_keys_that_cannot_be_right(keys, cause):
    with Mock() as server, pytest.raises(QuerybenchError, match=cause):
        Service(server.url, **keys)
