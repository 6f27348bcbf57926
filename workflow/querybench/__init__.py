"""Measure how well image classifiers stand up to black-box adversarial attacks."""

from typing import TYPE_CHECKING

from querybench.support.errors import QuerybenchError
from querybench.versions import __version__

if TYPE_CHECKING:
    from querybench.api import Result, Service, external, run_attack

__all__ = ["QuerybenchError", "Result", "Service", "__version__", "external", "run_attack"]


def __getattr__(name: str) -> object:
    # The Snakefile imports this package, and must not wait for torch.
    if name in ("Result", "Service", "external", "run_attack"):
        from querybench import api

        return getattr(api, name)
    raise AttributeError(f"module 'querybench' has no attribute {name!r}")
