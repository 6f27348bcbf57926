"""Opens the plain targets of stored results again."""

import contextlib
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from querybench.defences.loading import load_defences
from querybench.engine.models import open_models
from querybench.engine.target import Known, Target
from querybench.models.loading import load_model
from querybench.steps.fingerprints import load_planned
from querybench.store.images import ImageFile
from querybench.store.results import Cell, Results, grouped
from querybench.support.digests import path_digest
from querybench.support.errors import QuerybenchError


def with_targets(
    results: Results, cells: Sequence[Cell]
) -> Generator[tuple[Cell, ImageFile, Target], None, None]:
    """Each job that has rows, once, with its clean images and its target."""
    if not (done := {cell.shards[0].folder: cell for cell in cells if cell.done}):
        raise QuerybenchError(f"{results.folder} has no finished job")
    # A plan's paths start where its run started.
    with contextlib.chdir(results.folder.parent):
        for sample, some in grouped(done.values(), lambda cell: cell.info.sample).items():
            images = ImageFile.beside(results.path(sample))
            if path_digest(images.path) != some[0].sample.images_sha256:
                raise QuerybenchError(f"{images.path} is not the file that was attacked")
            with _target(results, some[0], images) as target:
                yield from ((cell, images, target) for cell in some)


@contextlib.contextmanager
def _target(results: Results, cell: Cell, images: ImageFile) -> Iterator[Target]:
    def moved(path: str) -> str:
        return str(results.path(path)) if path.startswith("results/") else path

    spec = cell.shards[0].record.spec.target
    weights = spec.model.weights and moved(spec.model.weights)
    changes = {"weights": weights, "max_queries": results.plan.models[cell.info.model].max_queries}
    load = load_planned if spec.model.url else load_model
    model = load(spec.model.model_copy(update=changes), results.folder)
    if model.weights != cell.sample.weights_sha256:
        raise QuerybenchError(f"the weights of {cell.target!r} are not those that were attacked")
    probe, sample = images.probe(), cell.sample
    labels = np.array(sample.labels[: len(probe)])
    known = Known(probe, sample.classes, labels, sample.answers, cell.random)
    with open_models(model, [], known, None, load_defences(spec.defence, moved)) as models:
        yield models.target
