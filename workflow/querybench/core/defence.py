"""The one interface of all defences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from querybench.core.images import Array
from querybench.core.noise import Noise

if TYPE_CHECKING:
    from torch import Tensor

# Given images, the rest of the target, and who sent each row, it returns the target's output.
type Defence = Callable[[Tensor, Callable[..., Tensor], Sequence[Sender]], Tensor]


class Client(Noise):
    """Where one image's queries come from: the defences' random stream and `memory` for it.

    `image` is its index if it is under attack. `attacking` says that the queries are the attack's.
    Unless it is `remembered`, each of its queries is taken for a new client's first.
    """

    def __init__(self, *key: int, image: int | None = None, remembered: bool = False) -> None:
        super().__init__(*key)
        self.image, self.attacking, self.remembered = image, False, remembered
        self.memory: dict[int, dict[str, Any]] = {}

    @property
    def has_history(self) -> bool:
        return any(self.memory.values())


class Row:
    """One query on its way through the defences. `place` is where it stands in its batch."""

    __slots__ = ("client", "memory", "place", "refused")

    def __init__(self, place: int, client: Client) -> None:
        self.place, self.client, self.refused = place, client, False
        self.memory = client.memory if client.remembered else {}


@dataclass(slots=True, eq=False)
class Sender:
    """Who sent a row, as one defence sees it. Each of a list has its own `memory`."""

    row: Row
    level: int

    @property
    def rng(self) -> np.random.Generator:
        return self.row.client.rng

    @property
    def memory(self) -> dict[str, Any]:
        return self.row.memory.setdefault(self.level, {})

    def refuse(self) -> None:
        self.row.refused = True


@dataclass(frozen=True)
class Filter:
    """A defence that only changes the input, so it can prepare a batch while the model works."""

    change: Callable[[Array, Sequence[Noise]], Array]

    def __call__(self, images: "Tensor", model: Any, senders: Sequence[Sender]) -> "Tensor":
        clients = [sender.row.client for sender in senders]
        changed = images.new_tensor(self.change(images.detach().cpu().numpy(), clients))
        # Going backward, it is the identity.
        return model(changed + (images - images.detach()) if images.requires_grad else changed)
