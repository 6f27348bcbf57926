"""`querybench check`: what the pipeline understands of each model and data set, with no attack."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from querybench.core.answers import Answers
from querybench.datasets.splits import Split, open_split
from querybench.models.classifier import Classifier
from querybench.models.loading import load_model
from querybench.planning.plan import Plan
from querybench.planning.specs import CheckSpec, SampleSpec
from querybench.planning.steps import Step
from querybench.reporting.figures.sheet import write_sheet
from querybench.reporting.statistics.intervals import share_bounds
from querybench.steps.fetching import fetch_now
from querybench.steps.fitness import check_fit, check_surrogate_order, class_names
from querybench.steps.predictions import Predictor, predicting
from querybench.steps.preflight import check_accuracy, refuse_scores
from querybench.steps.surrogates import guiding
from querybench.support.errors import QuerybenchError
from querybench.support.locations import RESULTS
from querybench.support.secrets import masked

LISTED_CLASSES, PICTURED = 12, 12
BASES = {
    "numbers": "numbered by the data",
    "given": "in the order that `classes` gives",
    "model": "matched to the model's own names",
    "none": "from the model's own answers, as there are no labels",
}
ORDERS = {"sorted": "alphabetical order", "listed": "the order of the columns"}


def check(config: Mapping[str, Any], count: int) -> None:
    """Each target is shown whole, and then any fault that would stop a run."""
    plan, faults = Plan(config), 0
    steps = {step.output("sample.json").spec: step for step in plan.steps.of(SampleSpec)}
    samples: dict[tuple[str, str], list[str]] = {}
    for cell in plan.cells:
        dataset = plan.config.experiments[cell.experiment].dataset
        samples.setdefault((cell.target, dataset), []).append(cell.sample)
    for (target, dataset), records in samples.items():
        print(f"\nModel {target} on data set {dataset}", flush=True)
        checks = (step for step in plan.steps.of(CheckSpec) if step.spec.sample in records)
        guides = {step.spec.model.name: step for step in checks}
        try:
            if _is_ready(plan, steps[records[0]].inputs, target):
                ready = (s.spec for name, s in guides.items() if _is_ready(plan, s.inputs, name))
                answers = _check_target(steps[records[0]], ready, count)
                for cell in plan.cells if answers.label_only else ():
                    if cell.sample in records:
                        refuse_scores(cell, answers.kind)
        except QuerybenchError as error:
            _line("Fault", masked(str(error)))
            faults += 1
    if faults:
        raise QuerybenchError(f"{faults} of {len(samples)} targets would stop the run; see above")


def _is_ready(plan: Plan, inputs: Sequence[str], who: str) -> bool:
    fetch_now(plan.steps, inputs)
    untrained = any(p.startswith(f"{RESULTS}/models/") and not Path(p).exists() for p in inputs)
    if untrained:
        _line("Not tried", f"{who} is not trained yet; a run does that first")
    return not untrained


def _check_target(step: Step[SampleSpec], guides: Iterable[CheckSpec], count: int) -> Answers:
    spec = step.spec
    model = load_model(spec.target.model)
    split = open_split(spec.dataset, "test", model.classes)
    indices = split.order[:count].tolist()
    _line("Data", "; ".join([f"{len(split.order):,} images", *split.dataset.notes]))
    with _telling_cost(model), predicting(model, spec.target.defence, split) as predictor:
        if not split.labelled:
            split = predictor.split = split.with_answers(predictor.predictions(indices))
            indices = split.order.tolist()
        names = class_names(split, predictor.target.classes)
        form = model.endpoint and model.endpoint.rows and model.endpoint.rows.form
        _line("Classes", _classes(split, names, bool(form and "name" in form.style)))
        _line("Input", _input(model, split))
        _line("Answers", _answers(predictor) + (f"; read as {form.style}" if form else ""))
        if predictor.target.may_refuse:
            refused = f"{predictor.from_one_client(indices)[0]} of {len(indices)}"
            _line("Defences", f"refuse {refused} clean images when one client sends them all")
        _line("Accuracy", _accuracy(predictor, indices) if split.labelled else "unknown: no labels")
        picture = RESULTS / "previews" / f"{step.folder.name}.png"
        _draw(picture, predictor, indices[:PICTURED], names)
        _line("Picture", str(picture))
        check_fit(model, predictor, indices)
        if split.labelled and not spec.target.defence:
            correct = len(predictor.correct(indices))
            check_accuracy(model.spec.name, model.spec.accuracy, correct, len(indices))
        target, shape = predictor.target, split.images(indices[:1], model.geometry).shape[1:]
    classes = max(2, split.class_count) if target.label_only else target.classes
    for each in guides:
        guide = load_model(each.model).align(model.classes or names)
        with guiding(guide, split, model.geometry, shape, classes, target.label_only) as predictor:
            kind = "right" if split.labelled else "as the target decides"
            _line("Surrogate", f"{each.model.name}: {_accuracy(predictor, indices, kind)}")
            check_surrogate_order(guide, predictor, indices)
    return target.answers


@contextmanager
def _telling_cost(model: Classifier) -> Iterator[None]:
    try:
        yield
    finally:
        if endpoint := model.endpoint:
            _line("Sent", f"{endpoint.transport.sent:,} images, which count towards `max_queries`")


def _line(head: str, text: str) -> None:
    lines = textwrap.wrap(text, 87, break_long_words=False, break_on_hyphens=False)
    print(f"  {head:11}" + f"\n{'':13}".join(lines), flush=True)


def _name(names: Sequence[str], number: int) -> str:
    return names[number] if 0 <= number < len(names) else str(number)


def _classes(split: Split, names: Sequence[str], named: bool) -> str:
    dataset = split.dataset
    present = sorted({*dataset.labels[dataset.labels >= 0].tolist()})
    listed = (" ".join(dict.fromkeys([str(n), _name(names, n)])) for n in present[:LISTED_CLASSES])
    more = len(present) - LISTED_CLASSES
    basis = BASES.get(dataset.basis) or f"assumed to be in {ORDERS[dataset.order]}"
    basis = "matched to the service's answers by name" if named else basis
    return f"{len(present):,}, {basis}: {', '.join(listed)}" + f" and {more:,} more" * (more > 0)


def _input(model: Classifier, split: Split) -> str:
    spec, geometry = model.spec, model.geometry
    shape = split.images(split.order[:1], geometry).shape[1:]
    steps = [f"values of {low:g} to {high:g} become 0 to 1" for low, high in split.ranges.values()]
    if geometry.size or split.spec.size:
        how = {"crop": "to cover", "squash": "to exactly", "pad": "to fit inside"}[geometry.resize]
        box = " x ".join(str(int(side / geometry.crop + 1e-6)) for side in shape[1:])
        steps.append(f"resized {how} {box} ({geometry.interpolation})")
        steps += ["the centre cut out"] * (geometry.crop < 1 or geometry.resize == "crop")
        steps += ["unless already at the size"] * (split.prepared and geometry.crop != 1)
    inside = {key: getattr(spec, key) for key in ("range", "channels", "mean", "std", "layout")}
    given = [f"{key} {_value(value)}" for key, value in inside.items() if value]
    given += ["no normalisation"] * (not model.rescales) + ["rounding to 8 bits"] * model.eight_bit
    size = " x ".join(map(str, shape))
    if model.endpoint and model.endpoint.wire.files:
        return ", ".join([*steps, f"attacked at {size}", "sent as PNG"])
    return f"{', '.join([*steps, f'attacked at {size}'])}; then, inside: {', '.join(given)}"


def _value(value: Any) -> str:
    return value if isinstance(value, str) else f"[{', '.join(f'{each:g}' for each in value)}]"


def _answers(predictor: Predictor) -> str:
    target, reader = predictor.target, predictor.target.network
    words = [target.answers.kind + f" for {target.classes:,} classes" * (not target.label_only)]
    words += [f"rounded to {target.answers.step:g}"] * (target.answers.step > 1e-6)
    words += ["from one number, for the second class"] * bool(reader.single)
    words += [f"from the output {reader.part!r}"] * (reader.part is not None)
    words += ["after a background class"] * reader.background
    words += ["before its defences"] * target.may_refuse
    words += ["at random"] * target.random + ["one image at a time"] * target.one_at_a_time
    return ", ".join(words)


def _accuracy(predictor: Predictor, indices: Sequence[int], kind: str = "right") -> str:
    correct, count = len(predictor.correct(indices)), len(indices)
    low, high = share_bounds(correct, count)
    return f"{correct / count:.1%} {kind}, of the first {count} images ({low:.0%} to {high:.0%})"


def _draw(path: Path, predictor: Predictor, indices: Sequence[int], names: Sequence[str]) -> None:
    split = predictor.split
    labels, guesses = split.dataset.labels[indices].tolist(), predictor.predictions(indices)
    captions = [
        [f"true: {_name(names, label)}"] * split.labelled + [f"model: {_name(names, guess)}"]
        for label, guess in zip(labels, guesses, strict=True)
    ]
    wrong = [label != guess for label, guess in zip(labels, guesses, strict=True)]
    write_sheet(path, split.images(indices, predictor.geometry), captions, wrong)
