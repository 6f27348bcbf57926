"""One line on how an audit is going, from the files that its jobs write."""

import shutil
import sys
import time
from contextlib import suppress

from tqdm import tqdm

from querybench.reporting.numbers import percent
from querybench.store.layout import PENDING, pulse_file
from querybench.store.plan import StoredPlan
from querybench.store.records import Sample
from querybench.store.shards import Row, begun_rows, shard_names
from querybench.support.files import read_json
from querybench.support.locations import RESULTS

# Where lines cannot be written over, as in a CI log, one comes every so many seconds.
SELDOM = 20


class ProgressLine:
    def __init__(self) -> None:
        self.started = self.shown = time.time()
        self.live = sys.stderr.isatty()

    def show(self) -> None:
        if not self.live and time.time() < self.shown + SELDOM:
            return
        self.shown, state = time.time(), "Checking the model, and choosing images"
        # A job may be writing any of the files, or not have begun.
        with suppress(OSError, ValueError, KeyError):
            state = so_far() if PENDING.stat().st_mtime >= self.started else state
        line = f"[{tqdm.format_interval(self.shown - self.started)}] {state}"
        if self.live:
            line = f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}"
        print(line, end="" if self.live else "\n", file=sys.stderr, flush=True)

    def clear(self) -> None:
        print("\r\x1b[K" * self.live, end="", file=sys.stderr, flush=True)


def so_far() -> str:
    """Easy images end first, so the accuracy is given between what is sure and what may remain."""
    cell = StoredPlan.read(PENDING).cells[0]
    sample, job = Sample.read(cell.sample), cell.jobs[0]
    rows: list[Row] = []
    work, seconds = 0, 0.0
    for shard in (RESULTS / job.folder / name for name in shard_names(job.shards)):
        with suppress(FileNotFoundError):
            rows += begun_rows(shard).values()
            pulse = read_json(pulse_file(shard))
            work, seconds = work + pulse["work"], max(seconds, pulse["seconds"])
    count, held = min(cell.images, len(sample.indices)), sum(not row["success"] for row in rows)
    clean, waiting = sample.correct / len(sample.unfiltered), count - len(rows)
    low, high = (percent(clean * each / count) for each in (held, held + waiting))
    if not waiting:
        return f"Accuracy left {low}; finishing"
    text = f"{len(rows):,} of {count:,} images; accuracy left {low} to {high}"
    if not work:
        return text
    under_way = max(0, work - sum(row["queries"] for row in rows))
    to_do = min(waiting * cell.budget - under_way, waiting * work / (len(rows) or 1e-9))
    return f"{text}; about {tqdm.format_interval(max(to_do, 0) * seconds / work)} to go"
