"""`auto`: a few attacks in turn on one budget, chosen by how the target answers."""

import numpy as np

from querybench.attacks.adaptive.honesty import scores_lie
from querybench.attacks.adaptive.net import by_labels
from querybench.attacks.adaptive.refusals import refusals
from querybench.attacks.adaptive.relays import Stage, on_labels, relayed
from querybench.attacks.adaptive.sparse_labels import shrink
from querybench.attacks.label.rays import adba
from querybench.attacks.score.sparse_rs import sparse_rs
from querybench.attacks.scout.answers import completed
from querybench.attacks.scout.labels import can_slide
from querybench.attacks.scout.scores import scout
from querybench.authoring import Array, Query, Search, Subroutine, Task, attack, clip

# At these shares of the budget, but not before so many queries, the scores are checked.
CHECKS, FIRST_CHECK = (0.04, 0.3), 20
# Scores get so much of the budget; or all, if they put the boundary within so many radii.
FOR_SCORES, CLOSE = 0.85, 1.5
# ADBA finds a start under linf sooner than random directions do.
FOR_SIGNS = 0.12


@attack(
    norms=("l2", "linf", "l0", "patch"),
    gradients="surrogate",
    needs_surrogate=False,
    any_answer=True,
    uses_start=True,
    on_grid=True,
    averages=True,
    stack=256,
    method="cascade",
    paper="This project; see docs/audit.md",
)
def auto(task: Task) -> Search:
    """Scores for as long as they can be believed, and then labels alone."""
    if task.ball.norm in ("l0", "patch"):
        yield from _sparse(task)
    elif can_slide(task) or not task.labels_only:
        yield from refusals(task, lambda: _in_a_ball(task))


def _sparse(task: Task) -> Search:
    if not task.labels_only:
        best = _Best(task)
        search = sparse_rs.search(task, **sparse_rs.resolve({}, task.setup))
        scores = Stage(task, "sparse_rs", best.watching(search))
        yield from scores.up_to(CHECKS[-1])
        yield from scores.up_to(FOR_SCORES if best.lead > best.clean else 0)
    yield from Stage(task, "shrink", on_labels(shrink(task))).up_to(1)


def _in_a_ball(task: Task) -> Search:
    beyond = None if task.labels_only else (yield from _by_scores(task))
    plain = not (task.targeted or task.random_target or task.setup.quantize or task.surrogates)
    if plain and task.ball.norm == "linf" and beyond is None:
        beyond = yield from _by_signs(task)
    yield from by_labels(task, beyond).up_to(1)


def _by_scores(task: Task) -> Subroutine[Array | None]:
    """Returns an adversarial image outside the ball for labels to go on from, if it has one."""
    best = _Best(task)
    scores = Stage(task, "scout", best.watching(scout.search(task)))
    for share in CHECKS:
        yield from scores.up_to(max(share, FIRST_CHECK / task.budget))
        if scores.name == "scout" and can_slide(task) and (yield from scores_lie(task, best.image)):
            return None
    yield from scores.up_to(FOR_SCORES)
    if scores.name != "scout" or best.reach <= CLOSE or not can_slide(task):
        yield from scores.up_to(1)
    beyond = clip(task.image + 2 * min(best.reach, 4) * (best.image - task.image))
    return beyond if task.is_adversarial((yield Query(beyond)).argmax()) else None


def _by_signs(task: Task) -> Subroutine[Array | None]:
    """Returns the nearest adversarial image that ADBA finds in its share."""
    nearest: tuple[float, Array | None] = np.inf, None

    def query(request: Query) -> Subroutine[Array]:
        nonlocal nearest
        scores = yield request
        for image in clip(request.images)[task.is_adversarial(scores.argmax(axis=1))]:
            nearest = min(nearest, (task.ball.distance(image), image), key=lambda each: each[0])
        return scores

    signs = Stage(task, "adba", relayed(on_labels(adba.search(task)), query))
    yield from signs.up_to(FOR_SIGNS + (1 - FOR_SIGNS) * task.queries / task.budget)
    return nearest[1]


class _Best:
    """The query whose scores came nearest to a success."""

    def __init__(self, task: Task) -> None:
        self.task, self.image = task, task.image
        self.lead = self.clean = float(self._leads(task.clean_scores[None])[0])

    def _leads(self, scores: Array) -> Array:
        """Where an answer hides a class, a very low lead stands for it."""
        return self.task.margin(completed(scores).clip(-1e30))

    @property
    def reach(self) -> float:
        """How many times as far as this query the boundary lies, if the scores tell the truth."""
        gain = self.lead - self.clean
        return max(1.0, -self.clean / gain) if gain > 0 else np.inf

    def watching(self, search: Search) -> Search:
        def query(request: Query) -> Subroutine[Array]:
            answer = yield request
            leads = self._leads(np.atleast_2d(answer))
            if leads.max() > self.lead or self.image is self.task.image:
                self.lead = float(leads.max())
                self.image = request.images.reshape(-1, *self.image.shape)[leads.argmax()].copy()
            return answer

        return relayed(search, query)
