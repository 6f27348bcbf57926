"""Puts the report and the CSVs in place, and never changes a file that we did not write."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from querybench.store.plan import StoredPlan
from querybench.store.records import Record
from querybench.support.digests import file_digest
from querybench.support.errors import QuerybenchError
from querybench.support.files import files_under, replacing

NAME, PREVIOUS = "querybench-files.json", "previous/"
FORMAT_1_FILES = (
    "plan.json", "report.html", "summary.csv", "images.csv", "timings.csv", "summary.txt",
    "config.yaml",
)  # fmt: skip
USUAL = (*FORMAT_1_FILES, "verdict.csv", "safety_net.csv")


class _Stored(Record):
    whole: bool
    files: dict[str, list[str]]


class Manifest:
    """Our files in a results folder, each with its last two hashes, as a write may be undone.

    `whole` says that they are those of a run with no gaps.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        stored = _Stored.read_if_whole(folder / NAME)
        self.files = stored.files if stored else self._unrecorded()
        self.whole = stored.whole if stored else bool(self.files)

    def _unrecorded(self) -> dict[str, list[str]]:
        """Format 1 has no manifest, but its report names each of its tables and figures."""
        plan, page = (
            StoredPlan.read_if_whole(self.folder / "plan.json"),
            self.folder / "report.html",
        )
        if not plan:
            return {}
        text = page.read_text(encoding="utf-8", errors="replace") if page.is_file() else ""
        pairs = re.findall(r"((?:tables|figures)/[\w-]+)(\.\w+), (\.\w+)", text)
        names = [*(FORMAT_1_FILES if plan.format == 1 else USUAL)]
        names += [stem + ending for stem, *endings in pairs for ending in endings]
        return {n: [file_digest(self.folder / n)] for n in names if (self.folder / n).is_file()}

    def _is_ours(self, name: str) -> bool:
        path = self.folder / name
        return name in self.files and path.is_file() and file_digest(path) in self.files[name]

    def check(self, names: Iterable[str]) -> None:
        taken = [n for n in names if os.path.lexists(self.folder / n) and not self._is_ours(n)]
        if taken:
            paths = ", ".join(str(self.folder / name) for name in taken)
            raise QuerybenchError(
                f"querybench would overwrite what it did not write, or what was edited since: "
                f"{paths}. Move or delete {'it' if len(taken) == 1 else 'them'}, and run the "
                "command again"
            )

    def check_usual(self) -> None:
        """Before any work is done: the names that every run needs, and those that the last did."""
        self.check(
            sorted({*USUAL, *(name for name in self.files if not name.startswith(PREVIOUS))})
        )

    def put(self, source: Path, names: list[str], under: str = "") -> None:
        """Copy files here. Each is recorded first, so that a kill leaves none that is unknown."""
        self.check(under + name for name in names)
        for name in names:
            path, hashes = self.folder / (under + name), [file_digest(source / name)]
            self.files[under + name] = hashes + ([file_digest(path)] if path.exists() else [])
        self.save()
        for name in names:
            with replacing(self.folder / (under + name)) as scratch:
                shutil.copyfile(source / name, scratch)

    def remove(self, prefixes: tuple[str, ...], but: Iterable[str] = ()) -> None:
        for name in {name for name in self.files if name.startswith(prefixes)} - {*but}:
            if self._is_ours(name):
                (self.folder / name).unlink()
                with suppress(OSError):
                    os.removedirs((self.folder / name).parent)
            del self.files[name]

    def keep_as_previous(self) -> None:
        names = [n for n in self.files if not n.startswith(PREVIOUS) and self._is_ours(n)]
        self.put(self.folder, names, PREVIOUS)
        self.remove((PREVIOUS,), but=[PREVIOUS + name for name in names])
        self.whole = False

    def save(self) -> None:
        _Stored(whole=self.whole, files=self.files).write(self.folder / NAME)


@contextmanager
def publishing(folder: Path, whole: bool, last: bool) -> Iterator[Path]:
    """Yield an empty folder, whose files go to `folder` if the block ends well.

    Files with gaps do not replace `whole` ones, which move to previous/. With the `last` files
    of a run, ours of earlier runs are removed.
    """
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        manifest, names = Manifest(folder), files_under(Path(scratch))
        if not last:
            manifest.check_usual()
        manifest.check(names)
        if manifest.whole and not whole:
            manifest.keep_as_previous()
        manifest.put(Path(scratch), names)
        if last:
            manifest.remove(("tables/", "figures/", *[PREVIOUS] * whole), but=names)
            manifest.whole = whole
        manifest.save()
