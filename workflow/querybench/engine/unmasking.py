"""A defended model as a white-box attacker sees it.

What the defences do to the answer is left out, and what they do to the input is followed back.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from querybench.core.defence import Client, Row
from querybench.core.images import Array
from querybench.core.requests import Pending
from querybench.engine.batched import Backend, SecondQueue
from querybench.engine.surrogate import Surrogate
from querybench.engine.target import Target

STEPPED = {"round", "floor", "ceil", "trunc", "sign"}


class _StraightThrough(TorchFunctionMode):
    """Gives rounding the gradient of the identity (Athalye, Carlini and Wagner, 2018)."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in STEPPED and args and result.requires_grad:
            return result + (args[0] - args[0].detach())
        return result


class _Pass(NamedTuple):
    """What the defences showed the model for some rows of a batch."""

    places: list[int]
    given: Tensor
    output: Tensor


class Unmasked(SecondQueue):
    """Each detail is a client and a goal. The answer is a gradient, or with no goal, logits."""

    whole_requests = True

    def __init__(self, target: Target, bare: Surrogate, probe: Array) -> None:
        super().__init__(bare, bare.submit, bare.batch_size)
        self.target, self.bare, self._follows = target, bare, True
        # A defence that leaves PyTorch may fail on images that carry a gradient.
        with suppress(Exception):
            self.answer(probe, [((Client(0), np.ones(target.classes)), len(probe))])
            return
        self._follows = False

    def _submit(self, backend: Backend, batch: Array, details: list[Any]) -> Pending:
        clients, goals = zip(*details, strict=True)
        images = torch.tensor(np.asarray(batch), device=self.device)
        if goals[0] is None:
            found = self._logits(self._passes(images, clients), len(batch))
        else:
            passes = self._passes(images.requires_grad_(self._follows), clients)
            parts = [self._gradient(each, images, goals) for each in passes]
            found = torch.stack(parts).sum(dim=0).cpu().numpy()
        return lambda: found

    def _passes(self, images: Tensor, clients: tuple[Client, ...]) -> list[_Pass]:
        """A row that cannot be followed to the model is shown to it as it is."""
        passes, rows = [], [*map(Row, range(len(clients)), clients)]

        def model(given: Tensor, whose: list[Row] | None) -> Tensor:
            output = self.target.output_for(given)
            if whose:
                passes.append(_Pass([row.place for row in whose], given, output.clone()))
            return output

        assert self.target.guard
        with torch.set_grad_enabled(images.requires_grad), _StraightThrough():
            self.target.guard.run(images.clone(), model, rows)
            if lost := sorted({*range(len(rows))}.difference(*(each.places for each in passes))):
                model(images[lost], [rows[place] for place in lost])
        return passes

    def _logits(self, passes: list[_Pass], count: int) -> Array:
        total, looks = np.zeros((count, self.target.classes)), np.zeros((count, 1))
        for places, _, output in passes:
            np.add.at(total, places, self.target.answers.scores(output.cpu().numpy()))
            np.add.at(looks, places, 1)
        return total / looks

    def _gradient(self, one: _Pass, images: Tensor, goals: tuple[Any, ...]) -> Any:
        """Where no gradient comes back, the defences are taken for the identity."""
        places, given, _ = one
        shown, back = given.detach().cpu().numpy(), None
        slopes = images.new_tensor(self.bare.at_any_size(shown, [goals[n] for n in places]))
        if given.requires_grad:
            (back,) = torch.autograd.grad(given, images, slopes, True, allow_unused=True)
        back = torch.zeros_like(images) if back is None else back.nan_to_num(0.0, 0.0, 0.0)
        if given.shape[1:] != images.shape[1:]:
            slopes = torch.nn.functional.interpolate(slopes, images.shape[2:], mode="area")
        same = torch.zeros_like(images).index_add(0, images.new_tensor(places).long(), slopes)
        return back.where(back.flatten(1).any(dim=1).view(-1, 1, 1, 1), same)
