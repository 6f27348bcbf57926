"""Measure how well image classifiers stand up to black-box adversarial attacks."""

import importlib
from typing import TYPE_CHECKING

from querybench.support.errors import QuerybenchError
from querybench.versions import __version__

if TYPE_CHECKING:
    from querybench.api.attacks import Result, run_attack
    from querybench.api.audits import Verdict, audit
    from querybench.attacks.adapter import external
    from querybench.models.services.service import Service

__all__ = [
    "QuerybenchError", "Result", "Service", "Verdict", "__version__", "audit", "external",
    "run_attack",
]  # fmt: skip
_MODULES = {
    "Result": "api.attacks", "run_attack": "api.attacks", "Verdict": "api.audits",
    "audit": "api.audits", "external": "attacks.adapter", "Service": "models.services.service",
}  # fmt: skip


def __getattr__(name: str) -> object:
    # The Snakefile imports this package, and must not wait for torch.
    if name not in _MODULES:
        raise AttributeError(f"module 'querybench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"querybench.{_MODULES[name]}"), name)
