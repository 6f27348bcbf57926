"""`auto`: a few attacks in turn on one budget, chosen by how the target answers."""

import numpy as np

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

# At these shares of the budget, scores must show that they lead towards the boundary.
CHECKS, DOUBTS = (0.05, 0.12, 0.25, 0.5, 0.85), 2
# The boundary may lie so much further out than the scores foretell, and at most so many radii.
SLACK, FURTHEST = 1.5, 12.0
# Scores keep the last share of the budget if they put the boundary within so many radii.
CLOSE = 1.2
FOR_SIGNS, FOR_SPARSE = 0.0, 0.8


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
    """Scores for as long as labels bear them out, and then labels alone."""
    if task.ball.norm in ("l0", "patch"):
        yield from _sparse(task)
    elif can_slide(task) or not task.labels_only:
        yield from refusals(task, lambda: _in_a_ball(task))


def _sparse(task: Task) -> Search:
    """Scores that have never moved get no more of the budget."""
    if not task.labels_only:
        best = _Best(task)
        search = sparse_rs.search(task, **sparse_rs.resolve({}, task.setup))
        scores = Stage(task, "sparse_rs", best.watching(search))
        yield from scores.up_to(CHECKS[1])
        yield from scores.up_to(FOR_SPARSE if best.lead > best.clean else 0)
    yield from Stage(task, "shrink", on_labels(shrink(task))).up_to(1)


def _in_a_ball(task: Task) -> Search:
    beyond = None if task.labels_only else (yield from _by_scores(task))
    plain = not (task.targeted or task.random_target or task.setup.quantize or task.surrogates)
    if FOR_SIGNS and plain and task.ball.norm == "linf" and beyond is None:
        signs = Stage(task, "adba", on_labels(adba.search(task)))
        yield from signs.up_to(task.queries / task.budget + FOR_SIGNS)
    yield from by_labels(task, beyond).up_to(1)


def _by_scores(task: Task) -> Subroutine[Array | None]:
    """Returns an adversarial image outside the ball for labels to go on from, if it has one."""
    best, doubts, beyond = _Best(task), 0, None
    scores = Stage(task, "scout", best.watching(scout.search(task)))
    for share in CHECKS:
        yield from scores.up_to(share)
        if scores.name != "scout" or not can_slide(task):
            break  # It has turned to labels by itself, or cannot.
        beyond = clip(task.image + min(SLACK * best.reach, FURTHEST) * (best.image - task.image))
        if task.is_adversarial((yield Query(beyond)).argmax()):
            doubts = 0
        else:
            beyond, doubts = None, doubts + (not task.refused[0])
        if doubts == DOUBTS:
            return None
    else:
        if beyond is None or best.reach > CLOSE:
            return beyond
    yield from scores.up_to(1)
    return None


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
        return max(1.0, -self.clean / gain) if gain > 0 else FURTHEST

    def watching(self, search: Search) -> Search:
        def query(request: Query) -> Subroutine[Array]:
            answer = yield request
            leads = self._leads(np.atleast_2d(answer))
            if leads.max() > self.lead or self.image is self.task.image:
                self.lead = float(leads.max())
                self.image = request.images.reshape(-1, *self.image.shape)[leads.argmax()].copy()
            return answer

        return relayed(search, query)
