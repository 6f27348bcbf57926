"""Links a file of the shared cache into the results folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from querybench.datasets.tables import split_files
from querybench.planning.specs import DownloadSpec, Snapshot
from querybench.planning.steps import StepIndex
from querybench.support.downloads import fetch
from querybench.support.errors import QuerybenchError

# The hub keeps a Parquet copy of each data set that its owner gave in another format.
REVISIONS = ("main", "refs/convert/parquet")


def link_download(spec: DownloadSpec, output: Path) -> None:
    cached = _snapshot(spec.snapshot) if spec.snapshot else _file(spec).resolve()
    output.unlink(missing_ok=True)
    output.symlink_to(cached)


def fetch_now(steps: StepIndex, inputs: Iterable[str]) -> None:
    """Do the downloads among a step's inputs, without Snakemake."""
    downloads = {step.folder: step.spec for step in steps.of(DownloadSpec)}
    for path in map(Path, inputs):
        if path.parent in downloads and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            link_download(downloads[path.parent], path)


def _file(spec: DownloadSpec) -> Path:
    if not (download := spec.download):
        from querybench.models.zoos import published_weights

        download = published_weights(spec.timm, spec.torchvision)
    print(f"fetching {download.hub or download.name}", flush=True)
    return fetch(download)


def _snapshot(wanted: Snapshot) -> Path:
    """One of the files, which lies beside the others in Hugging Face's cache."""
    print(f"fetching {wanted.hub}", flush=True)
    try:
        return _data_files(wanted) if wanted.part else _model_files(wanted.hub)
    except QuerybenchError as error:
        raise QuerybenchError(f"{wanted.hub}: {error}") from error
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        raise QuerybenchError(
            f"could not fetch {wanted.hub} from the Hugging Face hub: {error}. If you have its "
            "files, give their folder instead."
        ) from error


def _model_files(name: str) -> Path:
    from huggingface_hub import snapshot_download

    for weights in ("*.safetensors", "pytorch_model*.bin"):
        folder = Path(snapshot_download(name, allow_patterns=["*.json", weights]))
        if any(folder.glob(weights)) and (folder / "config.json").exists():
            return folder / "config.json"
    raise QuerybenchError("it holds no transformers model with PyTorch weights")


def _data_files(wanted: Snapshot) -> Path:
    from huggingface_hub import hf_hub_download, list_repo_files

    owner, name, *inside = f"{wanted.hub}/".split("/")
    repository, prefix = f"{owner}/{name}", "/".join(inside)
    for revision in REVISIONS:
        where: dict[str, Any] = {"repo_type": "dataset", "revision": revision}
        names = [n for n in list_repo_files(repository, **where) if n.startswith(prefix)]
        if files := split_files(names, str(wanted.part), wanted.split):
            first, *_ = (hf_hub_download(repository, file, **where) for file in files)
            return Path(first)
    raise QuerybenchError(f"found no Parquet files of a {wanted.part} split")
