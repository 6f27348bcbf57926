"""The JSON files of samples and jobs. A field that format 1 lacks has a default."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field

from querybench.core.answers import Kind
from querybench.core.images import Geometry
from querybench.core.threat import Threat
from querybench.defences.spec import DefenceSpec
from querybench.models.spec import ModelSpec
from querybench.support.errors import QuerybenchError
from querybench.support.files import read_json, write_json
from querybench.support.values import Frozen

FORMAT = 2
# An attack's own, which its function's parameters define.
type Settings = dict[str, Any]


class Record(Frozen):
    format: int = FORMAT

    @classmethod
    def read(cls, path: Path | str) -> Self:
        content = read_json(Path(path))
        if (found := content["format"]) > FORMAT:
            raise QuerybenchError(f"{path} has format {found}; upgrade querybench to read it")
        return cls.model_validate(content)

    @classmethod
    def read_if_whole(cls, path: Path | str) -> Self | None:
        """Nothing if the file is missing, cut short, or not one of ours."""
        try:
            return cls.read(path)
        except QuerybenchError:
            raise
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump())


class Accuracy(Record):
    """check.json: how many of the `unfiltered` images a model gets right."""

    unfiltered: list[int]
    correct: int
    weights_sha256: str


class Sample(Accuracy):
    """sample.json: the images to attack, and what was learnt of the target.

    `own_labels` are the target's answers for the first images of data that has no labels. Of the
    unfiltered images, `undefended` are right without the target's defences, and `refused` are
    refused when one client sends them all. A defence that `remembers` keeps state for a client.
    """

    indices: list[int]
    labels: list[int]
    files: list[str] | None
    shape: tuple[int, ...]
    geometry: Geometry
    images_sha256: str
    classes: int
    class_names: list[str]
    present: list[int]
    random: bool
    answers: Kind | None = None
    one_at_a_time: bool = False
    labels_only: bool
    flat_share: float | None
    model_classes: list[str] | None = None
    own_labels: list[int] | None = None
    undefended: int | None = None
    refused: int | None = None
    remembers: bool = False

    @property
    def answer_names(self) -> list[str]:
        """Those by which another model's outputs are put in the target's order."""
        return self.model_classes or self.class_names


class Starts(Record):
    indices: list[int | None]
    images_sha256: str


class StepSpec(Frozen):
    """`key` hashes all that shapes a step, and `sources` are hashed again when it starts."""

    key: str = ""
    sources: dict[str, str] = Field(default={})


class TargetSpec(Frozen):
    name: str
    model: ModelSpec
    defence: DefenceSpec | None


class Radius(Frozen):
    """A job that differs from another only in epsilon, and so can share its search."""

    epsilon: float
    key: str
    folder: str


class AttackSpec(StepSpec):
    """`more_radii` are the later jobs of a sweep. A stored spec has none.

    Safety nets that differ only in the jobs that they come after have the same hash in `net`.
    """

    attack: str
    external: dict[str, bool] | None = None
    adapt: tuple[str, ...] = ()
    net: str | None = None
    settings: Settings
    threat: Threat
    seed: int = 0
    images: int
    budget: int
    observe: list[str]
    target: TargetSpec
    surrogates: list[ModelSpec]
    sample: str
    starts: str | None
    batch_size: int | None
    more_radii: tuple[Radius, ...] = ()


class Hashes(Frozen):
    """Of what was really loaded, which a retrained model can change under the same key."""

    target: str
    defence: str | None
    surrogates: list[str]
    images: str
    starts: str | None


class RunAs(Frozen):
    backend: str
    batch_size: int
    device: str | None = None


class ShardResult(Record):
    """result.json, which a shard of a job writes last. `device` is where the target ran."""

    spec: AttackSpec
    settings: Settings
    hashes: Hashes
    random: bool
    target: RunAs
    surrogate: RunAs | None
    versions: dict[str, str]
    device: str
    device_type: str
    visible_devices: str | None
    threads: int
