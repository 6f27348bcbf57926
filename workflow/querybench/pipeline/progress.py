"""A progress line now and then, which reads well in logs and beside other jobs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

EVERY_SECONDS = 15


@contextmanager
def reporting(name: str, total: int, state: Callable[[], tuple[int, str]]) -> Iterator[None]:
    """`state` gives the images done, and a remark."""
    start, initial, ended = time.monotonic(), state()[0], threading.Event()

    def show() -> None:
        done, remark = state()
        elapsed = time.monotonic() - start
        meter = tqdm.format_meter(
            done,
            total,
            elapsed,
            prefix=name,
            ascii=True,
            unit="image",
            postfix=remark,
            initial=initial,
        )
        print(meter, flush=True)

    def repeat() -> None:
        while not ended.wait(EVERY_SECONDS):
            show()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
        show()
    finally:
        ended.set()
