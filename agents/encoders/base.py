"""What every encoder is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from refpop.agents.encoders.lessons import Lessons


class Encoding(NamedTuple):
    features: Tensor  # z [B, D]
    concepts: Tensor | None  # z' [B, K]
    logits: Tensor  # [B, training classes]


@dataclass
class Body:
    """An agent's own copy of the part of the backbone that it may train."""

    network: nn.Module  # inputs -> feature maps [B, width, h, w]
    last_block: nn.Module  # the end of `network`
    width: int
    covered: float = 1.0  # the share of the image's side that the feature map spans, from the top left


class Encoder(nn.Module, ABC):
    """A head on a body. It is built as `Kind(body, classes, **options)`, fitted once, then frozen.

    It is in eval mode throughout, so the backbone's batch norms keep their statistics.

    A class that sets `side_by_side` in its own body may be fitted on a thread, beside other encoders. Its
    `fit` then uses torch's global generator only within `drawing(lessons.seed)`.
    """

    side_by_side = False

    @abstractmethod
    def forward(self, inputs: Tensor) -> Encoding: ...

    @abstractmethod
    def fit(self, lessons: Lessons) -> None: ...

    def concept_classes(self) -> Tensor | None:
        """The training class that each concept should pick out, if concepts belong to classes."""
        return None

    def concept_patches(self, inputs: Tensor) -> Tensor | None:
        """[K, 5], if concepts are patches of training images: the image, then left, top, right and bottom.

        Edges are shares of the image's side. `inputs` is any batch, to tell the feature map's size from.
        """
        return None

    def findings(self) -> dict[str, float]:
        """Figures of its own, for the results."""
        return {}
