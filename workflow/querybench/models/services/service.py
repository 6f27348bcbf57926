"""A service as a target in Python."""

from typing import Any

import torch

from querybench.models.classifier import Classifier
from querybench.models.loading import described, open_endpoint
from querybench.models.spec import SOURCES, ModelKeys, ModelSpec
from querybench.support.errors import QuerybenchError
from querybench.support.values import readable_errors


class Service(Classifier):
    """The model that answers at `url`. The other arguments are a model's keys in a config.

    Its `max_queries` and `rate` hold for this object. See docs/services.md.
    """

    def __init__(self, url: str, **keys: Any) -> None:
        if others := keys.keys() & {*SOURCES, "args"}:
            raise QuerybenchError(f"a service takes no `{others.pop()}`")
        with readable_errors():
            given = ModelKeys.model_validate(keys | {"url": url})
        try:
            given.check_service()
        except ValueError as error:
            raise QuerybenchError(str(error)) from None
        spec = ModelSpec(name="service", **dict(given))
        endpoint = open_endpoint(spec, None)
        super().__init__(endpoint, *described(endpoint, spec, endpoint.own_keys(spec)))

    @property
    def sent(self) -> int:
        """All images that it has sent: queries, checks and resends."""
        assert self.endpoint
        return self.endpoint.transport.sent

    def forward(self, images: Any) -> Any:
        return super().forward(torch.as_tensor(images, dtype=torch.float32).detach().cpu())
