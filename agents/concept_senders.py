"""Senders that speak from their encoder's concept scores z' (Garcia, Clouse and Butler 2022, section 3.1)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from refpop.agents.senders import LOGIT_SCALE, Choose, Published, RecurrentSender, Sender, Utterance
from refpop.common.errors import InputError
from refpop.envs.channel import Channel

NEVER = -1e4  # a logit; minus infinity would make the entropy NaN


class LatentAttentionSender(RecurrentSender):
    """Latent self-attention: each symbol's logit at each step is multiplied by a learned mix of z'."""

    stackable = reads_concepts = True

    def __init__(self, features: int, channel: Channel, *, concepts: int, **options: Any) -> None:
        super().__init__(features, channel, **options)
        self.attention = nn.Parameter(torch.randn(concepts, channel.max_length * channel.vocab_size))

    def forward(self, features: Tensor, choose: Choose, concepts: Tensor) -> Utterance:  # type: ignore[override]
        return self.unroll(features, choose, (concepts @ self.attention.softmax(-2)).chunk(self.length, -1))

    def active_concepts(self, concepts: Tensor, messages: Tensor) -> Tensor:
        """[B, L]: the concept that adds most to the weight of each symbol that was said."""
        shares = self.attention.softmax(0).T.unflatten(0, (self.length, -1))
        said: Tensor = shares[torch.arange(self.length, device=messages.device), messages]
        return (said * concepts[:, None]).argmax(-1)


class OneSymbolSender(Sender):
    """Names one concept, with z' as the logits. It has nothing to learn."""

    stackable = reads_concepts = True

    def __init__(
        self, features: int, channel: Channel, *, concepts: int, published: Published = False
    ) -> None:
        super().__init__()
        self.length, self.scale = channel.max_length, 1 if published else LOGIT_SCALE
        first = int(channel.variable_length)
        self.margins = first, channel.vocab_size - first - concepts
        if self.margins[1] < 0:
            raise InputError(
                f"game.vocab_size: a one_symbol sender needs a word for each of its {concepts} concepts; "
                f"use {first + concepts} or more, or fewer concepts"
            )

    def forward(self, features: Tensor, choose: Choose, concepts: Tensor) -> Utterance:  # type: ignore[override]
        named = pad(self.scale * concepts, self.margins, value=NEVER)
        zero = pad(torch.zeros_like(named[..., :1]), (0, named.shape[-1] - 1), value=NEVER)
        logits = [named, *[zero] * (self.length - 1)]
        return Utterance(torch.stack([choose(each) for each in logits], -2), torch.stack(logits, -2))
