"""Asks a model about a data set's clean images, reading each only when it is needed."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from querybench.core.defence import Client
from querybench.core.images import Array, Geometry
from querybench.datasets.splits import Split
from querybench.defences.loading import load_defences
from querybench.defences.spec import DefenceSpec
from querybench.engine.confirming import majority
from querybench.engine.models import open_models
from querybench.engine.target import Known, Target
from querybench.models.classifier import Classifier
from querybench.support.errors import at

UNNAMED_CLASSES = 1000


class Predictor:
    """Remembers each image's predicted class. A random model's is what most of 11 answers say."""

    def __init__(self, target: Target, split: Split, geometry: Geometry, weights: str) -> None:
        self.target, self.split, self.geometry, self.weights = target, split, geometry, weights
        self._predicted: dict[int, int] = {}

    def predictions(self, indices: Sequence[int]) -> list[int]:
        """The class of each image; or -1 if it is refused, or a random model has no majority."""
        new = [index for index in indices if index not in self._predicted]
        votes = self.target.votes
        for some in itertools.batched(new, self.target.batch_size):
            images = self.split.images(some, self.geometry).repeat(votes, axis=0)
            scores = self.target.answer(images, [(Client(index, 2), votes) for index in some])
            answers = np.where(np.isnan(scores[:, 0]), -1, scores.argmax(axis=1))
            classes = majority(answers.reshape(-1, votes))
            self._predicted.update(zip(some, classes.tolist(), strict=True))
        return [self._predicted[index] for index in indices]

    def correct(self, indices: Sequence[int]) -> list[int]:
        """Those of the images that it gets right."""
        pairs = zip(indices, self.predictions(indices), strict=True)
        return [index for index, guess in pairs if guess == self.split.dataset.labels[index]]

    def _batches(self, indices: Sequence[int]) -> Iterator[Array]:
        batches = itertools.batched(indices, self.target.batch_size)
        return (self.split.images(some, self.geometry) for some in batches)

    def correct_undefended(self, indices: Sequence[int]) -> int:
        """How many of them the model gets right without its defences."""
        classes = [self.target.undefended(each).argmax(axis=1) for each in self._batches(indices)]
        return int((np.concatenate(classes) == self.split.dataset.labels[[*indices]]).sum())

    def from_one_client(self, indices: Sequence[int]) -> tuple[int, bool]:
        """How many are refused when one client sends them in turn, and whether it is remembered."""
        client, ask = Client(0, 6, remembered=True), self.target.answer
        images = (image for batch in self._batches(indices) for image in batch)
        refused = sum(bool(np.isnan(ask(image[None], [(client, 1)])[0, 0])) for image in images)
        return refused, client.has_history


def first_correct(asked: Iterable[Predictor], candidates: Sequence[int], count: int) -> list[int]:
    """The first `count` candidates that all those `asked` get right, or as many as there are."""
    chosen: list[int] = []
    seen = 0
    while len(chosen) < count and seen < len(candidates):
        some = candidates[seen : seen + count - len(chosen)]
        seen += len(some)
        for predictor in asked:
            some = predictor.correct(some)
        chosen += some
    return chosen


def known_of(split: Split, geometry: Geometry) -> Known:
    """Without labels, a model that gives only labels is taken to have up to so many classes."""
    probe = split.images(first := split.order[:8], geometry)
    names = split.dataset.classes or ()
    if split.labelled:
        return Known(probe, split.class_count, split.dataset.labels[first], names=names)
    return Known(probe, len(names) or UNNAMED_CLASSES, names=names)


@contextmanager
def predicting(model: Classifier, defence: DefenceSpec | None, split: Split) -> Iterator[Predictor]:
    """Open a model behind its defence."""
    known, defences = known_of(split, model.geometry), load_defences(defence)
    with ExitStack() as stack:
        with at(f"model {model.spec.name!r} on data set {split.name!r}"):
            target = stack.enter_context(open_models(model, [], known, None, defences)).target
        yield Predictor(target, split, model.geometry, model.weights)
        target.finish_checks()
