"""Where a results folder keeps each step's files, and its bookkeeping."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from querybench.models.spec import Fingerprint
from querybench.support.errors import QuerybenchError
from querybench.support.files import read_json
from querybench.support.locations import RESULTS, SCRATCH

# By rule.
FOLDERS = {
    "download": "downloads", "train": "models", "sample": "samples", "check": "checks",
    "starts": "starts", "attack": "jobs",
}  # fmt: skip
FINGERPRINTS = RESULTS / "fingerprints"
LATEST = FINGERPRINTS / "querybench-latest.json"
# The plan of the last run, and the last plan that passed its checks.
PENDING, PASSED = RESULTS / ".plans" / "pending", RESULTS / ".plans" / "passed"
# The last run's command, without its secrets.
COMMAND = RESULTS / ".plans" / "command"
# Our own commands leave themselves in this variable for the workflow that they start.
CALLED_AS = "QUERYBENCH_CALLED_AS"


def latest_fingerprints() -> dict[str, Fingerprint]:
    found = read_json(LATEST) if LATEST.exists() else {}
    return {use: Fingerprint.model_validate(each) for use, each in found.items()}


def pulse_file(shard: Path) -> Path:
    """Where a shard at work says how far it has come."""
    return SCRATCH / f"{shard.parent.name}-{shard.name}.pulse"


def lock_results(folder: Path) -> BaseFileLock:
    """Held until it is dropped, or the process ends."""
    lock = FileLock(folder / ".lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise QuerybenchError(f"another run is at work in {folder.resolve()}") from None
    return lock
