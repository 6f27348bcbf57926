"""Each protocol's requests, replies and metadata."""

import base64
import io
import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import httpx2
import numpy as np
import orjson
from PIL import Image

from querybench.core.images import Array
from querybench.models.services.keys import ServiceKeys
from querybench.models.services.transport import MalformedError

JSON, PNG = {"Content-Type": "application/json"}, {"Content-Type": "image/png"}
HEADER_LENGTH = "Inference-Header-Content-Length"
# Gives the JSON of a page, or nothing, from the path of the model's address.
type Get = Callable[[str], Any]


def parsed(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        raise MalformedError("it holds NaN" if b"NaN" in body else "it is not JSON") from None


def _json(content: Any) -> bytes:
    """Each float32 is written with just the digits that give it back."""
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def _png(image: Array) -> bytes:
    picture = Image.fromarray(image[0] if len(image) == 1 else np.moveaxis(image, 0, -1))
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def _base64(images: Array) -> list[str]:
    return [base64.b64encode(_png(image)).decode() for image in images]


@contextmanager
def _expecting(what: str) -> Iterator[None]:
    try:
        yield
    except MalformedError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, struct.error):
        raise MalformedError(f"it is not {what}") from None


class Custom:
    """Images go as `send` says, and the answer lies where `answer` says.

    `shape` and `type` are those of the input, as far as they are known. `most` is the most images
    that a request may hold. `files` says that they go as PNG files, and `bare` that one goes
    with no axis for the batch.
    """

    field, answer = "", ""

    def __init__(self, keys: ServiceKeys) -> None:
        self.keys, self.way = keys, keys.way
        self.field = keys.send.get("field") or self.field
        self.answer = keys.answer or self.answer
        self.shape: list[Any] = [None] * 4
        self.type, self.most = "float32", math.inf
        self.bare = keys.send.get("batched") is False

    @property
    def files(self) -> bool:
        return self.way != "array"

    @property
    def batches(self) -> bool:
        """Whether a reply has a row for each image, rather than being one image's answer."""
        return not (self.files or self.bare)

    def read_metadata(self, path: str, get: Get) -> None:
        """Take what the server tells of its input."""

    def request(self, images: Array) -> tuple[bytes, dict[str, str]]:
        if self.way == "png":
            return _png(images[0]), PNG
        if self.way == "multipart":
            file = {self.field or "file": ("image.png", _png(images[0]), "image/png")}
            form = httpx2.Request("POST", "/", files=file)
            return form.read(), {"Content-Type": form.headers["Content-Type"]}
        if self.way == "base64":
            return _json({self.field or "image": _base64(images)[0]}), JSON
        array = images[0] if self.bare else images
        return _json({self.field: array} if self.field else array), JSON

    def content(self, body: bytes, headers: Mapping[str, str], count: int) -> Any:
        return parsed(body)

    def rows(self, body: bytes, headers: Mapping[str, str], count: int) -> list[Any]:
        """Each image's part of the reply."""
        found = self.content(body, headers, count)
        found = _at(found, self.answer.split(".")) if self.answer else found
        rows = (self.batches and _by_image(found, count)) or [found]
        # The row of a batch of one may come bare.
        if count == 1 and len(rows) > 1 and not isinstance(rows[0], list):
            rows = [found]
        if len(rows) != count:
            raise MalformedError(f"it has {len(rows)} rows for {count} images")
        return rows


def _at(value: Any, path: Sequence[str]) -> Any:
    """A name, where there is a list, is looked up in each of its items."""
    if not path:
        return value
    if isinstance(value, list) and path[0].isdecimal():
        value = dict(zip(map(str, range(len(value))), value, strict=True))
    if isinstance(value, list):
        return [_at(item, path) for item in value]
    if not isinstance(value, dict) or path[0] not in value:
        raise MalformedError(f"it has no {path[0]!r}, where the `answer` should be")
    return _at(value[path[0]], path[1:])


def _by_image(found: Any, count: int) -> list[Any] | None:
    """From a list of rows, or from named columns."""
    if not isinstance(found, dict):
        return found if isinstance(found, list) else None
    parts = {name: rows for name, each in found.items() if (rows := _by_image(each, count))}
    if not (columns := {name: rows for name, rows in parts.items() if len(rows) == count}):
        return next(iter(parts.values()), None)
    return [{name: rows[n] for name, rows in columns.items()} for n in range(count)]


class TorchServe(Custom):
    field = "data"


class HuggingFace(Custom):
    field = "inputs"


class MLflow(Custom):
    answer = "predictions"

    @property
    def batches(self) -> bool:
        return not self.bare

    def request(self, images: Array) -> tuple[bytes, dict[str, str]]:
        inputs = _base64(images) if self.files else images[0] if self.bare else images
        return _json({"inputs": {self.field: inputs} if self.field else inputs}), JSON


class TensorFlow(MLflow):
    """TensorFlow Serving, and KServe's first protocol."""

    def read_metadata(self, path: str, get: Get) -> None:
        page = get(f"{path.removesuffix(':predict')}/metadata")
        with _expecting("TensorFlow's metadata"):
            signatures = (page or {}).get("metadata", {}).get("signature_def", {})
            inputs = (
                signatures.get("signature_def", {}).get("serving_default", {}).get("inputs", {})
            )
            if given := _the_input(inputs, self.field):
                kind = given["dtype"].removeprefix("DT_").lower()
                sizes = [int(each["size"]) for each in given["tensor_shape"].get("dim", [])]
                self.way = "base64" if kind == "string" else self.way
                self.type = {"float": "float32", "double": "float64", "half": "float16"}.get(
                    kind, kind
                )
                self.shape = sizes or self.shape

    def request(self, images: Array) -> tuple[bytes, dict[str, str]]:
        rows = [{"b64": text} for text in _base64(images)] if self.files else images
        return _json({"instances": [{self.field: r} for r in rows] if self.field else rows}), JSON


def _the_input(inputs: dict[str, Any], field: str) -> Any:
    if len(inputs) > 1 and field not in inputs:
        raise MalformedError(
            f"the model has the inputs {', '.join(inputs)}; give `send: {{field: NAME}}`"
        )
    return inputs.get(field) or next(iter(inputs.values()), None)


class OpenInference(MLflow):
    """The second protocol of KServe, which Triton and MLServer speak too."""

    answer = ""

    def read_metadata(self, path: str, get: Get) -> None:
        page = get(model := path.removesuffix("/infer"))
        with _expecting("a model's metadata"):
            inputs = {each["name"]: each for each in (page or {}).get("inputs") or []}
            if given := _the_input(inputs, self.field):
                self.field, sizes = given["name"], [*map(int, given["shape"])]
                self.way = "base64" if given["datatype"] == "BYTES" else self.way
                self.type = _numpy_type(given["datatype"])
                # Triton adds no axis for the batch if the model takes none.
                self.bare |= (
                    len(sizes) == 3 and sizes[0] > 0 and bool({1, 3} & {sizes[0], sizes[2]})
                )
                self.shape = [1] * self.bare + sizes if len(sizes) > 1 else self.shape
                self.most = (get(f"{model}/config") or {}).get("max_batch_size") or math.inf

    def request(self, images: Array) -> tuple[bytes, dict[str, str]]:
        kind = "BYTES" if self.files else images.dtype.name.replace("float", "fp").upper()
        shape = [len(images)] if self.files else images.shape[self.bare :]
        tensor = {"name": self.field or "input", "shape": shape, "datatype": kind}
        if not self.keys.binary:
            data = _base64(images) if self.files else images.reshape(-1)
            return _json({"inputs": [tensor | {"data": data}]}), JSON
        files = (struct.pack("<I", len(file)) + file for file in map(_png, images))
        raw = b"".join(files) if self.files else images.tobytes()
        inputs = [tensor | {"parameters": {"binary_data_size": len(raw)}}]
        head = _json({"inputs": inputs, "parameters": {"binary_data_output": True}})
        return head + raw, {
            "Content-Type": "application/octet-stream",
            HEADER_LENGTH: str(len(head)),
        }

    def content(self, body: bytes, headers: Mapping[str, str], count: int) -> Any:
        with _expecting("a reply of Open Inference v2, with as many values as its shapes say"):
            length = int(headers.get(HEADER_LENGTH, len(body)))
            rest, found = io.BytesIO(body[length:]), {}
            for output in parsed(body[:length])["outputs"]:
                size = (output.get("parameters") or {}).get("binary_data_size")
                kind = output["datatype"]
                values = np.array(
                    output["data"] if size is None else _unpacked(rest.read(size), kind)
                )
                found[output["name"]] = values.reshape(output["shape"]).tolist()
            return found


def _numpy_type(datatype: str) -> str:
    return datatype.lower().replace("fp", "float")


def _unpacked(raw: bytes, datatype: str) -> Any:
    if datatype != "BYTES":
        return np.frombuffer(raw, _numpy_type(datatype))
    file, texts = io.BytesIO(raw), []
    while length := file.read(4):
        texts.append(file.read(*struct.unpack("<I", length)).decode())
    return texts


PROTOCOLS: dict[str, type[Custom]] = {
    "v2": OpenInference,
    "tensorflow": TensorFlow,
    "mlflow": MLflow,
    "torchserve": TorchServe,
    "huggingface": HuggingFace,
    "custom": Custom,
}
