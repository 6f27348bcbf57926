"""What each step before the attacks is given. `AttackSpec` is stored, so the store has it."""

from querybench.config.schema import Recipe
from querybench.core.threat import Threat
from querybench.datasets.spec import DataSpec
from querybench.models.spec import ModelSpec
from querybench.store.records import StepSpec, TargetSpec
from querybench.support.downloads import Download
from querybench.support.values import Frozen


class Snapshot(Frozen):
    """A transformers model's files on the hub, or those of a `part` of a data set."""

    hub: str
    part: str | None = None
    split: str | None = None


class DownloadSpec(StepSpec):
    """A file, a snapshot, or else the published weights of a named model."""

    snapshot: Snapshot | None = None
    download: Download | None = None
    timm: str | None = None
    torchvision: str | None = None


class TrainSpec(StepSpec):
    """With no `model`, ComDefend."""

    model: ModelSpec | None
    start: str | None
    recipe: Recipe
    dataset: DataSpec


class ModelUse(StepSpec):
    """A user's model on a data set; as a `guide` with no size, on its `target`'s images."""

    model: ModelSpec
    dataset: DataSpec
    target: ModelSpec | None
    guide: bool


class FingerprintSpec(StepSpec):
    uses: dict[str, ModelUse]


class SampleSpec(StepSpec):
    dataset: DataSpec
    target: TargetSpec
    require: list[ModelSpec]
    images: int
    take_fewer: bool
    balance: bool | int
    offset: int
    source_classes: list[int] | None
    except_class: int | None


class CheckSpec(StepSpec):
    sample: str
    model: ModelSpec
    dataset: DataSpec


class StartsSpec(StepSpec):
    sample: str
    target: TargetSpec
    dataset: DataSpec
    threat: Threat
    images: int
