"""A service's answers for the images that are still open, so that a restart pays for none again.

Each image has a file, with a line for each answer: a key for its query, and the answer.
"""

import base64
import threading
import zlib
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path

# The first letter of a key: an attack's query, or one of the engine's checks.
QUERY, CHECK = b"q", b"c"
FILES = "answers-*.txt"


class Replay:
    """An attack that starts again asks what it asked before, and is answered from here."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, threading.Lock()
        self._earlier: dict[int, dict[bytes, deque[int]]] = {}

    def _path(self, image: int) -> Path:
        return self.folder / FILES.replace("*", str(image))

    def recall(self, image: int, key: bytes) -> bytes | None:
        """Each answer of an earlier start is given once."""
        if image not in self._earlier:
            self._earlier[image] = self._places(self._path(image))
        if not (places := self._earlier[image].get(key)):
            return None
        with self._path(image).open("rb") as file, suppress(ValueError, zlib.error):
            file.seek(places.popleft())
            return zlib.decompress(base64.b64decode(file.readline()))
        return None

    @staticmethod
    def _places(path: Path) -> dict[bytes, deque[int]]:
        """Where each whole line's answer begins. A line that a kill cut short is removed."""
        places: dict[bytes, deque[int]] = defaultdict(deque)
        with suppress(FileNotFoundError), path.open("r+b") as file:
            size = 0
            for line in (line for line in file if line.endswith(b"\n")):
                key = line.partition(b" ")[0]
                places[key].append(size + len(key) + 1)
                size += len(line)
            file.truncate(size)
        return places

    def keep(self, image: int, key: bytes, answer: bytes) -> None:
        line = b"%s %s\n" % (key, base64.b64encode(zlib.compress(answer, 1)))
        with self._lock, self._path(image).open("ab") as file:
            file.write(line)

    def queries(self, image: int) -> int:
        with suppress(FileNotFoundError), self._path(image).open("rb") as file:
            return sum(line.startswith(QUERY) for line in file)
        return 0

    def drop(self, image: int) -> None:
        self._earlier.pop(image, None)
        self._path(image).unlink(missing_ok=True)

    def clear(self) -> None:
        self._earlier.clear()
        for path in self.folder.glob(FILES):
            path.unlink()
