"""Makes an adaptive attack of an attack and some wrappers, whose settings join its own."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from querybench.attacks.adaptive import noise, refusals, reshaping
from querybench.authoring import Attack, Search, Task
from querybench.support.errors import QuerybenchError, unknown

# From the attack outwards. Each is given the task, and a function that begins the search inside.
WRAPPERS: dict[str, Callable[..., Search]] = {
    "noise": noise.noise,
    "aaa": reshaping.aaa,
    "aaa_sine": reshaping.aaa_sine,
    "refusals": refusals.refusals,
}
# Raised when a wrapper's results change.
VERSION = 1


def misfit(attack: Attack, names: Sequence[str]) -> str | None:
    if attack.gradients == "target":
        return "is white-box, and sees through defences by itself"
    if attack.label_only and any(name.startswith("aaa") for name in names):
        return "sees only labels, which AAA does not change"
    return None


def adapted(attack: Attack, names: Sequence[str]) -> Attack:
    for name in (name for name in names if name not in WRAPPERS):
        raise QuerybenchError(f"adapt: {unknown('adaptation', name, WRAPPERS)}")
    if names and (reason := misfit(attack, names)):
        raise QuerybenchError(f"adapt: {attack.name} {reason}")
    for name in (name for name in WRAPPERS if name in names):
        attack = _wrapped(attack, name)
    return attack


def _wrapped(attack: Attack, name: str) -> Attack:
    task, *inner = inspect.signature(attack.search, eval_str=True).parameters.values()
    _, _, *own = inspect.signature(WRAPPERS[name], eval_str=True).parameters.values()
    own = [p.replace(default=1) if p.name == "repeats" and attack.averages else p for p in own]
    for shared in {each.name for each in own} & {each.name for each in inner}:
        raise QuerybenchError(f"adapt: {name} and {attack.name} both have a setting {shared!r}")

    def search(task: Task, **settings: Any) -> Search:
        mine = {each.name: settings.pop(each.name) for each in own}
        yield from WRAPPERS[name](task, partial(attack.search, task, **settings), **mine)

    settings = [each.replace(kind=each.KEYWORD_ONLY) for each in (*inner, *own)]
    search.__name__ = f"{attack.name}+{name}"
    search.__signature__ = inspect.Signature([task, *settings])  # type: ignore[attr-defined]
    changes = {"adapted": (*attack.adapted, name), "version": attack.version + VERSION}
    return replace(attack, search=search, on_device=False, ends_by=None, **changes)  # type: ignore[arg-type]
