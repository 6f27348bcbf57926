"""Finds the scores or the label in one image's part of a JSON reply."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from querybench.core.images import Array
from querybench.models.services.transport import MalformedError

# Keys, in lower case and without separators. Those that may well mean something else come last.
SCORES = re.compile(r".*(logit|score|prob(a|abilit(y|ie))?|conf(idence)?)s?")
LABELS = re.compile(
    r"(pred(icted)?|top1?|display)?(label|class(e)?|categor(y|ie)|tag|prediction|result|output)s?"
    r"(name|id|index|idx)?s?|(displayname|indice)s?|(?P<doubtful>name|description|index|id)s?"
)
WRAPPERS = re.compile(r".*(label|class(e)?|prediction|result|output|annotation|data|top(k|\d+))s?")
WRITTEN = re.compile(r"(-?\d+\.?\d*(?:[eE][-+]?\d+)?) ?(%?)")
DEEPEST = 8
type Name = str | int


class Reading(NamedTuple):
    """`path` has the keys that led to it. `names` are those of the classes that it lists."""

    shape: Literal["numbers", "a class name", "named scores", "no class"]
    path: tuple[str, ...]
    values: Array
    names: Sequence[Name] = ()

    @property
    def best(self) -> Name | None:
        """The name or number of the class that it gives first place, if it has names."""
        return (
            self.names[int(self.values.argmax()) if len(self.values) else 0] if self.names else None
        )

    @property
    def style(self) -> str:
        """What all answers of one service have in common."""
        what = f"{len(self.values)} numbers" if self.shape == "numbers" else self.shape
        return what + f" under {'.'.join(self.path)!r}" * bool(self.path)


# As when no score reaches a service's threshold.
NO_CLASS = Reading("no class", (), np.empty(0), ["(no class)"])


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_name(value: Any) -> bool:
    return type(value) in (str, int) or (type(value) is float and value.is_integer())


def _plain(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.lower())


def _numbers(values: Sequence[Any]) -> Array:
    if not {*map(type, values)} <= {int, float} or np.isnan(array := np.array(values, float)).any():
        raise MalformedError("a score is null, NaN or not a number")
    return array.clip(-1e30, 1e30).astype(np.float32)


def _listing(path: tuple[str, ...], names: Sequence[Any], scores: Sequence[Any]) -> Reading:
    if not (names and all(map(_is_name, names))):
        raise MalformedError("a class has neither a name nor a number")
    given = [name if isinstance(name, str) else int(name) for name in names]
    texts = (isinstance(score, str) and WRITTEN.fullmatch(score) for score in scores)
    values = [
        float(t[1]) / (100 if t[2] else 1) if t else s for t, s in zip(texts, scores, strict=True)
    ]
    return Reading("named scores", path, _numbers(values), given)


@dataclass
class Finder:
    """`output` is the key to take where there are several. With `by_name`, a class's name is
    preferred to its number."""

    output: str | None
    by_name: bool

    def read(self, value: Any, path: tuple[str, ...] = (), depth: int = 0) -> Reading:
        if isinstance(value, str) and value:
            return Reading("a class name", path, np.empty(0), [value])
        if _is_number(value):
            return Reading("numbers", path, _numbers([value]))
        if value == []:
            return NO_CLASS
        if not (value and isinstance(value, list | dict) and depth < DEEPEST):
            raise MalformedError("an image's answer is empty, or holds neither scores nor a class")
        if isinstance(value, dict):
            found = self._in_mapping(value, path)
            return (
                self.read(value[found], (*path, found), depth + 1)
                if isinstance(found, str)
                else found
            )
        first = value[0]
        if isinstance(first, list) and len(first) == 2 and str in map(type, first):
            if not all(isinstance(pair, list) and len(pair) == 2 for pair in value):
                raise MalformedError("its pairs of class and score are not all pairs")
            names, scores = [*zip(*value, strict=True)][:: 1 if isinstance(first[0], str) else -1]
            return _listing(path, names, scores)
        if len(value) == 1 or isinstance(first, str):
            return self.read(first, path, depth + 1)
        if isinstance(first, dict):
            return self._records(value, path)
        if not isinstance(first, list):
            return Reading("numbers", path, _numbers(value))
        if all(isinstance(each, list) and len(each) == 1 for each in value):
            return self.read([each[0] for each in value], path, depth + 1)
        raise MalformedError(f"it has {len(value)} rows for one image")

    def _records(self, records: list[Any], path: tuple[str, ...]) -> Reading:
        label, score = self._label_key(records[0]), self._score_key(records[0])
        if not label:
            raise self._in_doubt(records[0])
        if not all(isinstance(each, dict) for each in records):
            raise MalformedError("its list of classes holds something else too")
        if not score:
            return self.read(records[0][label], (*path, label))
        columns = ([each.get(key) for each in records] for key in (label, score))
        return _listing((*path, score), *columns)

    def _in_mapping(self, value: dict[str, Any], path: tuple[str, ...]) -> Reading | str:
        """The answer, or the key under which to look for it."""
        if value.get("error") and not _is_number(value["error"]):
            raise MalformedError("it reports an error")
        inner = [key for key, each in value.items() if each and isinstance(each, list | dict)]
        scores = [key for key in inner if SCORES.fullmatch(_plain(key))]
        scores = [self.output] if self.output in value else scores
        if key := min(scores, key=lambda key: "logit" not in key.lower(), default=None):
            column = value[key]
            if isinstance(column, list) and column and _is_number(column[0]):
                beside = {k: value[k] for k in inner if k != key and isinstance(value[k], list)}
                firsts = {k: each[0] for k, each in beside.items() if len(each) == len(column)}
                whole = [k for k in firsts if {*map(type, value[k])} in ({int}, {str})]
                if label := self._label_key(firsts) or (whole[0] if len(whole) == 1 else None):
                    return _listing((*path, key), value[label], column)
            return key
        usual = [key for key in inner if WRAPPERS.fullmatch(_plain(key))]
        if len(usual) == 1:
            return usual[0]
        if label := self._label_key(value):
            return self._records([value], path) if self._score_key(value) else label
        absent = [key for key, each in value.items() if each in ([], None)]
        if any(LABELS.fullmatch(_plain(key)) for key in absent):
            return NO_CLASS
        if len(inner) == 1 or (len(value) == 1 and self._score_key(value)):
            return [*inner, *value][0]
        if inner or not all(_is_number(each) or each is None for each in value.values()):
            raise self._in_doubt(value)
        if all(type(each) is int for each in value.values()) and max(value.values()) > 100:
            raise self._in_doubt(value)
        return _listing(path, [*value], [*value.values()])

    def _label_key(self, record: dict[str, Any]) -> str | None:
        found = (
            (bool(match["doubtful"]), isinstance(each, str) != self.by_name, key)
            for key, each in record.items()
            if _is_name(each) and (match := LABELS.fullmatch(_plain(key)))
        )
        return min(found, default=(None,))[-1]

    def _score_key(self, record: dict[str, Any]) -> str | None:
        keys = (key for key in record if SCORES.fullmatch(_plain(key)))
        return self.output if self.output in record else next(keys, None)

    @staticmethod
    def _in_doubt(value: dict[str, Any]) -> MalformedError:
        return MalformedError(
            f"it has the parts {', '.join([*value][:8])}, and none is clearly the scores or the "
            "class; give the model `answer`, the path to them"
        )
