"""Runs an ONNX graph, on a CPU in parts that threads take as they come free."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from querybench.core.images import Array
from querybench.core.requests import Pending

type Outputs = list[Any]


class OnnxRunner:
    """Each of `lanes` threads takes parts of a batch, of `part` rows if that is given.

    Threads that shared a layer would round it differently for each number of them. The caller is
    one of the lanes while it waits. The others go on while it does something else.
    """

    def __init__(
        self, graph: bytes | str, lanes: int = 1, part: int = 0, gpu: bool = False
    ) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        providers: list[Any] = ["CPUExecutionProvider"]
        if gpu and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": 0}))
        self._session = onnxruntime.InferenceSession(graph, options, providers)
        # One that cannot load its libraries is passed over.
        self.provider: str = self._session.get_providers()[0]
        self.on_gpu = self.provider != "CPUExecutionProvider"
        lanes = 1 if self.on_gpu else lanes
        self.shapes = {each.name: each.shape for each in self._session.get_inputs()}
        self.input_type: str = self._session.get_inputs()[0].type
        self.outputs = [each.name for each in self._session.get_outputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.lanes, self.part = lanes, part
        self._helpers = ThreadPoolExecutor(max(1, lanes - 1))
        self._parts: deque[tuple[Future[Outputs], dict[str, Array]]] = deque()

    def start(self, *arrays: Array) -> Pending:
        """The first output."""
        parts = self.in_parts(*arrays)
        return lambda: np.concatenate([outputs[0] for _, outputs in parts()])

    def in_parts(self, *arrays: Array) -> Callable[[], list[tuple[int, Outputs]]]:
        """Each part's number of rows, and all its outputs."""
        rows = len(arrays[0])
        size = self.part or (rows if self.lanes == 1 else max(1, rows // (4 * self.lanes)))
        futures: dict[Future[Outputs], int] = {}
        for start in range(0, rows, size):
            future: Future[Outputs] = Future()
            futures[future] = min(size, rows - start)
            part = (array[start : start + size] for array in arrays)
            self._parts.append((future, dict(zip(self.shapes, part, strict=False))))
        for _ in range(min(self.lanes, rows) - 1):
            self._helpers.submit(self._work, Future())

        def wait() -> list[tuple[int, Outputs]]:
            for future in futures:
                self._work(future)
            return [(count, future.result()) for future, count in futures.items()]

        return wait

    def _work(self, until: Future[Outputs]) -> None:
        while not until.done():
            try:
                future, feed = self._parts.popleft()
            except IndexError:
                return
            try:
                future.set_result(self._session.run(self.outputs, feed))
            except Exception as error:
                future.set_exception(error)
