"""The last attack on the images that all others have left."""

from querybench.attacks.adaptive.refusals import refusals
from querybench.attacks.adaptive.relays import Stage, on_labels
from querybench.attacks.adaptive.sparse_labels import shrink
from querybench.attacks.scout.directions import PAPER
from querybench.attacks.scout.labels import can_slide, slide
from querybench.attacks.scout.scores import scout
from querybench.authoring import Array, Search, Task, attack

# Scores get no more of the budget than this, as they may be lies.
FOR_SCORES = 0.7


@attack(
    norms=("l2", "linf", "l0", "patch"),
    gradients="surrogate",
    needs_surrogate=False,
    any_answer=True,
    uses_start=True,
    on_grid=True,
    averages=True,
    stack=32,
    method="labels, or adaptive",
    paper=PAPER,
)
def safety_net(task: Task) -> Search:
    """Labels alone, which no change of the scores can blind. But noise and refusals hurt those
    most, so where they show, scores get a turn."""
    if task.ball.norm in ("l0", "patch"):
        yield from Stage(task, "shrink", on_labels(shrink(task))).up_to(1)
    elif can_slide(task) or not task.labels_only:
        yield from refusals(task, lambda: _stages(task))


def by_labels(task: Task, first: Array | None = None) -> Stage:
    return Stage(task, "scout_label", on_labels(slide(task, task.setup.pixel_radius, first=first)))


def _stages(task: Task) -> Search:
    labels, scores = by_labels(task), Stage(task, "scout", scout.search(task))
    if not can_slide(task):
        return (yield from scores.up_to(1))
    if not task.labels_only:
        yield from labels.until(lambda: task.random_target or task.least_step)
        yield from scores.up_to(FOR_SCORES + (1 - FOR_SCORES) * task.queries / task.budget)
    yield from labels.up_to(1)
