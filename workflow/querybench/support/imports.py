"""Keeps apart the modules that users' files in different folders import under one name."""

import sys
import sysconfig
from collections import Counter
from pathlib import Path
from types import ModuleType

from querybench.support.locations import PACKAGE

LIBRARIES = (sysconfig.get_path("stdlib"), str(PACKAGE))


class Scope:
    """While it is entered, imports look in one folder first, and see no other folder's modules.

    `roots` are that folder, and those that its code has added to `sys.path`.
    """

    def __init__(self, folder: Path) -> None:
        self.roots = [str(folder)]
        self._modules: dict[str, ModuleType] = {}
        self._shadowed: set[str] = set()
        self._before: list[tuple[dict[str, ModuleType], list[str], int]] = []

    def look_for_namesakes(self) -> None:
        """The calling program may have imported a module that this folder has too."""
        folder = Path(self.roots[0])
        own = {path.stem for path in folder.glob("*.py")} - {"__main__"}
        own |= {path.parent.name for path in folder.glob("*/__init__.py")}
        self._shadowed = {
            name
            for name, module in [*sys.modules.items()]
            if name.partition(".")[0] in own and _root(name, module) not in (None, folder)
        }

    def __enter__(self) -> None:
        names = self._shadowed.union(*(scope._modules for scope in _SCOPES.values()))
        hidden = {name: sys.modules.pop(name) for name in names if name in sys.modules}
        sys.modules.update(self._modules)
        self._before.append((hidden, sys.path[:], len(sys.modules)))
        sys.path[:0] = self.roots

    def __exit__(self, *_: object) -> None:
        hidden, path, count = self._before.pop()
        if len(sys.path) != len(path) + len(self.roots):
            self.roots[:0] = Counter(sys.path) - Counter([*self.roots, *path])
        # An attack's generator runs outside its scope, and may still import.
        sys.path[:] = path + [root for root in self.roots if root not in path]
        if len(sys.modules) > count:
            roots = {Path(root).resolve() for root in self.roots}
            new = [*sys.modules.items()][count:]
            self._modules |= {name: module for name, module in new if _root(name, module) in roots}
        sys.modules.update(hidden)


_SCOPES: dict[Path, Scope] = {}


def scope_of(folder: Path) -> Scope:
    return _SCOPES.get(folder) or _SCOPES.setdefault(folder, Scope(folder))


def _root(name: str, module: ModuleType) -> Path | None:
    """The entry of `sys.path` in which a module was found, unless it is a library's."""
    spec = getattr(module, "__spec__", None)
    places = spec and (spec.submodule_search_locations or [spec.origin] * spec.has_location)
    place = str(next(iter(places or ()), None) or "")
    if not place or "-packages" in place or place.startswith(LIBRARIES):
        return None
    return Path(place).parents[name.count(".")].resolve()
