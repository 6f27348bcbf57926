"""Loads what a config names as `file.py:name` or `package.module:name`."""

import importlib
import itertools
import random
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from querybench.support.errors import QuerybenchError, unknown
from querybench.support.imports import Scope, scope_of
from querybench.support.locations import PACKAGE

_numbers = itertools.count()


def split(reference: str) -> tuple[str, str]:
    """The file or module, and the name in it."""
    where, _, name = reference.rpartition(":")
    if not where or not name.isidentifier():
        raise QuerybenchError(f"{reference!r} should look like 'file.py:function'")
    return where, name


def scope(where: str) -> Scope:
    """A file's code imports from its own folder, and a module's from the working directory."""
    is_file = where.endswith(".py")
    return scope_of(Path(where).expanduser().resolve().parent if is_file else Path.cwd())


def module_files(root: Path, module: str) -> Iterator[Path]:
    """The files under `root` that importing a dotted name runs, outermost first."""
    parts = [part for part in module.split(".") if part]
    for count in range(1, len(parts) + 1):
        base = root.joinpath(*parts[:count])
        yield from filter(Path.is_file, (Path(f"{base}.py"), base / "__init__.py"))


def source_file(where: str) -> Path | None:
    """Found without running anything. A .py file must exist."""
    if where.endswith(".py"):
        if not (path := Path(where).expanduser().resolve()).is_file():
            raise QuerybenchError(f"{where} does not exist; relative paths start at {Path.cwd()}")
        return path
    found = ([*module_files(Path(root), where)] for root in [".", *sys.path])
    return next((files[-1] for files in found if files), None)


def load(reference: str) -> Any:
    """Run the file or import the module, and return the named object."""
    where, name = split(reference)
    scope(where).look_for_namesakes()
    with blamed(f"could not load {where}"), scope(where):
        if where.endswith(".py"):
            path = Path(where).expanduser().resolve()
            module = _run_file(path, path.read_bytes())
        else:
            module = importlib.import_module(where)
    if not hasattr(module, name):
        public = [key for key in vars(module) if not key.startswith("_")]
        raise QuerybenchError(f"{where}: {unknown('name', name, public)}")
    return getattr(module, name)


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Report a failure in users' code by its message and the last of their lines that ran."""
    try:
        yield
    except QuerybenchError:
        raise
    except Exception as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if "site-packages" not in frame.filename
            and not frame.filename.startswith(("<", sys.base_prefix, str(PACKAGE)))
        ]
        line = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise QuerybenchError(f"{what}: {type(error).__name__}: {error}{line}") from error


def seed_globally(seed: int) -> None:
    """What users' code draws as it builds something must be the same in every job."""
    import numpy as np
    import torch

    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@cache
def _run_file(path: Path, source: bytes) -> types.ModuleType:
    # Compiling afresh avoids a stale .pyc after an edit within the same second.
    module = types.ModuleType(f"querybench_user_{path.stem}_{next(_numbers)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module
