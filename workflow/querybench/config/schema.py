"""Every key of a config. docs/config.md explains them."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from querybench.config import limits
from querybench.core.threat import Threat
from querybench.datasets.spec import DataKeys
from querybench.defences.spec import KINDS, DefenceKeys
from querybench.models.spec import SOURCES, ModelKeys
from querybench.support import values
from querybench.support.downloads import Download
from querybench.support.errors import unknown
from querybench.support.secrets import plain_address
from querybench.support.values import Count, Many, Set, Strict, Whole

Checkpoint = Annotated[
    Annotated[str, Tag("<path>")] | Annotated[Download, Tag("<download>")],
    Discriminator(lambda value: "<download>" if isinstance(value, dict | Download) else "<path>"),
]


class Data(DataKeys):
    """A data set."""

    path: str | None = None
    files: list[Download] = Field(default=[])

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.path) + bool(self.hub) + bool(self.files) + (self.format == "mlxtend") != 1:
            raise ValueError("give a `path`, a `hub` name, or a `format` with its `files`")
        if self.files and not self.format:
            raise ValueError("`files` needs a `format`")
        return self


class Recipe(Strict):
    """How to train."""

    dataset: str
    half: Literal["first", "second"] | None = None
    epochs: Count = 20
    batch_size: Count = 64
    optimizer: Literal["adam", "sgd", "nesterov"] = "adam"
    rate: values.Positive = 1e-3
    decay: values.NonNegative = 0.0
    drops: list[Count] | None = None
    drop_factor: values.Share = 0.1
    augment: list[Literal["shift", "crop", "flip", "cutout", "autoaugment"]] = Field(default=[])
    clip: values.Positive | None = None
    pretrained: bool = False
    seed: Whole = 0


class Model(ModelKeys):
    """A network, its weights, and the input that it expects."""

    files: list[str] = Field(default=[])
    checkpoint: Checkpoint | None = None
    train: Recipe | None = None
    paper_name: str | None = None
    note: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = [source for source in SOURCES if getattr(self, source)]
        if len(given) > 1 or not (given or self.train):
            raise ValueError(f"give one of {', '.join(SOURCES)}")
        self.check_service()
        if self.url and (self.checkpoint or self.train or self.args):
            raise ValueError("a service takes no `checkpoint`, `train` or `args`")
        if self.checkpoint and self.train:
            raise ValueError("give `checkpoint` or `train`, not both")
        if (self.onnx or self.exported) and (self.checkpoint or self.train):
            raise ValueError(f"an `{given[0]}` file holds its own weights")
        if (self.transformers or self.robustbench) and self.train:
            raise ValueError(f"a `{given[0]}` model cannot be trained here")
        if self.pytorchcv and not (self.checkpoint or self.train):
            raise ValueError("a `pytorchcv` model needs `checkpoint` or `train`")
        if self.train and self.train.pretrained and not (self.timm or self.torchvision):
            raise ValueError("`pretrained` needs a `timm` or `torchvision` model")
        if max(self.mean or [0]) > max(self.range or [1]):
            raise ValueError("`mean` is beyond the pixels' range; for 0 to 255, add `range: 255`")
        if self.crop and not self.size and given in ([], ["module"], ["pytorchcv"]):
            raise ValueError("`crop` needs `size`")
        return self

    @property
    def is_users(self) -> bool:
        """Whether it comes from code or files that we cannot see all of."""
        own_code = self.module and not self.module.startswith("querybench.")
        files = self.onnx or self.exported or self.robustbench or self.local_folder
        return bool(own_code or files or self.url)

    @property
    def local_folder(self) -> Path | None:
        """That of a transformers model, unless it goes by a hub's name."""
        name = self.transformers or ""
        on_hub = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not Path(name).parent.exists()
        return Path(name).expanduser() if name and not on_hub else None

    @property
    def weights_source(self) -> str:
        """For people."""
        if self.url:
            return f"served at {plain_address(self.url)}"
        if self.train:
            return f"trained here on {self.train.dataset} for {self.train.epochs} epochs"
        if isinstance(given := self.checkpoint, Download):
            return plain_address(given.url or "") or given.hub or given.name
        if file := self.checkpoint or self.onnx or self.exported:
            return f"the file {file}"
        if self.module:
            return f"as {self.module} builds them"
        if self.transformers:
            return f"from {self.transformers}"
        return f"published with {next(source for source in SOURCES if getattr(self, source))}"


def _none_or_more(value: Any) -> Any:
    return [] if value is None else values.listed(value)


class Defence(DefenceKeys):
    """What stands between the attacker and a model."""

    files: list[str] = Field(default=[])
    checkpoint: Many[Checkpoint] | None = None
    train: Recipe | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.kind) == bool(self.module):
            raise ValueError("give a built-in `kind`, or your own `module`")
        if self.kind and self.kind not in KINDS:
            raise ValueError(unknown("kind", self.kind, KINDS))
        if bool(self.checkpoint) + bool(self.train) != (self.kind == "comdefend"):
            raise ValueError("comdefend, and no other kind, takes one of `checkpoint` and `train`")
        own = KINDS[self.kind] if self.kind else ("args", "files")
        for key in sorted(self.model_fields_set - {"kind", "module", "checkpoint", "train", *own}):
            if getattr(self, key) != type(self).model_fields[key].default or not self.kind:
                where = f"it has {', '.join(own) or 'none'}" if self.kind else "put it in `args`"
                raise ValueError(f"`{key}` is no setting of {self.kind or 'a `module`'}; {where}")
        return self


class TargetEntry(Strict):
    model: str
    defence: Annotated[list[str], BeforeValidator(_none_or_more), Field(max_length=20)] = Field(
        default=[]
    )

    @property
    def name(self) -> str:
        return "+".join([self.model, *self.defence])


class AttackEntry(Strict):
    """In a config, settings may also stand beside `name`."""

    name: str
    label: str | None = None
    surrogate: Set[str] | None = None
    settings: dict[str, Any] = Field(default={})
    adapt: Set[str] | None = None
    external: bool = False
    label_only: bool = False
    on_grid: bool = False

    @model_validator(mode="after")
    def _only_external(self) -> Self:
        if (self.label_only or self.on_grid) and not self.external:
            raise ValueError("`label_only` and `on_grid` are for an `external` attack")
        return self

    @property
    def title(self) -> str:
        return self.label or "+".join([self.name, *(self.adapt or ())])

    @property
    def external_traits(self) -> dict[str, bool] | None:
        return self.model_dump(include={"label_only", "on_grid"}) if self.external else None


def _target_entry(value: Any) -> Any:
    return value if isinstance(value, dict) else {"model": value}


def _attack_entry(value: Any) -> Any:
    if not isinstance(value, dict):
        return {"name": value}
    if isinstance(value.get("external"), str):
        if "labels_only" in value:
            raise ValueError("an attack's key is `label_only`")
        value = value | {"name": value["external"], "external": True}
    entry = {key: item for key, item in value.items() if key in AttackEntry.model_fields}
    if beside := {key: item for key, item in value.items() if key not in entry}:
        entry["settings"] = dict(entry.get("settings") or {}) | beside
    return entry


def _each_epsilon(threats: Any) -> Any:
    return [
        threat | {"epsilon": epsilon} if swept else threat
        for threat in values.listed(threats)
        for swept in [isinstance(threat, dict) and isinstance(threat.get("epsilon"), list)]
        for epsilon in (threat["epsilon"] if swept else [None])
    ]


Attacks = Set[Annotated[AttackEntry, BeforeValidator(_attack_entry)]]


class Experiment(Strict):
    """All combinations of targets, attacks, threats and seeds."""

    dataset: str
    targets: Set[Annotated[TargetEntry, BeforeValidator(_target_entry)]]
    attacks: Attacks = Field(default=[AttackEntry(name="auto")])
    more_attacks: Attacks | None = None
    threats: Annotated[Set[Threat], BeforeValidator(_each_epsilon)]
    surrogate: Set[str] | None = None
    images: Count = 1000
    take_fewer: bool = False
    label_images: Count | None = None
    budget: Count = 10_000
    seed: Set[Whole] = Field(default=[0])
    require: Set[str] | None = None
    balance: bool | Count = False
    offset: Whole = 0
    observe: Set[Literal["switching", "cosine"]] | None = None
    reference: bool = True
    safety_net: bool = True
    shards: Annotated[Count, Field(le=limits.SHARDS)] = 1
    paper: Literal["CIFAR-10", "CIFAR-100", "TinyImageNet"] | None = None
    note: str | None = None

    @model_validator(mode="after")
    def _known_count(self) -> Self:
        if self.take_fewer and (self.shards > 1 or self.balance):
            raise ValueError("`take_fewer` does not go with `shards` or `balance`")
        return self


class Config(Strict):
    run: Set[str]
    groups: dict[str, Set[str]]
    datasets: dict[str, Data]
    models: dict[str, Model]
    checkpoints: dict[str, Checkpoint]
    defences: dict[str, Defence]
    experiments: dict[str, Experiment]
    batch_size: Count | None = None
    jobs_per_gpu: Count = 1
