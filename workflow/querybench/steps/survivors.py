"""Fills in the rows of a safety net that need no query."""

from collections.abc import Iterable
from pathlib import Path

from querybench.core.images import Array
from querybench.core.task import Case
from querybench.engine.scoring import Outcome
from querybench.store.layout import PENDING
from querybench.store.nets import Nets
from querybench.store.plan import StoredPlan
from querybench.store.shards import Journal, Row, read_rows
from querybench.support.errors import QuerybenchError
from querybench.support.locations import RESULTS

NO_TIME = {"seconds": 0.0, "model_seconds": 0.0}


def broken_before(shard: Path) -> set[int]:
    """The images that a listed attack broke."""
    if not (after := Nets(StoredPlan.read(PENDING)).after(shard.parent.name, shard.name)):
        raise QuerybenchError("the config changed after this job was queued; run the command again")
    return {row["image"] for each in after for row in read_rows(RESULTS / each) if row["success"]}


def fill_in(
    journal: Journal, cases: Iterable[Case], broken: set[int], earlier: Iterable[tuple[Row, Array]]
) -> None:
    """A broken image is passed over. An `earlier` net's rows are kept, so that a change of the
    listed attacks costs only the images that are new to the net."""
    waiting = {}
    for place, case in enumerate(cases):
        if place in journal.rows:
            continue
        if case.index not in broken:
            waiting[case.index] = place
            continue
        outcome = Outcome(case.index, case.label, case.target_class, case.image, untested=True)
        journal.add(place, outcome.row() | NO_TIME, case.image)
    for row, example in earlier if waiting else ():
        if row["image"] in waiting:
            kept = {key: value for key, value in row.items() if key not in ("place", "crc32")}
            journal.add(waiting.pop(row["image"]), kept, example)
