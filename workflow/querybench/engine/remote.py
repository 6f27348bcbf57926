"""A target behind a service. Each image that it is shown costs money, and it may be redeployed."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from querybench.core.defence import Client
from querybench.core.images import Array
from querybench.core.requests import Pending
from querybench.engine import probing
from querybench.engine.batched import Backend
from querybench.engine.likeness import answers_again, beside_boundaries
from querybench.engine.target import Known, Target
from querybench.models.classifier import Classifier
from querybench.models.services.forms import Form
from querybench.support.errors import QuerybenchError
from querybench.support.ledger import CapError
from querybench.support.replay import CHECK, QUERY

# Canaries are a few images whose answers are known. A random service is asked about them often.
CANARIES, REPEATS, HALVINGS = 8, 8, 8
# They are asked again after so many times their own cost: soon at first.
FIRST_GAP, LAST_GAP = 64, 256
# So much of `max_queries` is kept for the last look of the jobs that reach it.
RESERVE = 4 * CANARIES
# The share of the largest score by which a server's batching and 16-bit kernels may move it.
JITTER = 2e-3
MOST_ROWS = 256


class RedeployedError(QuerybenchError):
    """The service does not answer as it did."""


def most_checks(queries: int, random: bool) -> int:
    """The images that one job's canaries can cost, beside so many others."""
    cost = CANARIES * (REPEATS if random else 1)
    return cost * (4 + math.ceil(queries / (LAST_GAP * cost)))


class RemoteTarget(Target):
    """No outcome is final until the canaries have been answered as before.

    `fingerprint` has them, their scores, and all else that was learnt of the service.
    """

    _tolerance = _repeats = JITTER
    remote = True

    def _prepare(self, known: Known) -> None:
        model = self.network.network
        assert isinstance(model, Classifier) and model.endpoint
        self.model, self.endpoint, self.on_gpu = model, model.endpoint, False
        self._run, self.backend = self.endpoint, f"{model.spec.protocol} service"
        self._before, self._reserve = self.endpoint.transport.sent, RESERVE
        self._unchecked, self._gap = 0, FIRST_GAP
        self._held: list[Any] = []
        self._cleared: list[Any] = []
        if remembered := self.endpoint.remembered:
            self.fingerprint, form = remembered, Form.model_validate_json(remembered["form"].item())
            self.endpoint.recall(form)
            self.answers, self.endpoint.random = form.answers, len(remembered["answers"]) > 1
            if self.one_at_a_time or remembered["one_at_a_time"]:
                self._one_at_a_time()
            self._ask_canaries()
        else:
            self.fingerprint = self._first_look(known)
        self.random |= len(self.fingerprint["answers"]) > 1
        if self.may_refuse or (self.guard and not (self.random or known.kind)):
            self._unchecked = 0
            self.random |= self._wavers(self.fingerprint["probes"])
        self._unchecked = 0
        self.batch_size = self.workload.batch_size or min(
            self.endpoint.largest * model.spec.connections, MOST_ROWS
        )

    @property
    def overlaps(self) -> bool:
        return True

    def _one_at_a_time(self) -> None:
        self.one_at_a_time, self.endpoint.largest = True, 1

    def affordable(self, budget: int) -> float:
        return self.endpoint.transport.ledger.left / budget

    def _first_look(self, known: Known) -> dict[str, Array]:
        endpoint, ask, clean = self.endpoint, self._plain_scores, known.probe
        images = np.concatenate([clean, probing.varied(clean, 2 * CANARIES - len(clean))])
        names = self.model.classes or known.names
        output = endpoint.learn(self._prepared(images), names, known.classes, known.labels)
        assert endpoint.rows
        self.answers = (form := endpoint.rows.form).answers
        probes, first = images[-CANARIES:], self.answers.scores(output)[-CANARIES:]
        if self.label_only or form.step > JITTER:
            pool = np.concatenate([clean, probing.varied(clean, 2 * CANARIES)])
            probes = np.concatenate([beside_boundaries(ask, pool, CANARIES // 2, HALVINGS), probes])
            first = ask(probes := probes[:CANARIES])
        # In other company this time.
        again = np.concatenate([ask(half) for half in np.array_split(probes, 2)])
        steady, largest = self._alike(again, first), endpoint.largest
        if not steady and largest > 1:
            endpoint.largest = 1
            steady = self.one_at_a_time = self._alike(first := ask(probes), ask(probes))
            endpoint.largest = 1 if steady else largest
        endpoint.random = not steady
        answers = np.stack([first, *(ask(probes) for _ in range(0 if steady else REPEATS - 1))])
        learnt = {"form": form.model_dump_json(), "one_at_a_time": self.one_at_a_time}
        return {"probes": probes, "answers": answers} | {k: np.array(v) for k, v in learnt.items()}

    def _alike(self, scores: Array, reference: Array) -> bool:
        return self.answers.alike(scores, reference, JITTER)

    def _prepared(self, images: Array) -> torch.Tensor:
        return self.model.prepared(torch.tensor(images))

    def _output(self, images: Array) -> Array:
        return self._send(images)()

    def _submit(self, backend: Backend, batch: Array, details: list[Any]) -> Pending:
        if self._unchecked >= self._gap * math.prod(self.fingerprint["answers"].shape[:2]):
            self._gap = min(2 * self._gap, LAST_GAP)
            self.finish_checks()
        return self._defended(self._send, batch, details)

    def _send(self, images: Array, clients: Sequence[Client | None] = ()) -> Pending:
        """What an earlier start has paid for is not sent again."""
        images, replay = np.ascontiguousarray(images), self.workload.replay
        clients = clients if len(clients) == len(images) else [None] * len(images)
        attacks = [bool(client and client.attacking) for client in clients]
        keys, rows = {}, {}
        for place, client in enumerate(clients):
            if replay and client and client.image is not None:
                key = hashlib.sha1(images[place].data).hexdigest()[:20].encode()
                keys[place] = client.image, (QUERY if attacks[place] else CHECK) + key
                if stored := replay.recall(*keys[place]):
                    rows[place] = np.frombuffer(stored, np.float32)
        new = [place for place in range(len(images)) if place not in rows]

        def keep(places: range, found: list[Array]) -> None:
            for place, row in zip((new[each] for each in places), found, strict=True):
                if replay and place in keys:
                    replay.keep(*keys[place], row.astype(np.float32).tobytes())

        self._unchecked += len(new)
        own = [attacks[place] for place in new]
        pending = self.endpoint.start(self._prepared(images[new]), own, self._reserve, keep)

        def gather() -> Array:
            rows.update(zip(new, pending(), strict=True))
            self.passes = self.endpoint.transport.sent - self._before
            return np.stack([rows[place] for place in range(len(images))])

        return gather

    def _ask_canaries(self) -> None:
        probes, then = self.fingerprint["probes"], self.fingerprint["answers"]

        def ask(images: Array) -> Array:
            # A surrogate may since have shown more classes than a service of labels had.
            scores = self._plain_scores(images)
            return np.delete(scores, slice(then.shape[-1] - 1, -1), axis=1)

        # Few repeats of a random service's answers now and then differ by chance.
        if not any(answers_again(ask, self._alike, probes, then) for _ in then[:2]):
            self.endpoint.rest()
            if self.workload.replay:
                self.workload.replay.clear()
            raise RedeployedError(
                "the service no longer answers as it did, so its model has been changed. No "
                "answer of the new model has been stored; a new run attacks it afresh"
            )

    def finish_checks(self) -> None:
        if self._unchecked:
            self._reserve = 0
            try:
                self._ask_canaries()
            finally:
                self._reserve = RESERVE
        self._unchecked, self._held, self._cleared = 0, [], self._cleared + self._held

    def vouched[T](self, ended: Iterable[T]) -> Iterator[T]:
        self._held, self._cleared = [], []
        try:
            for each in ended:
                self._held.append(each)
                while self._cleared:
                    yield self._cleared.pop(0)
            self.finish_checks()
        except QuerybenchError as fault:
            if isinstance(fault, CapError):
                with suppress(CapError):
                    self.finish_checks()
            yield from self._cleared
            raise
        yield from self._cleared

    def account_for(self, image: Array, first: Array, second: Array, holds: bool) -> None:
        """A new model must not pass for a random one."""
        if not self._alike(first, second):
            self._ask_canaries()
        super().account_for(image, first, second, holds)
