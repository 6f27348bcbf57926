"""A mock service on the loopback address, which speaks each protocol and misbehaves on request."""

import base64
import email.parser
import io
import json
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import torch
from PIL import Image

import toys

NAMES = ["ant", "bee", "cow", "dog"]
PATHS = {
    "v2": "/v2/models/m/infer",
    "tensorflow": "/v1/models/m:predict",
    "mlflow": "/invocations",
    "torchserve": "/predictions/m",
}
LENGTH = "Inference-Header-Content-Length"


def softmax(row):
    return torch.tensor(row).softmax(0).tolist()


def top(row, count=2, names=NAMES):
    """Hugging Face's form."""
    pairs = sorted(zip(softmax(row), names, strict=True), reverse=True)[:count]
    return [{"label": name, "score": score} for score, name in pairs]


def from_png(data):
    picture = Image.open(io.BytesIO(data), formats=["PNG"])
    return np.moveaxis(np.asarray(picture), -1, 0).astype(np.float32) / 255


def _pixels(value):
    if isinstance(value, dict):
        return _pixels(next(iter(value.values())))
    if isinstance(value, str):
        return from_png(base64.b64decode(value))
    if isinstance(value[0], str | dict):
        return np.stack([*map(_pixels, value)])
    return np.array(value, np.float32)


def decoded(body, headers):
    """One image, or a batch."""
    kind = headers["Content-Type"]
    if kind == "image/png":
        return from_png(body)
    if kind.startswith("multipart"):
        form = email.parser.BytesParser().parsebytes(f"Content-Type: {kind}\n\n".encode() + body)
        return from_png(form.get_payload(0).get_payload(decode=True))
    length = int(headers.get(LENGTH, len(body)))
    content = json.loads(body[:length])
    if "datatype" not in body[:200].decode(errors="ignore"):
        return _pixels(content)
    tensor, raw = content["inputs"][0], io.BytesIO(body[length:])
    if tensor["datatype"] == "BYTES":
        files = (raw.read(*struct.unpack("<I", raw.read(4))) for _ in range(*tensor["shape"]))
        return _pixels(tensor["data"]) if "data" in tensor else np.stack([*map(from_png, files)])
    kind = {"FP32": np.float32, "UINT8": np.uint8}[tensor["datatype"]]
    values = np.array(tensor["data"], kind) if "data" in tensor else np.frombuffer(raw.read(), kind)
    return values.reshape(tensor["shape"]).astype(np.float32)


class Mock(ThreadingHTTPServer):
    """`shown` makes an image's answer of its logits. `fault` is given each request's number and
    images, and may return a status, a body and headers in place of the answer, or "drop"."""

    request_queue_size = 128

    def __init__(self, protocol="custom", model=None, shown=lambda row: row, fault=None, pages=()):
        super().__init__(("127.0.0.1", 0), Handler)
        self.protocol, self.model, self.shown = protocol, model or toys.Linear(), shown
        self.fault, self.pages, self.wrap = fault, dict(pages), lambda reply: reply
        self.url = f"http://127.0.0.1:{self.server_port}{PATHS.get(protocol, '/predict')}"
        self.images, self.sizes, self.times, self.headers, self.peers = [], [], [], [], set()
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that was killed is no fault."""

    def reply(self, images, binary):
        with torch.no_grad():
            logits = self.model(torch.from_numpy(images if images.ndim == 4 else images[None]))
        rows = [self.shown(row) for row in logits.tolist()]
        if self.protocol in ("tensorflow", "mlflow"):
            return {"predictions": rows}, {}
        if self.protocol != "v2":
            return self.wrap(rows if images.ndim == 4 else rows[0]), {}
        output = {"name": "y", "shape": np.shape(rows), "datatype": "FP32"}
        if not binary:
            return {"outputs": [output | {"data": np.ravel(rows).tolist()}]}, {}
        raw = np.array(rows, "<f4").tobytes()
        head = json.dumps({"outputs": [output | {"parameters": {"binary_data_size": len(raw)}}]})
        return head.encode() + raw, {LENGTH: len(head)}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def respond(self, status, content="", headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (dict(headers) | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        page = self.server.pages.get(self.path)
        self.respond(200 if page else 404, page)

    def do_POST(self):
        server = self.server
        images = decoded(self.rfile.read(int(self.headers["Content-Length"])), self.headers)
        batch = images if images.ndim == 4 else images[None]
        with server.lock:
            server.images += [*batch]
            server.sizes.append(len(batch))
            server.times.append(time.monotonic())
            server.headers.append(self.headers)
            server.peers.add(self.client_address)
            number = len(server.sizes)
        if (fault := server.fault and server.fault(number, batch)) == "drop":
            self.close_connection = True
        else:
            self.respond(*fault or (200, *server.reply(images, LENGTH in self.headers)))
