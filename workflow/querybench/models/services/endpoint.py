"""A service as a network: it takes batches, and sends them in requests that the server accepts."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import httpx2
import numpy as np
import torch

from querybench.core.images import Array
from querybench.models.graphs import Graph
from querybench.models.services.forms import Form, Rows
from querybench.models.services.protocols import PROTOCOLS, parsed
from querybench.models.services.replies import NO_CLASS, Finder, Reading
from querybench.models.services.transport import (
    MalformedError,
    Request,
    TooManyError,
    Transport,
)
from querybench.models.spec import ModelSpec
from querybench.support.errors import QuerybenchError
from querybench.support.ledger import CapError, Counts, Ledger

# A request holds at most so many images, and so many values: about 3 MB of JSON.
BATCH, VALUES = 32, 2**18
# An unknown name is believed once it has come again so often.
REPEATS = 2
# Given the places of some images in their batch, and their rows.
type Keep = Callable[[range, list[Any]], None]


class Endpoint(Graph):
    """`largest` is the most images for a request, and falls when one is refused for its size.

    `remembered` is the fingerprint that its answers are to be held to, if there is one yet.
    `random` says that they need not repeat.
    """

    def __init__(self, spec: ModelSpec, ledger: Ledger) -> None:
        transport, wire = Transport(spec, ledger), PROTOCOLS[spec.protocol or ""](spec)
        try:
            address = httpx2.URL(transport.url)
        except httpx2.InvalidURL:
            raise QuerybenchError("`url` is not a valid address") from None

        def page(path: str) -> Any:
            return transport.get(address.copy_with(path=path), lambda body, _: parsed(body))

        wire.read_metadata(address.path, page)
        kind = "uint8" if wire.files else spec.send.get("type") or wire.type
        if not isinstance(dtype := getattr(torch, kind, None), torch.dtype):
            raise QuerybenchError(f"its input is of type {kind}, not pixels")
        super().__init__(self.forward, [None] * 4 if wire.files else wire.shape, dtype)
        self.spec, self.transport, self.wire = spec, transport, wire
        if self.least > 1:
            raise QuerybenchError(f"it takes only batches of {self.least}; serve it for any size")
        if wire.files and (spec.mean or spec.std or spec.range or spec.layout):
            raise QuerybenchError(
                "it takes image files; remove `mean`, `std`, `range` and `layout`"
            )
        self.largest = int(min(spec.batch or BATCH, self.most, wire.most)) if wire.batches else 1
        self.rows: Rows | None = None
        self.random = False
        self.remembered: dict[str, Array] | None = None
        self._proven, self._trial = 1, threading.Lock()
        self._pool = ThreadPoolExecutor(spec.connections)

    def recall(self, form: Form) -> None:
        self.rows, self._finder = Rows(form), Finder(self.spec.output, bool(form.names))

    def learn(
        self, images: torch.Tensor, names: Sequence[str], classes: int, labels: Array | None
    ) -> Array:
        """Settle the form of its answers, and give their rows. A wrong config costs one image."""
        spec, self._finder = self.spec, Finder(self.spec.output, bool(names))
        self.rows = None
        styles: list[str] = []

        def alike(reading: Reading) -> Reading:
            styles.extend([reading.style] * (reading is not NO_CLASS and not styles))
            if reading is not NO_CLASS and reading.style != styles[0]:
                raise MalformedError(f"it has {reading.style}, and the first had {styles[0]}")
            return reading

        readings = [
            each for some in (images[:1], images[1:]) for each in self._start(some, alike)()
        ]
        background = bool(spec.background)
        self.recall(Form.of(readings, names, classes, labels, spec.answer_kind, background))
        assert self.rows
        rows = np.stack([*map(self.rows.row, readings)])
        self.rows.check_names(None if spec.accuracy else labels)
        if doubted := [n for n, each in enumerate(readings) if self.rows.doubted(each)]:
            rows[doubted] = self._start(images[doubted], self.rows.row)()
        return rows

    def start(
        self, images: torch.Tensor, attacks: Sequence[bool], reserve: int, keep: Keep
    ) -> Callable[[], list[Array]]:
        """`attacks` says which images are an attack's. `reserve` of the cap is left unspent."""
        assert self.rows
        return self._start(images, self.rows.row, attacks, reserve, keep)

    def _start[T](
        self,
        images: torch.Tensor,
        convert: Callable[[Reading], T],
        attacks: Sequence[bool] = (),
        reserve: int = 0,
        keep: Keep = lambda *_: None,
    ) -> Callable[[], list[T]]:
        batch = self._as_stored(images).contiguous().numpy()
        self.transport.ledger.afford(len(batch) and len(batch) + reserve)
        if not self.spec.batch and len(batch):
            self.largest = min(self.largest, max(1, VALUES // batch[0].size))

        def post(places: range, counts: Counts) -> list[tuple[Reading, T]]:
            def read(body: bytes, headers: Mapping[str, str]) -> list[tuple[Reading, T]]:
                readings = map(self._finder.read, self.wire.rows(body, headers, len(places)))
                return [(each, convert(each)) for each in readings]

            body, headers = self.wire.request(batch[places.start : places.stop])
            request = Request(body, headers, counts, reserve, len(places) > self._proven)
            found = self.transport.post(request, read)
            self._proven = max(self._proven, len(places))
            return found

        def repeated(place: int, reading: Reading, row: T) -> T:
            """A passing error that looks like a class must not reach an attack."""
            repeats = 0
            while self.rows and not self.random and (name := self.rows.doubted(reading)):
                if repeats == REPEATS:
                    self.rows.trusted.setdefault(name, True)
                    break
                ((reading, row),) = post(range(place, place + 1), Counts(resent=1))
                repeats += 1
                if reading.best != name:
                    self.rows.trusted[name] = False
            return row

        def send(places: range, again: bool) -> list[T]:
            own = sum(attacks[places.start : places.stop])
            counts = Counts(resent=len(places)) if again else Counts(own, len(places) - own)
            found = zip(places, post(places, counts), strict=True)
            keep(places, rows := [repeated(place, *each) for place, each in found])
            return rows

        parts = [
            self._pool.submit(self._ask, send, some) for some in self._split(range(len(batch)))
        ]

        def gather() -> list[T]:
            wait(parts)
            return [row for part in parts for row in part.result()]

        return gather

    def _split(self, places: range) -> list[range]:
        size = self.largest
        return [places[start : start + size] for start in range(0, len(places), size)]

    def _ask[T](
        self, send: Callable[[range, bool], list[T]], places: range, again: bool = False
    ) -> list[T]:
        """A larger request than any before goes alone, so that no more than one is refused."""
        try:
            if len(places) > self._proven:
                with self._trial:
                    if self._proven < len(places) <= self.largest:
                        return send(places, again)
            if len(places) <= self.largest:
                return send(places, again)
        except TooManyError:
            self.largest, again = min(self.largest, len(places) // 2), True
        except Exception as fault:
            if not isinstance(fault, CapError):
                self.transport.stop(fault)
            raise
        return [row for some in self._split(places) for row in self._ask(send, some, again)]

    def rest(self) -> None:
        """Send nothing that is still waiting, and let the requests that are under way end."""
        self.transport.stop(QuerybenchError("stopped"))
        self._pool.shutdown()
        self._pool = ThreadPoolExecutor(self.spec.connections)
        self.transport.disconnect()
        self.transport.resume()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Scores, or a column of class numbers."""
        try:
            if self.rows:
                return torch.from_numpy(np.stack(self._start(images, self.rows.row)()))
            names = self.spec.classes or []
            return torch.from_numpy(
                self.learn(images, names[bool(self.spec.background) :], 2, None)
            )
        except BaseException:
            self.rest()
            raise
