"""`querybench clean`: removes the steps' folders that no current plan uses."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from querybench.planning.plan import Plan
from querybench.store import layout
from querybench.store.shards import BEGUN, READY
from querybench.support.errors import QuerybenchError
from querybench.support.locations import RESULTS
from querybench.support.replay import FILES

STEP = re.compile(r"[\w.-]*\b[0-9a-f]{12}\b")
OUR_FILES = {
    ".lock", "result.json", "rows.jsonl", "examples.npy", "progress.json", "sample.json",
    "images.npy", "check.json", "starts.json", "weights.safetensors", "epoch.pt", "best.pt",
    "fingerprint.npz", READY, BEGUN,
}  # fmt: skip


def clean(config: Mapping[str, Any], confirmed: bool) -> None:
    """The current plans are those of the report, of previous/, of the last run, and of `config`."""
    if not (RESULTS / "plan.json").exists() and not layout.PENDING.exists():
        raise QuerybenchError(f"found no run in {RESULTS.resolve()}")
    with layout.lock_results(RESULTS):
        used = _in_use() | (Plan(config, layout.latest_fingerprints()).folders if config else set())
        parents = [RESULTS / name for name in layout.FOLDERS.values()] + [layout.FINGERPRINTS]
        steps = (f for each in parents for f in sorted(each.glob("*/")) if STEP.fullmatch(f.name))
        spare = (folder for folder in steps if folder.name not in used and not folder.is_symlink())
        unused = {folder: files for folder in spare if (files := _our_files(folder))}
        if not unused:
            print("Nothing to remove: the current plans use every folder.")
            return
        sizes = {folder: sum(f.lstat().st_size for f in unused[folder]) for folder in unused}
        for folder, size in sizes.items():
            print(f"{size / 1e6:9.1f} MB  {folder}")
        what = f"{len(unused)} folders, {sum(sizes.values()) / 1e6:.1f} MB"
        if not (confirmed or _asked(what)):
            print(f"Nothing was removed. Add --yes to remove these {what}.")
            return
        for files in unused.values():
            _remove(files)
        print(f"Removed {what}.")


def _in_use() -> set[str]:
    """Every step that a plan names. One of format 1 leaves some for its jobs to name."""

    def named(paths: list[Path]) -> set[str]:
        texts = (path.read_text(encoding="utf-8") for path in paths if path.exists())
        return {word for text in texts for word in re.findall(r"[\w.-]+", text)}

    used = named([RESULTS / "plan.json", RESULTS / "previous" / "plan.json", layout.PENDING])
    records = RESULTS.glob("jobs/*/*/result.json")
    return used | named([path for path in records if path.parts[-3] in used])


def _our_files(folder: Path) -> list[Path]:
    """A download is a link into the shared cache, which stays."""
    links = folder.parent.name == layout.FOLDERS["download"]
    inside = [*folder.glob("*"), *folder.glob("part-*-of-*/*")]
    return [
        path
        for path in inside
        if path.name in OUR_FILES or path.match(FILES) or (links and path.is_symlink())
    ]


def _asked(what: str) -> bool:
    return sys.stdin.isatty() and input(f"Remove these {what}? [y/N] ").lower() in ("y", "yes")


def _remove(files: list[Path]) -> None:
    # Without its output, a job that is half removed does not pass for finished.
    for path in sorted(files, key=lambda path: path.suffix != ".json"):
        path.unlink()
    for folder in sorted({p for path in files for p in path.parents[:-3]}, reverse=True):
        with suppress(OSError):
            folder.rmdir()
