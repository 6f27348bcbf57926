"""Finds attacks by name, among the built-in ones or in a user's file."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from querybench import attacks
from querybench.attacks import adapter
from querybench.attacks.adaptive.wrapping import adapted
from querybench.authoring import Attack
from querybench.support import usercode
from querybench.support.errors import QuerybenchError, unknown

SAFETY_NET = "safety_net"
GROUPS: dict[str, Callable[[Attack], bool]] = {
    "score_attacks": lambda each: not (each.label_only or each.gradients),
    "label_attacks": lambda each: each.label_only and not each.gradients,
    "surrogate_attacks": lambda each: each.gradients == "surrogate",
}


@cache
def built_in() -> dict[str, Attack]:
    """Every attack defined in a file of the `attacks` package."""
    found: dict[str, Attack] = {}
    for file in pkgutil.walk_packages(attacks.__path__, f"{attacks.__name__}."):
        module = importlib.import_module(file.name)
        found |= {item.name: item for item in vars(module).values() if isinstance(item, Attack)}
    return found


def members(group: str) -> list[str]:
    """P-BO is in no group, as each of its queries takes a thousand gradients."""
    apart = ("pbo", "auto", SAFETY_NET)
    return [name for name, each in built_in().items() if GROUPS[group](each) and name not in apart]


def find_attack(
    name: str, external: Mapping[str, bool] | None = None, adapt: Sequence[str] = ()
) -> Attack:
    """Look up a built-in name, or load `file.py:function`. `external` has that one's traits."""
    return adapted(_plain(name, external), adapt)


def _plain(name: str, external: Mapping[str, bool] | None) -> Attack:
    if external is not None:
        return adapter.external(name, **external)
    if ":" not in name:
        if name not in built_in():
            raise QuerybenchError(unknown("attack", name, [*built_in(), *GROUPS]))
        return built_in()[name]
    found = usercode.load(name)
    if not isinstance(found, Attack) or not inspect.isgeneratorfunction(found.search):
        raise QuerybenchError(
            f"{name} must be a generator function decorated with @attack(...). If it calls the "
            f'model in a loop of its own, give it as `{{external: "{name}"}}`, or in Python to '
            "`querybench.external`"
        )
    return found
