"""The one interface of all defences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from querybench.core.images import Array
from querybench.core.noise import Noise

if TYPE_CHECKING:
    from torch import Tensor

# Given images, the rest of the target, and who sent each row, it returns the target's output.
type Defence = Callable[[Tensor, Callable[[Tensor], Tensor], Sequence[Client]], Tensor]


class Client(Noise):
    """The sender of one image's queries: a defence's random stream and `memory` for it.

    `image` is its index if it is under attack. `attacking` says that the queries are the attack's.
    """

    def __init__(self, *key: int, image: int | None = None) -> None:
        super().__init__(*key)
        self.image, self.attacking = image, False
        self.memory: dict[str, Any] = {}


@dataclass(frozen=True)
class Filter:
    """A defence that only changes the input, so it can prepare a batch while the model works."""

    change: Callable[[Array, Sequence[Client]], Array]

    def __call__(self, images: "Tensor", model: Any, clients: Sequence[Client]) -> "Tensor":
        return model(images.new_tensor(self.change(images.cpu().numpy(), clients)))
