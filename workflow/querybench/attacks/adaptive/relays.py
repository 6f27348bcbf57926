"""Ways to stand between a search and the engine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from querybench.authoring import Array, Probes, Query, Search, State, Subroutine, Task

type Asking[R] = Callable[[R], Subroutine[Any]]


def relayed(search: Search, query: Asking[Query], probes: Asking[Probes] | None = None) -> Search:
    """Has its queries and probes answered in these ways. Its state no longer fixes what follows."""
    answer = None
    while True:
        try:
            request = search.send(answer)
        except StopIteration:
            return
        if isinstance(request, Query):
            answer = yield from query(request)
        elif probes and isinstance(request, Probes):
            answer = yield from probes(request)
        else:
            answer = None if isinstance(request, State) else (yield request)


def read_probes(request: Probes, read: Callable[[Array], Array]) -> Subroutine[Any]:
    answers, total = yield replace(request, weigh=lambda found: request.weigh(read(found)))
    return read(answers), total


def reading(search: Search, read: Callable[[Array], Array]) -> Search:
    """The search sees what `read` makes of a row of scores, or of a stack of them."""

    def query(request: Query) -> Subroutine[Array]:
        return read((yield request))

    return relayed(search, query, lambda request: read_probes(request, read))


def on_labels(search: Search) -> Search:
    """For a label-only search inside an attack that is sent scores."""
    return reading(search, lambda scores: scores.argmax(axis=-1))


@dataclass
class Stage:
    """A search that can be left, and taken up again. It may change its `name` in `task.stage`."""

    task: Task
    name: str
    search: Search
    answer: Any = None

    def until(self, enough: Callable[[], object]) -> Search:
        self.task.stage = self.name
        while not enough():
            try:
                request = self.search.send(self.answer)
            except StopIteration:
                return
            self.name = self.task.stage
            self.answer = yield request

    def up_to(self, share: float) -> Search:
        """Until so much of the budget is spent, by all stages together."""
        return self.until(lambda: self.task.queries >= share * self.task.budget)
