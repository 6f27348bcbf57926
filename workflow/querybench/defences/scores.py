"""Defences that change the scores. Each returns logits, and keeps the model's decision."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from querybench.core.answers import SMALLEST_PROBABILITY
from querybench.core.defence import Sender
from querybench.support.errors import QuerybenchError

type Rest = Callable[[Tensor], Tensor]
# Lets the model's class win a tie, as in a reply that names it first.
TIE = 1e-9


def _logits(output: Tensor) -> Tensor:
    if output.shape[1] < 2 or not output.is_floating_point():
        raise QuerybenchError("a defence that changes scores stands before a model that gives none")
    rows = output.double()
    shares = (rows >= 0).all(dim=1) & ((rows.sum(dim=1) - 1).abs() < 1e-3)
    return torch.where(shares[:, None], _log(rows), rows.clamp(-1e30, 1e30))


def _log(shares: Tensor) -> Tensor:
    return shares.clamp_min(SMALLEST_PROBABILITY).log()


def _raised(rows: Tensor, logits: Tensor, by: Tensor | float) -> Tensor:
    """With so much added for the class that `logits` put first."""
    return rows + by * torch.zeros_like(rows).scatter(1, logits.argmax(dim=1, keepdim=True), 1)


def rounded(images: Tensor, model: Rest, _: Sequence[Sender], digits: int) -> Tensor:
    """Probabilities, to so many decimals."""
    logits = _logits(model(images))
    return _raised(_log(logits.softmax(dim=1).round(decimals=digits)), logits, TIE)


def top_k(images: Tensor, model: Rest, _: Sequence[Sender], k: int) -> Tensor:
    """The largest probabilities, and zero for the others."""
    logits = _logits(model(images))
    top = logits.log_softmax(dim=1).topk(min(k, logits.shape[1]))
    hidden = _log(torch.zeros_like(logits))
    return hidden.maximum(hidden.scatter(1, top.indices, top.values))


def aaa(
    images: Tensor, model: Rest, _: Sequence[Sender], form: str, period: float, calibrated: bool
) -> Tensor:
    """Within each period, the margin shown falls as the true one rises (Chen et al., 2022)."""
    logits = _logits(model(images))
    margin = _margin(logits)
    if form == "linear":
        shown = (2 * (margin // period) + 1) * period - margin
    else:
        shown = margin + 0.7 * period * torch.sin(2 * math.pi * margin / period)
    return _calibrated(logits, shown) if calibrated else _raised(logits, logits, shown - margin)


def _margin(logits: Tensor) -> Tensor:
    return -logits.topk(2).values.diff()


def _calibrated(logits: Tensor, shown: Tensor) -> Tensor:
    """The paper's form, which also keeps the confidence, but now and then not the class."""
    confidence, top = logits.softmax(dim=1).max(dim=1, keepdim=True)
    with torch.enable_grad():
        found = logits.clone().requires_grad_()
        adam = torch.optim.Adam([found], 0.1)
        for _ in range(100):
            adam.zero_grad()
            lost = found.softmax(dim=1).gather(1, top) - confidence
            ((_margin(found) - shown).abs() + 5 * lost.abs()).sum().backward()
            adam.step()
    return found.detach()
