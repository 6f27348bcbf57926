"""What a safety net's shard takes from other jobs: which images are left, and rows made before."""

from collections.abc import Iterator
from pathlib import Path

from querybench.core.images import Array
from querybench.store.images import ImageFile
from querybench.store.plan import PlannedCell, StoredPlan
from querybench.store.records import Hashes, ShardResult
from querybench.store.shards import Row, is_whole, read_rows, shard_names, shard_places


class Nets:
    """Of one plan, by the names of their jobs' folders."""

    def __init__(self, plan: StoredPlan) -> None:
        self._listed: dict[tuple[str, ...], list[PlannedCell]] = {}
        for cell in (cell for cell in plan.cells if cell.traits.gradients != "target"):
            self._listed.setdefault(_panel(cell), []).append(cell)
        jobs = ((net, seed, job) for net in plan.nets for seed, job in enumerate(net.jobs))
        self._nets = {Path(job.folder).name: (net, seed) for net, seed, job in jobs}

    def __contains__(self, name: str) -> bool:
        return name in self._nets

    def after(self, name: str, shard: str) -> list[str]:
        """The shards of listed attacks that have any of a shard's images; none, if it is no net."""
        if name not in self:
            return []
        net, seed = self._nets[name]
        own = shard_places(shard, net.images)
        return [
            f"{cell.jobs[seed].folder}/{part}"
            for cell in self._listed[_panel(net)]
            for part in shard_names(cell.jobs[seed].shards)
            for theirs in [shard_places(part, cell.images)]
            if theirs.start < own.stop and own.start < theirs.stop
        ]


def _panel(cell: PlannedCell) -> tuple[str, ...]:
    return cell.experiment, cell.target, cell.threat


def made_before(shard: Path, net: str, hashes: Hashes) -> Iterator[tuple[Row, Array]]:
    """The rows and examples of finished nets that attacked their images just as this one would."""
    stem = shard.parent.name.rpartition("-")[0]
    for path in sorted(shard.parents[1].glob(f"{stem}-*/part-*/result.json")):
        record = ShardResult.read_if_whole(path)
        if not record or (record.spec.net, record.hashes) != (net, hashes):
            continue
        if is_whole(path.parent, record.spec.images):
            examples = ImageFile(path.with_name("examples.npy"))
            rows = (row for row in read_rows(path.parent) if row["queries"])
            yield from ((row, examples.read(row["place"])) for row in rows)
