"""The flags of `querybench audit`: the config that they stand for, and errors in their words."""

import argparse
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from querybench.config.load import built_in_config
from querybench.support.errors import QuerybenchError, at, unknown

EXPERIMENT = "audit"
# Each is the config's key of that name.
MODEL = {
    "checkpoint": "a file of weights for the model",
    "checkpoint_key": "which of its sets of weights",
    "size": "the input's side, or HEIGHT,WIDTH",
    "crop": "the share of the resized image that is kept, as in 224/256",
    "resize": "crop, squash or pad",
    "interpolation": "bilinear, bicubic, ...",
    "range": "255, if the model takes pixels from 0 to 255",
    "channels": "rgb, bgr or grey",
    "mean": "R,G,B, subtracted from the pixels",
    "std": "R,G,B, which they are then divided by",
    "layout": "nchw or nhwc",
    "output": "which of several outputs holds the scores",
    "answer_kind": "what the model returns, if that is misread",
    "accuracy": "the clean accuracy to expect; the run stops if it is clearly lower",
}
SERVICE = {
    "protocol": "v2, tensorflow, mlflow, torchserve, huggingface or custom",
    "send": "png, multipart, base64 or array",
    "answer": "the path to the scores in a reply",
    "rate": "requests a second",
    "max_queries": "the most images ever to send from this folder",
}
DATA = {
    "classes": "the class names in the model's order: a file of them, or NAME,NAME,...",
    "labels": "a file that lists each image's label, or none",
    "split": "which split to attack",
}
OTHERS = ("norm", "epsilon", "targeted", "budget", "images", "seed", "surrogate", "defence")
FLAGS = {key: key for key in (*MODEL, *SERVICE, *DATA, *OTHERS)} | {"headers": "header"}
FLAGS |= {"path": "data", "dataset": "data"}
# Keys that --model stands for, in plain words.
SOURCES = {"url": "URL", "onnx": "ONNX", "exported": "exported", "module": "function"}
ZOOS = ("timm", "torchvision", "transformers", "robustbench")


def add_flags(parser: argparse.ArgumentParser) -> None:
    def needed(name: str, text: str) -> None:
        parser.add_argument(f"--{name}", required=True, help=text)

    needed("model", "a .onnx or .pt2 file, FILE.py:FUNCTION, a model's name, or a URL")
    needed("data", "a folder or file of images, or a data set's name")
    needed("norm", "linf, l2, l0 or patch")
    needed("epsilon", "the largest change, in pixels of [0, 1], as in 8/255")
    parser.add_argument("--budget", default=1000, help="queries for each image (1000)")
    parser.add_argument("--images", help="how many to attack (200, or all if there are fewer)")
    parser.add_argument("--targeted", action="store_true", help="move each image to the next class")
    parser.add_argument("--surrogate", action="append", help="a PyTorch model to guide the attack")
    parser.add_argument("--defence", action="append", help="a defence's name")
    parser.add_argument("--seed", help="of the attack (0)")
    parser.add_argument("--min-accuracy", help="exit with 3 if less is left, and 4 if in doubt")
    parser.add_argument("--configfile", type=Path, nargs="+", default=[], metavar="FILE")
    parser.set_defaults(config=[])
    for title, keys in (("the data", DATA), ("the model", MODEL), ("a service", SERVICE)):
        group = parser.add_argument_group(title)
        for key, text in keys.items():
            group.add_argument(_flag(key), metavar="X", help=text)
    group.add_argument("--header", action="append", default=[], metavar='"NAME: VALUE"')


def _flag(key: str) -> str:
    return f"--{FLAGS[key].replace('_', '-')}"


def as_config(given: argparse.Namespace, base: Mapping[str, Any]) -> dict[str, Any]:
    """Laid over `base`, which is the user's own config, if any."""
    config: dict[str, Any] = {key: dict(base.get(key) or {}) for key in ("models", "datasets")}
    config = {**base, **config}
    values = {key: value for key, value in vars(given).items() if value not in (None, [])}
    for key in values.keys() & {"mean", "std", "size", "range", "classes"}:
        if not (key == "classes" and Path(values[key]).exists()):
            parts = re.split(
                r"\s*,\s*" if key == "classes" else r"[\s,x]+", values[key].strip("[]() ")
            )
            values[key] = parts if len(parts) > 1 else values[key]
    _check(values)
    keys = {key: values[key] for key in (*MODEL, *SERVICE) if key in values}
    keys |= {"headers": dict(map(_header, given.header))} if given.header else {}
    with at("--model"):
        target = _add_model(config, given.model, keys)
    with at("--surrogate"):
        guides = [_add_model(config, each, {}) for each in given.surrogate or ()]
    with at("--data"):
        dataset = _add_data(config, given.data, {k: values[k] for k in DATA if k in values})
    own = dict((base.get("experiments") or {}).get(EXPERIMENT) or {})
    if "images" not in own | values:
        own |= {"images": 200, "take_fewer": True}
    own |= {key: values[key] for key in ("budget", "images", "seed") if key in values}
    own |= {"surrogate": guides} if guides else {}
    threat = {"norm": given.norm, "epsilon": given.epsilon, "targeted": given.targeted}
    entry = {"model": target, "defence": given.defence} if given.defence else target
    own |= {"dataset": dataset, "targets": [entry], "threats": [threat]}
    return config | {"experiments": {EXPERIMENT: own}, "run": [EXPERIMENT]}


def _check(values: Mapping[str, Any]) -> None:
    """Slips that would otherwise be found late, or be told of under another flag."""
    for key in ("checkpoint", "classes", "labels"):
        path = Path(values[key] if isinstance(values.get(key), str) else "").expanduser()
        if path.suffix and "*" not in str(path) and not path.exists():
            raise QuerybenchError(f"{_flag(key)}: {path} does not exist")
    for key in ("mean", "std"):
        if isinstance(values.get(key), list) and len(values[key]) == 2:
            raise QuerybenchError(f"{_flag(key)} takes one number, or one for each of R,G,B")


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise QuerybenchError('--header takes "Name: value"')
    return name.strip(), value.strip()


def _add_model(config: dict[str, Any], text: str, keys: dict[str, Any]) -> str:
    """Returns its name."""
    known = built_in_config()["models"] | config["models"]
    if text in known:
        if checkpoint := keys.pop("checkpoint", None):
            config["checkpoints"] = {**(config.get("checkpoints") or {}), text: checkpoint}
        config["models"] |= {text: known[text] | keys} if keys else {}
        return text
    source, name = _source(text, known)
    name = Path(keys["checkpoint"]).stem if "checkpoint" in keys else name
    while name in known:
        name += "_"
    config["models"][name] = source | keys
    return name


def _source(text: str, known: Mapping[str, Any]) -> tuple[dict[str, str], str]:
    path, (prefix, _, rest) = Path(text).expanduser(), text.rpartition(":")
    if re.match(r"https?://", text, re.IGNORECASE):
        return {"url": text}, "service"
    if prefix:
        return ({prefix: rest}, rest) if prefix in ZOOS else ({"module": text}, Path(prefix).stem)
    if kind := {".onnx": "onnx", ".pt2": "exported"}.get(path.suffix.lower()):
        return {kind: text}, path.stem
    if path.suffix == ".py":
        raise QuerybenchError(f"name the function that builds the model, as in {text}:build")
    if path.is_file():
        raise QuerybenchError(
            f"{text} is no .onnx or .pt2 file. If it holds weights, say what builds their network: "
            f"--model nets.py:build --checkpoint {shlex.quote(text)}"
        )
    if text.startswith("timm/"):
        return {"timm": path.name}, path.name
    if path.is_dir() or re.fullmatch(r"\w[\w.-]*/[\w-]+(\.\d[\w.-]*)?", text):
        return {"transformers": text}, path.resolve().name
    import timm

    if timm.is_model(text):
        return {"timm": text}, text
    raise QuerybenchError(f"there is no such file, and it is an {unknown('model', text, known)}")


def _add_data(config: dict[str, Any], text: str, keys: dict[str, Any]) -> str:
    known, path = built_in_config()["datasets"] | config["datasets"], Path(text).expanduser()
    if path.exists():
        name = path.resolve().stem or "data"
        name += "_" * (name in known)
        config["datasets"][name] = {"path": text} | keys
        return name
    if text not in known:
        raise QuerybenchError(
            f"there is no such folder or file, and it is an {unknown('data set', text, known)}"
        )
    config["datasets"] |= {text: known[text] | keys} if keys else {}
    return text


def in_flags(message: str) -> str:
    """An error about the config, with the flags in place of its keys."""

    def place(match: re.Match[str]) -> str:
        keys = re.findall(r"\w+", match[3])
        part = keys[0] if match[2] == "experiments" and keys else match[2]
        whole = {"models": "--model: ", "datasets": "--data: ", "threats": "--epsilon: "}
        whole |= {"targets": ""}
        named = (f"{_flag(key)}: " for key in reversed(keys) if key in FLAGS)
        return next(named, whole.get(part, match[0]))

    def quoted(match: re.Match[str]) -> str:
        if match[1] in SOURCES:
            return SOURCES[match[1]]
        try:
            pairs = yaml.load(f"{{{match[1]}}}", yaml.BaseLoader)
        except yaml.YAMLError:
            return match[0]
        if not pairs or any(key not in FLAGS or isinstance(v, dict) for key, v in pairs.items()):
            return match[0]
        texts = {key: ",".join(v) if isinstance(v, list) else v for key, v in pairs.items()}
        return " ".join(f"{_flag(k)} {shlex.quote(v)}" if v else _flag(k) for k, v in texts.items())

    message = re.sub(
        r"(?m)(^|(?<=: ))(models|datasets|experiments)\.[\w-]+([\w.\[\]-]*): ", place, message
    )
    message = re.sub(r"(?m)^(--[\w-]+: )+(?=--[\w-]+[: ])", "", message)
    message = re.sub(r"`([^`]+)`", quoted, message)
    more = " (Keys in backticks go in a --configfile.)"
    return message + more * bool(re.search(r"`[a-z_]+(: [^`]*)?`", message))
