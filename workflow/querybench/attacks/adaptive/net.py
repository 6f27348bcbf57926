"""The last attack on the images that all others have left."""

from querybench.attacks.adaptive.refusals import refusals
from querybench.attacks.adaptive.relays import Stage, on_labels
from querybench.attacks.adaptive.sparse_labels import shrink
from querybench.attacks.scout.directions import PAPER
from querybench.attacks.scout.labels import can_slide, slide
from querybench.attacks.scout.scores import scout
from querybench.authoring import Search, Task, attack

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
        return (yield from on_labels(shrink(task)))
    if can_slide(task):
        yield from refusals(task, lambda: _stages(task))
    elif not task.labels_only:
        yield from refusals(task, lambda: scout.search(task))


def _stages(task: Task) -> Search:
    labels = Stage(on_labels(slide(task, task.setup.pixel_radius)))
    if not task.labels_only:
        yield from labels.until(lambda: task.random_target or task.least_step)
        end = task.queries + FOR_SCORES * (task.budget - task.queries)
        yield from Stage(scout.search(task)).until(lambda: task.queries >= end)
    yield from labels.until(lambda: False)
