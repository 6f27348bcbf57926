"""The steps of a plan: each is one Snakemake job, in a folder named after its content."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from querybench.planning.sources import source_digest
from querybench.store.layout import FOLDERS
from querybench.store.records import StepSpec
from querybench.support import usercode
from querybench.support.digests import digest
from querybench.support.errors import QuerybenchError
from querybench.support.locations import RESULTS


@dataclass(frozen=True)
class Dependency[S]:
    """A model, a data set or a file that steps depend on.

    `spec` tells a job where to find it. `key` hashes its content, and so no name or path.
    `sources` are the users' files and code, with their hashes. `inputs` are all files to be read.
    """

    key: str
    spec: S
    sources: dict[str, str] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()


def combine[S](
    content: object, spec: S, parts: Iterable[Dependency[Any] | None], *reads: Path | None
) -> Dependency[S]:
    """One that is made of others. It also `reads` files that are no part of its key."""
    used = [part for part in parts if part]
    inputs = [path for part in used for path in part.inputs]
    inputs += [str(path.absolute()) for path in reads if path]
    sources = {source: known for part in used for source, known in part.sources.items()}
    key = digest([content, [part.key for part in used]])
    return Dependency(key, spec, sources, tuple(dict.fromkeys(inputs)))


@dataclass(frozen=True)
class Step[S: StepSpec]:
    """One job, and the folder where it writes."""

    folder: Path
    spec: S
    inputs: tuple[str, ...]

    def output(self, name: str, *beside: str) -> Dependency[str]:
        """One of its files, for later steps to use with those `beside` it."""
        paths = tuple((self.folder / each).as_posix() for each in (name, *beside))
        return Dependency(self.spec.key, paths[0], inputs=paths)


class StepIndex:
    """All steps, by rule and folder name. Equal content gives one step, whatever it is called.

    `known` is the `digest` of an earlier plan of this run, which has read the files already.
    """

    def __init__(self, known: Callable[[str], str] | None = None) -> None:
        self.by_name: dict[str, dict[str, Step[Any]]] = defaultdict(dict)
        self._names = {
            rule: {path.name.rpartition("-")[2]: path.name for path in (RESULTS / folder).glob("*")}
            for rule, folder in FOLDERS.items()
        }
        self.digest: Callable[[str], str] = known or cache(source_digest)
        self.shards: dict[Path, int] = {}
        # For the jobs of attacks for any radius, a hash of all but the radius.
        self.searches: dict[Path, str] = {}

    def add[S: StepSpec](self, words: Iterable[object], needs: Dependency[S]) -> Step[S]:
        rule, short = _rule(type(needs.spec)), needs.key[:12]
        slugs = (re.sub(r"[^A-Za-z0-9.]+", "_", str(word))[:40].strip("_.") for word in words)
        name = self._names[rule].setdefault(short, "-".join([*filter(None, slugs), short]))
        spec = needs.spec.model_copy(update={"key": needs.key, "sources": needs.sources})
        step = Step(RESULTS / FOLDERS[rule] / name, spec, needs.inputs)
        return self.by_name[rule].setdefault(name, step)

    def of[S: StepSpec](self, kind: type[S]) -> list[Step[S]]:
        return list(self.by_name[_rule(kind)].values())

    def file(self, path: str) -> Dependency[str]:
        """A user's file or folder."""
        return self._source("file", str(Path(path).expanduser()))

    def data(self, path: str, part: str, keys: dict[str, Any]) -> Dependency[str]:
        """A data set's file, or the files that are read for its folder, wherever they lie."""
        return self._source("data", str(Path(path).expanduser()), part, keys)

    def code(self, where: str) -> Dependency[str]:
        """A user's module or .py file, with all of theirs that it imports."""
        return self._source("code", where)

    def _source(self, kind: str, place: str, *details: object) -> Dependency[str]:
        key = self.digest(source := json.dumps([kind, place, *details]))
        path = usercode.source_file(place) if kind == "code" else Path(place)
        return Dependency(key, place, {source: key}, (str(path.absolute()),) if path else ())

    def find(self, rule: str, name: str) -> Step[StepSpec]:
        if name not in self.by_name[rule]:
            raise QuerybenchError(
                f"{name} is not in the plan, so the config or code changed after it was queued; "
                "run the command again"
            )
        return self.by_name[rule][name]


def _rule(kind: type[StepSpec]) -> str:
    return kind.__name__.removesuffix("Spec").lower()
