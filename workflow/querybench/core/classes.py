"""Class names: ImageNet's, and telling which of one list each of another is."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache

from querybench.support.errors import QuerybenchError

WORDNET_ID = re.compile(r"n\d{8}")


@cache
def imagenet() -> dict[str, str]:
    """ImageNet-1K's WordNet ids, in the order of a pretrained model's outputs, and their names."""
    from timm.data.imagenet_info import ImageNetInfo

    info = ImageNetInfo()
    return {each: info.label_name_to_description(each) for each in info.label_names()}


def is_imagenet(names: Sequence[str]) -> bool:
    return len(names) == 1000 and names[0].lower().startswith(("tench", "n01440764"))


def shown(names: Sequence[str]) -> list[str]:
    """For people: a word in place of a WordNet id, or of ImageNet's list of synonyms."""
    if is_imagenet(names):
        names = [*imagenet()]
    words = imagenet() if any(map(WORDNET_ID.fullmatch, names)) else {}
    return [words[name].partition(",")[0] if name in words else name for name in names]


def places(names: Sequence[str], among: Sequence[str]) -> list[int | None]:
    """Where each name is in the other list; None if it is absent, or could be either of two.

    Case and separators do not count, and ImageNet's classes go by id or by any synonym.
    """
    if list(names) == list(among) or (is_imagenet(names) and is_imagenet(among)):
        return [*range(len(names))]
    spelt = [[_plain(name)] for name in among]
    tables = [_table(spelt)]
    if is_imagenet(among):
        full = [[*map(_plain, [key, text, *text.split(",")])] for key, text in imagenet().items()]
        tables += [_table(forms[:3] for forms in full), _table(full)]
    exact = _table([name] for name in among)

    def place(name: str) -> int | None:
        plain = _plain(name)
        return exact.get(name, next((table[plain] for table in tables if plain in table), None))

    return [place(name) for name in names]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def _table(forms: Iterable[list[str]]) -> dict[str, int | None]:
    table: dict[str, int | None] = {}
    for number, some in enumerate(forms):
        for form in some:
            table[form] = number if table.get(form, number) == number else None
    return table


def columns_for(own: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Which of a model's outputs is each wanted class, or -1. None leaves them as they are."""
    if shown(own) == shown(wanted):
        return None
    columns = places(wanted, own)
    for column, place in enumerate(places(own, wanted)):
        if place is not None:
            columns[place] = column
    found = {place: column for place, column in enumerate(columns) if column is not None}
    in_place = all(place == column for place, column in found.items())
    if in_place and (len(own) == len(wanted) or not found):
        return None
    if len(found) < min(len(own), len(wanted)):
        stranger = next(name for n, name in enumerate(own) if n not in found.values())
        raise QuerybenchError(
            f"its classes are not in the target's order, and its {stranger!r} is not one of the "
            "target's; give it `classes`, in its own order and with the target's names"
        )
    return [found.get(place, -1) for place in range(len(wanted))]
