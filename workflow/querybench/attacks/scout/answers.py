"""The scores that Scout has been given, as the leads that it wants to raise."""

import numpy as np

from querybench.authoring import Array, Task

RIVALS, FLAT = 9, 24
# Below these, a probability and a logit stand for "not shown"; and a rest is only rounding.
NO_SHARE, NO_LOGIT, LEAST_REST = -100.0, -1e9, 1e-6


def completed(scores: Array) -> Array:
    """A top-k or rounded answer leaves classes out, at its least score. They get equal parts of
    the probability that is left, or minus infinity where that is not known."""
    least, shares = scores.min(axis=1, keepdims=True), np.exp(scores.clip(max=1))
    are_shares = shares.sum(axis=1, keepdims=True) < 1.1
    hidden = scores == least
    count = hidden.sum(axis=1, keepdims=True)
    hidden &= (count > 1) | (least < np.where(are_shares, NO_SHARE, NO_LOGIT))
    if not hidden.any():
        return scores
    rest = 1 - (shares * ~hidden).sum(axis=1, keepdims=True)
    known = are_shares & (rest > LEAST_REST)
    return np.where(hidden, np.where(known, np.log(rest.clip(LEAST_REST) / count), -np.inf), scores)


class Answers:
    """A row for each query that is remembered. The first is the clean image's."""

    def __init__(self, task: Task, memory: int) -> None:
        self.task, self.rows, self.count = task, np.empty((memory, task.classes)), 0
        self.best, self.best_scores = -np.inf, task.clean_scores
        self.add(task.clean_scores[None])

    def add(self, scores: Array) -> None:
        self.rows[self.count : self.count + len(scores)] = completed(scores)
        self.count += len(scores)
        if len(scores) and (losses := self.task.loss(scores)).max() >= self.best:
            self.best, self.best_scores = losses.max(), scores[losses.argmax()]

    def keep(self, kept: Array) -> None:
        self.rows[: len(kept)], self.count = self.rows[kept], len(kept)

    def are_blind(self) -> bool:
        """Whether the last answers nearly all gave the class that matters the very same lead, or
        many have not shown the target class at all."""
        last, aim = self.leads()[-FLAT:].round(6), self.task.target_class
        leads = last.max(axis=1) if aim is None else last.min(axis=1)
        least = self.best_scores == self.best_scores.min()
        hidden = aim is not None and self.count > 2 * FLAT and least[aim] and least.sum() > 1
        return bool(hidden or np.unique(leads, return_counts=True)[1].max() > 0.9 * FLAT)

    @property
    def rivals(self) -> Array:
        """The highest other classes, at the best point."""
        others = self.task.margin.others
        return others[np.argsort(-self.best_scores[others], stable=True)[:RIVALS]]

    def leads(self) -> Array:
        """Each rival's score less the true class's; or targeted, the target's less each rival's."""
        margin = self.task.margin
        scores = self.rows[: self.count, [margin.chosen, *self.rivals]]
        scores = scores.clip(scores.min(initial=0, where=np.isfinite(scores)) - 1)
        return margin.sign * (scores[:, 1:] - scores[:, :1])
