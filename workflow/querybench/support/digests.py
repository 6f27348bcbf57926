"""Hashes of settings, files and folders."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from querybench.support.errors import QuerybenchError
from querybench.support.files import cache_folder, files_under, read_json, write_json

# Beyond these, a file's hash is remembered for as long as the file is untouched.
READ_FILES, READ_BYTES = 5000, 2**24
REMEMBERED_TOGETHER = 10_000


def digest(content: Any) -> str:
    """SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def path_digest(path: Path) -> str:
    """A file or a folder, by its content."""
    if not path.exists():
        raise QuerybenchError(f"{path} does not exist; relative paths start at {Path.cwd()}")
    if path.is_file():
        return next(_file_digests(path.parent, [path.name], path))[1]
    return folder_digest(path, [n for n in files_under(path) if "__pycache__" not in n])


def folder_digest(folder: Path, names: Sequence[str]) -> str:
    """Of these names and their files' content. A name that ends in a slash has none."""
    whole = hashlib.sha256("".join(name for name in names if name.endswith("/")).encode())
    files = sorted(name for name in names if not name.endswith("/"))
    for start in range(0, len(files), REMEMBERED_TOGETHER):
        some, owner = files[start : start + REMEMBERED_TOGETHER], folder / f"{start}"
        whole.update(json.dumps([*_file_digests(folder, some, owner, len(files))]).encode())
    return whole.hexdigest()


def _file_digests(
    folder: Path, names: Sequence[str], owner: Path, of: int = 1
) -> Iterator[tuple[str, str]]:
    stats = {name: path.stat() for name in names if (path := folder / name).exists()}
    if of <= READ_FILES and sum(stat.st_size for stat in stats.values()) <= READ_BYTES:
        return ((name, file_digest(folder / name)) for name in stats)
    # No program can set a file's ctime, so a changed file never looks untouched.
    states = {n: f"{n} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for n, s in stats.items()}
    memo = cache_folder("contents") / f"{digest(str(owner.resolve()))}.json"
    known = read_json(memo) if memo.exists() else {}
    found = {state: known.get(state) or file_digest(folder / n) for n, state in states.items()}
    if found != known:
        write_json(memo, found)
    return ((name, found[state]) for name, state in states.items())
