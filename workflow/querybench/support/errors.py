"""Errors that users can mend, told without a traceback."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

LISTED = 60


class QuerybenchError(ValueError):
    """Something is wrong with a config, data set, model or attack; the message says what."""


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that a name is unknown, and give the nearest valid one."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    some = ", ".join(choices[:LISTED]) + ".." * (len(choices) > LISTED)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {some}."
    return f"unknown {kind} {name!r}. {hint}"


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put the place in front of any QuerybenchError raised inside."""
    try:
        yield
    except QuerybenchError as error:
        raise QuerybenchError(f"{place}: {error}") from error


@contextmanager
def exit_with_message() -> Iterator[None]:
    """End the process with the message alone on a user's error or one from the file system."""
    try:
        yield
    except (QuerybenchError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
