"""Transformer senders and receivers, written on the last dimensions so that agents can be stacked."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize

from refpop.agents.layers import Affine, standardise
from refpop.agents.receivers import COSINE_SCALE, Receiver
from refpop.agents.senders import LOGIT_SCALE, Choose, Sender, Utterance
from refpop.common.errors import InputError
from refpop.common.options import Size
from refpop.envs.channel import Channel

Token = Annotated[Size, "Size of a token."]
Layers = Annotated[int, Field(ge=1, le=24), "Blocks of attention and feed-forward."]
Heads = Annotated[Size, "Attention heads. They must divide `hidden`."]


class Block(nn.Module):
    """Pre-norm self-attention, then a feed-forward layer."""

    def __init__(self, hidden: int, heads: int) -> None:
        super().__init__()
        if hidden % heads:
            raise InputError(
                f"transformer: {heads} heads do not divide a hidden size of {hidden}; change either"
            )
        self.heads = heads
        self.attend, self.merge = Affine(hidden, 3 * hidden), Affine(hidden, hidden)
        self.widen, self.narrow = Affine(hidden, 2 * hidden), Affine(2 * hidden, hidden)

    def forward(self, tokens: Tensor, earlier: list[Tensor]) -> Tensor:
        """`tokens` [..., B, T, H] attend to each other and to `earlier` keys and values, which they join."""
        shape, flat = tokens.shape[-3:-1], tokens.flatten(-3, -2)
        projected = self.attend(standardise(flat)).unflatten(-2, shape).unflatten(-1, (self.heads, -1))
        query, *memory = projected.transpose(-3, -2).chunk(3, -1)
        earlier[:] = (
            [torch.cat(pair, -2) for pair in zip(earlier, memory, strict=True)] if earlier else memory
        )
        keys, values = earlier
        heard = (query @ keys.mT / query.shape[-1] ** 0.5).softmax(-1) @ values
        flat = flat + self.merge(heard.transpose(-3, -2).flatten(-2).flatten(-3, -2))
        output: Tensor = flat + self.narrow(gelu(self.widen(standardise(flat))))
        return output.reshape(tokens.shape)


class TransformerSender(Sender):
    """A decoder. Each position's input is the features, a code for the position and the symbol before it."""

    stackable = True

    def __init__(
        self, features: int, channel: Channel, *, hidden: Token = 64, layers: Layers = 1, heads: Heads = 4
    ) -> None:
        super().__init__()
        self.look, self.speak = Affine(features, hidden), Affine(hidden, channel.vocab_size)
        self.embedding = nn.Parameter(0.3 * torch.randn(channel.vocab_size, hidden))
        self.places = nn.Parameter(0.3 * torch.randn(channel.max_length, hidden))
        self.blocks = nn.ModuleList(Block(hidden, heads) for _ in range(layers))

    def forward(self, features: Tensor, choose: Choose) -> Utterance:
        seen = self.look(features)
        memories: list[list[Tensor]] = [[] for _ in self.blocks]
        symbols: list[Tensor] = []
        logits = []
        for place in self.places.split(1, -2):
            token = (seen + place + (symbols[-1] @ self.embedding if symbols else 0))[..., None, :]
            for block, earlier in zip(self.blocks, memories, strict=True):
                token = block(token, earlier)
            logits.append(LOGIT_SCALE * self.speak(standardise(token[..., 0, :])))
            symbols.append(choose(logits[-1]))
        return Utterance(torch.stack(symbols, -2), torch.stack(logits, -2))


class TransformerReceiver(Receiver):
    """An encoder. It scores by the cosine between its mean output and a linear map of the features."""

    stackable = True

    def __init__(
        self, features: int, channel: Channel, *, hidden: Token = 64, layers: Layers = 1, heads: Heads = 4
    ) -> None:
        super().__init__()
        self.look = Affine(features, hidden)
        self.embedding = nn.Parameter(torch.randn(channel.vocab_size, hidden))
        self.places = nn.Parameter(0.3 * torch.randn(1, channel.max_length, hidden))
        self.blocks = nn.ModuleList(Block(hidden, heads) for _ in range(layers))

    def read(self, message: Tensor) -> Tensor:
        tokens = (message.flatten(-3, -2) @ self.embedding).unflatten(-2, message.shape[-3:-1]) + self.places
        for block in self.blocks:
            tokens = block(tokens, [])
        return COSINE_SCALE * normalize(tokens.mean(-2), dim=-1)

    def see(self, features: Tensor) -> Tensor:
        return normalize(self.look(features), dim=-1)
