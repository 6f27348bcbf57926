"""All that has been sent to one service, in a file that the jobs of a results folder share."""

import fcntl
import json
import math
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from querybench.support.digests import digest
from querybench.support.errors import QuerybenchError
from querybench.support.secrets import plain_address

# The file is rewritten in place, by one write of this size, so a kill cannot tear it.
BYTES = 256


class CapError(QuerybenchError):
    """`max_queries` allows no more."""


@dataclass
class Counts:
    """Images by their purpose, and the time before which no request may go."""

    attacks: int = 0
    checks: int = 0
    resent: int = 0
    requests: int = 0
    not_before: float = 0.0

    @property
    def sent(self) -> int:
        return self.attacks + self.checks + self.resent

    def add(self, other: "Counts", times: int = 1) -> None:
        for name in ("attacks", "checks", "resent", "requests"):
            setattr(self, name, getattr(self, name) + times * getattr(other, name))


def ledger_path(results: Path, url: str) -> Path:
    """A new name, key or password does not make another service."""
    return results / "services" / f"{digest(plain_address(url))[:12]}.json"


def read_counts(path: Path) -> Counts:
    return _parsed(path.read_bytes() if path.exists() else b"", path)


def _parsed(content: bytes, path: Path | None) -> Counts:
    try:
        return Counts(**json.loads(content or b"{}"))
    except (ValueError, TypeError):
        raise QuerybenchError(f"{path} is damaged; delete it to count again from 0") from None


class Ledger:
    """A request is counted before it goes. With no `path`, the count ends with this object.

    `left` is what the cap allowed when the file was last read.
    """

    def __init__(self, path: Path | None, cap: int | None, rate: float | None) -> None:
        self.path, self.cap, self._gap = path, cap or math.inf, 1 / rate if rate else 0.0
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        self._file = path.open("r+b") if path else tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock, self.left = threading.Lock(), self.cap

    @contextmanager
    def counts(self) -> Iterator[Counts]:
        """To read or change, while no other thread or job can."""
        with self._lock:
            fcntl.flock(number := self._file.fileno(), fcntl.LOCK_EX)
            try:
                yield (counts := _parsed(os.pread(number, BYTES, 0), self.path))
                os.pwrite(number, json.dumps(vars(counts)).ljust(BYTES).encode(), 0)
                self.left = self.cap - counts.sent
            finally:
                fcntl.flock(number, fcntl.LOCK_UN)

    def afford(self, images: int) -> None:
        with self.counts() as counts:
            self._afford(counts, images)

    def _afford(self, counts: Counts, images: int) -> None:
        if images and counts.sent + images > self.cap:
            raise CapError(
                f"{counts.sent:,} images have been sent to the service, and `max_queries` is "
                f"{self.cap:,}, which leaves too few to go on. Raise it, and run the command again"
            )

    def take(self, request: Counts, reserve: int) -> float:
        """Count a request that may go now, or else give the seconds to wait."""
        with self.counts() as counts:
            self._afford(counts, request.sent and request.sent + reserve)
            if (wait := counts.not_before - (now := time.time())) > 0:
                return wait
            counts.add(request)
            # With no rate, the clocks of a cluster's machines need not agree.
            counts.not_before = now + self._gap if self._gap else 0.0
            return 0.0

    def pause(self, seconds: float) -> None:
        with self.counts() as counts:
            counts.not_before = max(counts.not_before, time.time() + seconds)
