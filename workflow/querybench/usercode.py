"""Loads what a config names as `file.py:name` or `package.module:name`."""

import importlib
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from querybench.errors import QuerybenchError, unknown


def split(reference: str) -> tuple[str, str]:
    """The file or module, and the name in it."""
    where, _, name = reference.rpartition(":")
    if not where or not name.isidentifier():
        raise QuerybenchError(f"{reference!r} should look like 'file.py:function'")
    return where, name


def load(reference: str) -> Any:
    """Run the file or import the module, and return the named object."""
    where, name = split(reference)
    with blamed(f"could not load {where}"):
        if where.endswith(".py"):
            path = Path(where).expanduser().resolve()
            module = _run_file(path, path.read_bytes())
        else:
            _search_in(Path.cwd())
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
            and not frame.filename.startswith(("<", sys.base_prefix, str(Path(__file__).parent)))
        ]
        line = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise QuerybenchError(f"{what}: {type(error).__name__}: {error}{line}") from error


def _search_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


@cache
def _run_file(path: Path, source: bytes) -> types.ModuleType:
    # Compiling afresh avoids a stale .pyc after an edit within the same second.
    module = types.ModuleType(f"querybench_user_{path.stem}_{len(sys.modules)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    _search_in(path.parent)
    exec(compile(source, path, "exec"), vars(module))
    return module
