"""The tables that say what ran, and on what."""

import json
from collections.abc import Iterable
from typing import Any

from querybench.reporting.numbers import count, percent
from querybench.reporting.statistics.intervals import Estimate, share_bounds
from querybench.reporting.tables.table import DASH, MISSING, Entry, Table, shown
from querybench.store.plan import AboutModel
from querybench.store.records import Accuracy
from querybench.store.results import Cell, Results, grouped
from querybench.support.ledger import Counts, ledger_path, read_counts

LISTED_CLASSES = 20


def _prose(name: str, title: str, headings: str, rows: Iterable[Any], **more: Any) -> list[Table]:
    """The first column is the rows' head. Equal rows are shown once, and no rows make no table."""
    body = [
        ([head], [each if isinstance(each, Entry) else Entry(each or DASH) for each in rest])
        for head, *rest in dict.fromkeys(map(tuple, rows))
    ]
    first, *others = headings.split(", ")
    columns = [("", heading) for heading in others]
    return [Table(name, title, [first], columns, body, prose=True, **more)] * bool(body)


def attack_tables(results: Results) -> list[Table]:
    """Traits, resolved settings, and the pairs that could not run."""
    traits, used = [], []
    every = results.cells + results.nets + results.references
    for cell in every:
        own, guided = cell.traits, "yes" if cell.traits.gradients == "surrogate" else "no"
        traits.append((own.name, cell.sees, guided, own.method, ", ".join(own.norms), own.paper))
    for cells in grouped((c for c in every if c.done), lambda c: c.attack).values():
        for cell in cells:
            settings = cell.shards[0].record.settings.items()
            values = ", ".join(f"{name}: {json.dumps(value)}" for name, value in settings)
            sizes = ", ".join(str(job.seed) for job in cell.info.jobs), count(cell.budget)
            where = f"{cell.dataset}: {cell.threat}"
            used.append((cell.attack, where, values, *sizes, ", ".join(cell.info.surrogates)))
    left_out = [
        (cell.attack, f"{cell.experiment}: {cell.target}, {cell.threat}", cell.reason)
        for cell in results.plan.left_out
    ]
    return [
        *_prose("traits", "Traits", "Attack, Sees, Surrogate, Method, Norms, Paper", traits),
        *_prose(
            "settings",
            "Settings",
            "Attack, Where, Settings, Seeds, Budget, Surrogate",
            used,
            folded=True,
        ),
        *_prose("left-out", "Left out", "Attack, Where, Why", left_out, folded=len(left_out) > 12),
    ]


def services(results: Results) -> list[tuple[str, AboutModel, Counts]]:
    """Each address with the names of its models, and all that this folder has sent there."""
    by_address: dict[str, dict[str, AboutModel]] = {}
    for name, about in results.plan.models.items():
        if about.url:
            by_address.setdefault(about.url, {})[name] = about
    return [
        (
            ", ".join(models),
            next(iter(models.values())),
            read_counts(ledger_path(results.folder, url)),
        )
        for url, models in by_address.items()
    ]


def service_tables(results: Results) -> list[Table]:
    rows = []
    for names, about, counts in services(results):
        figures = (counts.sent, counts.attacks, counts.checks, counts.resent, counts.requests)
        cap = about.max_queries and count(about.max_queries)
        rows.append((names, about.url, *map(count, figures), cap))
    headings = "Model, Address, Images sent, By attacks, Our checks, Sent again, Requests, Cap"
    note = (
        "All that was ever sent from this results folder, by earlier runs too. Our checks measure "
        "clean accuracy, confirm each success, and watch for a redeployed model."
    )
    return _prose("services", "Sent to services", headings, rows, notes=[note])


def provenance_tables(results: Results) -> list[Table]:
    """Models, images, and the software and hardware."""
    models, images, machines = [], [], []
    for cell in results.cells:
        models.append(_model(results, cell.target, cell.info.model, cell, cell.sampled))
        for name, path in cell.info.surrogates.items():
            models.append(_model(results, name, name, cell, results.check(path)))
        if sample := cell.sampled:
            chosen = Entry(count(len(sample.indices)), f"SHA-256 {sample.images_sha256[:16]}")
            size = " \N{MULTIPLICATION SIGN} ".join(map(str, sample.shape))
            names = [
                " ".join(dict.fromkeys([str(n), cell.class_name(n)]))
                for n in sample.present[:LISTED_CLASSES]
            ]
            more = len(sample.present) - len(names)
            order = ", ".join(names) + f" and {more} more" * (more > 0)
            images.append((cell.dataset, cell.target, chosen, size, order))
        for record in (shard.record for shard in cell.shards if shard.state == "finished"):
            how, threads = record.target, f"{record.threads} thread{'s' * (record.threads > 1)}"
            versions = ", ".join(map(" ".join, record.versions.items()))
            run_as = f"{how.backend}, batch {how.batch_size}"
            machines.append((cell.target, Entry(record.device, threads), run_as, versions))
    pixels = (
        "Epsilon and distances are in pixels of [0, 1] at this size: after any resizing and "
        "cropping, and before normalisation."
    )
    return [
        *_prose("models", "Models", "Model, Data, Clean accuracy, Weights, Note", models),
        *_prose("images", "Images", "Data, Target, Images, Size, Classes", images, notes=[pixels]),
        *_prose("machines", "Hardware and software", "Target, Device, Run as, Versions", machines),
    ]


def _model(
    results: Results, name: str, model: str, cell: Cell, measured: Accuracy | None
) -> tuple[Any, ...]:
    about, dataset = results.plan.models[model], cell.dataset
    if not measured:
        return name, dataset, MISSING, about.weights, about.note
    correct, size = measured.correct, len(measured.unfiltered)
    accuracy = shown(Estimate(correct / size, *share_bounds(correct, size)), percent)
    detail, more = f"{accuracy.detail}, {size:,} images", (*accuracy.more, ("images", size))
    accuracy = Entry(accuracy.text, detail, more=more)
    if cell.sampled and cell.sampled.own_labels:
        agrees = "" if measured is cell.sampled else f"; {accuracy.text} as the target decides"
        accuracy = Entry(DASH, f"no labels{agrees}")
    tensors = f"SHA-256 of the tensors {measured.weights_sha256[:16]}"
    weights = Entry(about.weights, "" if about.url else tensors)
    return name, dataset, accuracy, weights, about.note
