"""How a job tells of its progress: a line now and then for people, and a file for programs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from tqdm import tqdm

from querybench.support.files import write_json


@contextmanager
def repeating(work: Callable[[], object], every: float) -> Iterator[None]:
    """On a thread, every so many seconds."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(every):
            work()

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def reporting(
    name: str,
    total: int | None,
    state: Callable[[], tuple[int, str]],
    unit: str = "image",
    every: float = 15,
) -> Iterator[None]:
    """`state` gives the amount done, and a remark. A line is printed `every` so many seconds."""
    start, initial = time.monotonic(), state()[0]

    def show() -> None:
        done, remark = state()
        units = {"unit": unit, "unit_scale": unit == "B", "ascii": True, "initial": initial}
        meter = partial(tqdm.format_meter, prefix=name, postfix=remark, **units)
        print(meter(done, total, time.monotonic() - start), flush=True)

    with repeating(show, every):
        yield
    show()


def beating(path: Path, work: Callable[[], int]) -> AbstractContextManager[None]:
    """Keeps in a file the `work` done since now, and the `seconds` that it took."""
    start, before = time.monotonic(), work()

    def beat() -> None:
        with suppress(OSError):
            write_json(path, {"work": work() - before, "seconds": time.monotonic() - start})

    return repeating(beat, 2)
