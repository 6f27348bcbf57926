"""Hashes of the users' files, data and code that a step depends on."""

import ast
import json
from collections.abc import Iterator
from pathlib import Path

from querybench.datasets.formats import files_in_use, is_one_file
from querybench.datasets.spec import FileKeys
from querybench.support import usercode
from querybench.support.digests import digest, folder_digest, path_digest
from querybench.support.errors import QuerybenchError

DATA_ENDINGS = (".npy", ".npz", ".pkl", ".json", ".pt", ".pth", ".safetensors", ".onnx")


def source_digest(source: str) -> str:
    """Hash a source: JSON for its kind ("file", "data" or "code"), its place, and any details."""
    kind, place, *details = json.loads(source)
    if kind == "code":
        return _code_digest(place)
    if kind == "data" and not is_one_file(Path(place)):
        folder, names = files_in_use(Path(place), details[0], FileKeys.model_validate(details[1]))
        return folder_digest(folder, names)
    return path_digest(Path(place))


def check_unchanged(sources: dict[str, str]) -> None:
    """Refuse to store a result under a key that no longer describes its sources."""
    for source, planned in sources.items():
        if source_digest(source) != planned:
            raise QuerybenchError(
                f"{json.loads(source)[1]} changed after this job was planned; run the command again"
            )


def _code_digest(where: str) -> str:
    """A module or a .py file with all of the user's that it imports or names, less comments."""
    roots = [Path(root) for root in usercode.scope(where).roots]
    start = usercode.source_file(where)
    if start and not where.endswith(".py"):
        roots.append(start.parents[where.count(".") + (start.stem == "__init__")])
    hashes, waiting = {}, [start] if start else []
    while waiting:
        if (file := waiting.pop()) in hashes:
            continue
        if file.suffix != ".py":
            hashes[file] = path_digest(file)
            continue
        with usercode.blamed(f"could not load {where}"):
            tree = ast.parse(file.read_bytes(), file)
        waiting += _used_by(file, tree, roots)
        hashes[file] = digest(ast.unparse(_WithoutDocstrings().visit(tree)))
    return digest(sorted(hashes.values()) or where)


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node


def _used_by(file: Path, tree: ast.AST, roots: list[Path]) -> Iterator[Path]:
    for node in ast.walk(tree):
        modules, places = [], roots
        match node:
            case ast.Constant(str(name)) if name.endswith(DATA_ENDINGS) and len(name) < 250:
                yield from filter(Path.is_file, {Path(name).resolve(), file.parent / name})
            case ast.Import(names):
                modules = [alias.name for alias in names]
            case ast.ImportFrom(module, names, level):
                modules = [f"{module or ''}.{alias.name}" for alias in names]
                places = [file.parents[level - 1]] if level else roots
        for module in modules:
            yield from (found for root in places for found in usercode.module_files(root, module))
