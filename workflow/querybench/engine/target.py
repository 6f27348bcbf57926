"""The model under attack, as float64 logits whatever it returns."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from querybench.backends.onnx_export import forward_backend, forward_graph, shared_graph
from querybench.backends.outputs import Reader
from querybench.backends.resident import join
from querybench.backends.runtime import Network, precision
from querybench.backends.workload import Workload
from querybench.core.answers import RECOMPUTED, REPEATED, Kind, declared_kind, settle
from querybench.core.defence import Client, Defence, Row
from querybench.core.images import Array
from querybench.core.noise import Noise
from querybench.core.regions import clip, length
from querybench.core.requests import Pending
from querybench.engine import probing
from querybench.engine.batched import Backend, Batched, SecondQueue
from querybench.engine.guard import Guard, Model
from querybench.support.errors import QuerybenchError
from querybench.support.usercode import blamed

# A label wavers only near a boundary, so it takes more images to see that.
PROBES, LABEL_PROBES = 16, 64
# A random target's class for an image is what most of so many answers say.
VOTES = 11
# The plain model's small batches are slow, and its threads then spin against the copy's.
PLAIN_PATIENCE = 4096
# The share of the largest score by which TF32 may differ, and how far a step must exceed its error.
TF32, STEP_OVER_ROUNDING = 1e-2, 10


# From images, and their clients if those are known, to the model's output.
type Answering = Callable[[Array, Sequence[Client]], Pending]


class Redo(Exception):  # noqa: N818  It is no fault of the caller's.
    """The target was misjudged, and has been put right. No outcome so far may be kept."""


@dataclass(frozen=True)
class Known:
    """What the data and earlier looks tell about a target. `probe` is a few clean images.

    `names` are the data's for its classes.
    """

    probe: Array
    classes: int
    labels: Array | None = None
    kind: Kind | None = None
    random: bool = False
    one_at_a_time: bool = False
    names: Sequence[str] = ()


def _in_tf32(network: Network, images: torch.Tensor) -> Any:
    with precision(tf32=True):
        return network(images)


class Target(Batched):
    """Finds out what kind of answer the model gives, whether it is random, and whether
    it can take batches. `passes` counts every image that it is shown.

    A faster copy may answer queries. `plain` is always the model as it was given.
    """

    # By how much another way of computing its scores may differ, and a second pass.
    _tolerance, _repeats = RECOMPUTED, REPEATED
    remote = False

    def __init__(
        self, network: Reader, known: Known, workload: Workload, defences: Sequence[Defence]
    ) -> None:
        super().__init__(workload)
        self.network, self.guard = network, Guard(defences) if defences else None
        self.whole_requests, self._shape = self.may_refuse, known.probe.shape[1:]
        self.random, self.one_at_a_time = known.random, known.one_at_a_time
        self.eight_bit = bool(getattr(network.network, "eight_bit", False))
        self.plain: Batched = self
        self._prepare(known)

    def _prepare(self, known: Known) -> None:
        self._checks, network = probing.SpotChecks(self._compare), self.network
        self._run = network
        with blamed(f"the target failed on images of shape {known.probe.shape[1:]}"):
            images, output, steady = self._examine(known)
            self._inspect([network], images)
        self.batch_size = 1 if self.one_at_a_time else self.batch_size
        self.pure &= steady
        self._run = plain = self._exact(network, images)
        if steady and not (self.label_only or self.one_at_a_time or self.workload.plain):
            self._speed_up(images, output, self._suits_tf32(known.probe))
        self._measure(images, Client(0))
        if self._run is not plain:
            self.plain = SecondQueue(self, plain, probing.CHECK_BATCH, PLAIN_PATIENCE)

    @property
    def votes(self) -> int:
        return VOTES if self.random else 1

    @property
    def takes_resident(self) -> bool:
        """Whether images that are on the device can be answered there. Defences read the host's."""
        return self.on_gpu and not self.guard

    @property
    def may_refuse(self) -> bool:
        """Or remember, or change the answer. A lone filter can do none of these."""
        return bool(self.guard and not self.guard.filter)

    @property
    def label_only(self) -> bool:
        return self.answers.label_only

    @property
    def classes(self) -> int:
        return self.answers.classes

    def _examine(self, known: Known) -> tuple[Array, Array, bool]:
        """Varied images, their output, and whether it repeats when no defence is in the way."""
        kind = known.kind or declared_kind(self.network.network)
        with probing.NoTrainingMode("target"), probing.no_hidden_dropout(self.network):
            self._settle(self.network, known.probe, known.classes, known.labels, kind)
            clean = self._output(probe := known.probe)
        self.one_at_a_time |= self.network.calling != "batch"
        output = self._output(images := probing.varied(probe, PROBES))
        both = np.concatenate([clean, output])
        self.answers = answers = settle(both, known.labels, known.classes, kind)
        if answers.label_only:
            output = self._output(images := probing.varied(probe, LABEL_PROBES))
        scores = answers.scores(output)
        steady = answers.alike(self._plain_scores(images), scores, REPEATED)
        self.random |= bool(self.guard and self._wavers(images)) or not steady
        if steady and self.batch_size > 1:
            alone = probing.depends_on_batch(self._plain_scores, images, scores, answers)
            self.one_at_a_time |= alone
        return images, output, steady

    def _exact(self, network: Network, probe: Array) -> Backend:
        """Labels hide the bits, and kernels for fewer than four images are those that differ."""
        images, least = self._tensor(probe), 4 if self.label_only else 1
        return self._padded(network, lambda rows: network(images[rows]), least)

    def _bare(self, backend: Backend, batch: Array) -> Pending:
        return self._in_batches(lambda rows: self._start(backend, batch[rows]), len(batch))

    def _output(self, images: Array) -> Array:
        return self._bare(self.network, images)()

    def _plain_scores(self, images: Array) -> Array:
        return self.answers.scores(self._output(images))

    def undefended(self, images: Array) -> Array:
        with self.workload.lock:
            return self._plain_scores(images)

    def output_for(self, images: torch.Tensor) -> torch.Tensor:
        """The plain model's, for what a defence has made of some queries."""
        return self._on_tensors(partial(self._model, self.plain._run))(images, None)

    def unpadded(self, images: Array, client: Client) -> Array:
        """The scores as a user gets them, from the plain model on just these images."""
        with self.workload.lock:
            return self._submit(self.network, images, [client] * len(images))()

    def _wavers(self, images: Array) -> bool:
        first, second = (self.unpadded(images, Client(number)) for number in range(2))
        refusals = np.isnan(first)
        differ = (refusals != np.isnan(second)).any()
        if differ and (refusals != np.isnan(self.unpadded(images, Client(0)))).any():
            raise QuerybenchError(
                "the defence refuses one client for what another sent, or by a chance of its own. "
                "Keep its state in clients[i].memory, and draw from clients[i].rng"
            )
        return not self.answers.alike(np.nan_to_num(first), np.nan_to_num(second), self._repeats)

    def _suits_tf32(self, clean: Array) -> bool:
        """Whether the attack's finest steps move this model's scores far more than TF32 does."""
        if not (self.on_gpu and self.work and self.workload.step):
            return False
        images = clean[np.arange(PROBES) % len(clean)]
        stepped = clip(images + self.workload.step * Noise(0).signs(*images.shape))
        exact, moved = map(self._plain_scores, (images, stepped))
        with precision(tf32=True):
            rough = self._plain_scores(images)
        felt = length(rough - exact) * STEP_OVER_ROUNDING < length(moved - exact)
        return felt and self.answers.alike(rough, exact, TF32 / 4)

    def _speed_up(self, probe: Array, reference: Array, tf32: bool) -> None:
        def holds(backend: Backend) -> bool:
            found, expected = map(self.answers.scores, (self._bare(backend, probe)(), reference))
            return self.answers.alike(found, expected, TF32 if tf32 else REPEATED)

        few, path = slice(self.batch_size), self.workload.graph_file
        if folded := self._folded(self.network, probe[few], reference[few], tf32):
            self._run, self.backend = self._exact(folded, probe), "folded"
        model = folded or self.network
        if tf32:
            self._run = model = partial(_in_tf32, model)
            self.backend, self._tolerance = f"{self.backend}, tf32", TF32
        self._replay(model, [probe], holds)
        if self.pure and self.workload.may_compile(self.work):
            # Whatever stops a model from compiling, it still runs as it is.
            with suppress(Exception):
                # With half the layers, the folded form is exported a third sooner.
                export = partial(shared_graph, path) if path else forward_graph
                if holds(run := forward_backend(export(model, self._tensor(probe)), probe[:8])):
                    self._run, self.backend = run, "onnx"

    def _submit(self, backend: Backend, batch: Array, details: list[Any]) -> Pending:
        model = partial(self._model, backend)
        if self.whole_requests:
            return self._defended(model, batch, details)
        return self._in_batches(lambda r: self._defended(model, batch[r], details[r]), len(batch))

    def _model(self, backend: Backend, images: Array, _: Sequence[Client]) -> Pending:
        if images.shape[1:] != self._shape:
            # A defence has resized them, and a faster form may take only the usual size.
            return self._bare(self.network, images)
        if backend is not self._run or self.plain is self:
            return self._bare(backend, images)
        return self._checks.watch(images, partial(self._bare, backend, images))

    def _defended(self, model: Answering, batch: Array, clients: Sequence[Client]) -> Pending:
        """The scores, which are NaN for a query that was refused."""
        if (guard := self.guard) and not guard.filter:
            images = torch.tensor(np.asarray(batch), device=self.device)
            scores = guard.scores(images, self._on_tensors(model), clients, self.answers)
            return lambda: scores
        changed = guard.filter.change(batch, clients) if guard and guard.filter else batch
        output = model(changed, clients)
        return lambda: self.answers.scores(output())

    def _on_tensors(self, model: Answering) -> Model:
        def answer(images: torch.Tensor, rows: list[Row] | None) -> torch.Tensor:
            array = images.detach().cpu().numpy().copy()
            output = model(array, [row.client for row in rows or ()])()
            return torch.tensor(output, device=self.device)

        return answer

    def _compare(self, images: list[Array], output: Array) -> None:
        expected = self._plain_scores(join(images, self.device))
        if not self.answers.alike(self.answers.scores(output), expected, self._tolerance):
            self._drop_copy()

    def finish_checks(self) -> None:
        """No outcome is final before this."""
        self._checks.flush()

    def vouched[T](self, ended: Iterable[T]) -> Iterator[T]:
        """The outcomes, and then the last checks."""
        yield from ended
        self.finish_checks()

    def affordable(self, budget: int) -> float:
        """How many more images could spend a whole budget."""
        return math.inf

    def account_for(self, image: Array, first: Array, second: Array, holds: bool) -> None:
        """An image's second look, by the plain model, should repeat the first but for rounding."""
        if self.answers.alike(first, second, self._tolerance):
            return
        with self.workload.lock:
            if self.plain is not self:
                self._drop_copy()
            if self._wavers(np.stack([image] * PROBES)):
                self.random = True
                raise Redo("the target answers at random")
            # Rounding may turn a label, but it moves no score this far.
            if not (holds or self.label_only or self.one_at_a_time):
                self._one_at_a_time()
                raise Redo("the target's answer depends on the rest of the batch")

    def _one_at_a_time(self) -> None:
        self.one_at_a_time, self.batch_size = True, 1

    def _drop_copy(self) -> None:
        dropped, self._run, self.backend, self.plain = self.backend, self.plain._run, "plain", self
        self._checks, self._tolerance = probing.SpotChecks(self._compare), RECOMPUTED
        raise Redo(f"the faster copy ({dropped}) differs from the model")
