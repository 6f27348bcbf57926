"""Makes an attack of other people's code, which calls `model(images)` in a loop of its own.

The code runs on a thread for each image, and only while the engine waits for its next query.
PyTorch's modes belong to a thread, so unlike a greenlet's they cannot leak into the engine.
"""

import inspect
import random
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from queue import SimpleQueue
from typing import Any

import numpy as np

from querybench.authoring import Array, Attack, Query, Search, Subroutine, Task, clip
from querybench.support.errors import QuerybenchError
from querybench.support.threads import openmp
from querybench.support.usercode import blamed, load

# The clean image's answer is free, as for any attack. But a loop on it must end.
FREE_LOOKS = 8
NORMS: Any = ("l2", "linf", "l0", "patch")
# The global random generators serve one image at a time.
_turn = threading.Lock()


@dataclass
class Threat:
    """What the code is told. `start` is an image of the target class, for labels alone."""

    norm: str
    epsilon: float
    targeted: bool
    budget: int
    classes: int
    start: Any
    _aim: int | None
    heeded: bool

    @property
    def target_class(self) -> int | None:
        """Code that never asks for it runs untargeted, and so tests nothing."""
        self.heeded = True
        return self._aim


class _Ended(BaseException):
    """The engine has ended the attack. `except Exception` does not catch this."""


def external(
    function: Callable[..., Any] | str, label_only: bool = False, on_grid: bool = False
) -> Attack:
    """`function(model, image, label, threat)` attacks one image, given as a batch of one.

    Its further parameters are settings. With `label_only`, the model answers with one-hot rows,
    and the attack runs to the budget. See docs/new-attack.md.
    """
    code = load(function) if isinstance(function, str) else function
    name = getattr(code, "__name__", "external")
    parameters = inspect.signature(code, eval_str=True).parameters if callable(code) else {}
    named = [p for p in parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if len(named) < 4 or inspect.isgeneratorfunction(code):
        raise QuerybenchError(f"{name} must be a plain function of (model, image, label, threat)")

    def search(task: Task, **settings: Any) -> Search:
        def work(*given: Any) -> Any:
            with blamed(f"attack {name!r}"):
                try:
                    return code(*given, **settings)
                except SystemExit:
                    raise RuntimeError("it called exit()") from None
                except RuntimeError as error:
                    if "require grad" not in str(error):
                        raise
                    raise RuntimeError("a black-box model has no gradients") from error

        if fault := (yield from _relay(task, work, label_only)):
            raise QuerybenchError(f"attack {name!r} {fault}")

    numbers = (p for p in named[4:] if p.annotation is p.empty and isinstance(p.default, float))
    typed = {p.name: p.replace(annotation=float) for p in numbers}
    settings = [typed.get(each.name, each) for each in named[4:]]
    search.__name__ = name
    search.__signature__ = inspect.Signature([named[0], *settings])  # type: ignore[attr-defined]
    return Attack(search, NORMS, label_only, method="external code", on_grid=on_grid)


def _relay(task: Task, work: Callable[..., Any], label_only: bool) -> Subroutine[str | None]:
    """Passes queries and answers on. Returns why code that has ended tested nothing, if so."""
    loop, free, inside, task.tested = _Loop(task, work), FREE_LOOKS, False, False

    def row(answer: Array) -> Array:
        return np.equal.outer(answer, range(task.classes)) * 1.0 if label_only else answer

    def ask(images: Array) -> Subroutine[Array]:
        nonlocal inside
        inside = inside or label_only or task.ball.allows(task.ball.distance(clip(images))).any()
        task.tested = bool(inside and loop.threat.heeded)
        return row((yield Query(images)))

    clean = row(np.array(task.label) if label_only else task.clean_scores)
    try:
        asked, ended = loop.resume(None)
        while not ended:
            if free and len(asked) == 1 and np.array_equal(asked[0], task.image):
                free, answer = free - 1, clean[None]
            else:
                answer = (yield from ask(asked)) if len(asked) else clean[None][:0]
            asked, ended = loop.resume(answer)
        # An example that the code returns may be one that it never asked about.
        if getattr(asked, "shape", ())[-3:] == task.image.shape:
            yield from ask(_as_array(asked).reshape(-1, *task.image.shape))
    finally:
        loop.end()
    if not loop.threat.heeded:
        return "never looked at `threat.target_class`, but the threat is targeted"
    if not inside:
        return (
            f"ended with no query inside the threat ({task.ball.norm} {task.ball.epsilon:g}). It "
            "must follow `threat.norm` and `threat.epsilon`, or return its example as one tensor"
        )
    task.tested = True
    return None


def _batch(image: Array) -> Any:
    import torch

    return torch.tensor(np.asarray(image)[None], dtype=torch.float32)


def _as_array(images: Any) -> Array:
    return np.array(
        images.detach().cpu().numpy() if hasattr(images, "detach") else images, np.float32
    )


class _Loop:
    """The code at work on one image, with a state of its own for each global generator."""

    def __init__(self, task: Task, work: Callable[..., Any]) -> None:
        import torch

        self._task, self._work, self._over = task, work, False
        self._answers: SimpleQueue[Array | None] = SimpleQueue()
        self._questions: SimpleQueue[tuple[Any, bool]] = SimpleQueue()
        seed = int(task.noise.rng.integers(2**32))
        own = torch.Generator().manual_seed(seed).get_state()
        self._states = random.Random(seed).getstate(), np.random.RandomState(seed).get_state(), own
        start = None if task.start is None else _batch(task.start)
        norm, epsilon = task.ball.norm, task.ball.epsilon
        told = task.targeted, task.budget, task.classes, start, task.target_class, not task.targeted
        self.threat = Threat(norm, int(epsilon) if norm in NORMS[2:] else epsilon, *told)
        self._thread = threading.Thread(target=self._run, daemon=True)

    def resume(self, answer: Array | None) -> tuple[Any, bool]:
        """The next images to ask about; or the code's result, and that it has ended."""
        with _turn:
            others = _swap(self._states)
            try:
                self._thread.start() if answer is None else self._answers.put(answer)
                asked, ended = self._questions.get()
            finally:
                self._states = _swap(others)
        if isinstance(asked, BaseException):
            raise asked
        return asked, ended

    def end(self) -> None:
        self._over = True
        self._answers.put(None)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(1)

    def _run(self) -> None:
        import torch

        task = self._task
        # Each thread would start a team of its own.
        torch.get_num_threads()
        openmp().limit(limits=1)
        try:
            model = _model_class()(self._ask)
            result = self._work(model, _batch(task.image), torch.tensor([task.label]), self.threat)
        except BaseException as error:
            result = error
        self._questions.put((result, True))

    def _ask(self, images: Any) -> Array:
        if self._over:
            raise _Ended
        if (stack := _as_array(images)).shape[1:] != self._task.image.shape:
            shape = "N x " + " x ".join(map(str, self._task.image.shape))
            raise ValueError(f"the model takes {shape}, and was given {stack.shape}")
        if stack.size and (stack.min() < -0.5 or stack.max() > 8) and self._normalised(stack):
            raise ValueError("the model takes pixels in [0, 1], and normalises them itself")
        self._questions.put((stack, False))
        if (answer := self._answers.get()) is None:
            raise _Ended
        return answer

    def _normalised(self, stack: Array) -> bool:
        """Whether it is the clean image under another scale, rather than a wide probe."""
        flat, clean = stack[0].ravel(), self._task.image.ravel()
        return bool(
            clean.std() and np.corrcoef(flat, clean)[0, 1] > 0.9 and flat.std() > 1.5 * clean.std()
        )


def _swap(states: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    import torch

    before = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])
    return before


@cache
def _model_class() -> Any:
    """Plans import this file without torch."""
    import torch

    class Model(torch.nn.Module):
        def __init__(self, ask: Callable[[Any], Array]) -> None:
            super().__init__()
            # Libraries look at a parameter to find the device.
            self.anchor = torch.nn.Parameter(torch.zeros(1), requires_grad=False)
            self.ask, self.training = lambda images: ask(images), False

        def forward(self, images: Any) -> torch.Tensor:
            device = images.device if isinstance(images, torch.Tensor) else None
            return torch.tensor(self.ask(images), dtype=torch.float32, device=device)

    return Model
