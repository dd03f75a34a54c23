"""What a message may be. The end-of-message rule is written here and nowhere else."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from refpop.common.errors import InputError
from refpop.common.streams import integers, uniform

END = 0
Symbols = TypeVar("Symbols", Tensor, NDArray[Any])


@dataclass(frozen=True)
class Channel:
    """A message is `max_length` symbols from 0 to `vocab_size - 1`.

    With `variable_length`, symbol 0 ends the message, and what follows it is erased to 0. Otherwise 0 is a
    symbol like any other. With chance `noise`, a word is replaced by a uniformly drawn one; the end is safe.

    A `continuous` channel carries a vector of `vocab_size` real numbers in place of each symbol.
    """

    vocab_size: int
    max_length: int
    variable_length: bool = True
    noise: float = 0.0
    continuous: bool = False

    def __post_init__(self) -> None:
        if self.vocab_size < 2 or self.max_length < 1:
            raise InputError(f"vocab_size must be 2 or more and max_length 1 or more, not {self}")
        if not 0 <= self.noise <= 1:
            raise InputError(f"noise must be from 0 to 1, not {self.noise}")

    @property
    def end(self) -> int | None:
        """The symbol that ends a message, if any does."""
        return END if self.variable_length else None

    @property
    def capacity(self) -> int:
        """How many distinct messages there are, the empty one included."""
        if not self.variable_length:
            return int(self.vocab_size**self.max_length)
        return sum((self.vocab_size - 1) ** length for length in range(self.max_length + 1))

    def carried(self, is_word: Symbols) -> Symbols:
        """[..., L]: 1 where a position is within the message, given 1 where its symbol is not the end."""
        if not self.variable_length:
            is_word = is_word * 0 + 1
        if isinstance(is_word, Tensor) and is_word.requires_grad:
            # cumprod's gradient looks for zeros on the host, which would stall a GPU.
            return torch.stack(list(accumulate(is_word.unbind(-1), torch.mul)), -1)
        return is_word.cumprod(-1)

    def transmit(self, symbols: Symbols) -> Symbols:
        """[..., L] symbols as the receiver gets them."""
        received: Symbols = symbols * self.carried(symbols != END)
        return received

    def corrupt(self, received: Tensor, generator: torch.Generator) -> Tensor:
        """Add the noise to transmitted symbols [..., L], or to one-hot ones [..., L, V]."""
        if not self.noise:
            return received
        one_hot = received.is_floating_point()
        symbols = received.argmax(-1) if one_hot else received
        hit = (uniform(symbols.shape, generator) < self.noise).to(symbols.device)
        hit &= self.carried(symbols != END).bool()
        drawn = integers(int(self.variable_length), self.vocab_size, symbols.shape, generator).to(
            symbols.device
        )
        if one_hot:
            return torch.where(hit[..., None], self.as_vectors(drawn).to(received.dtype), received)
        return torch.where(hit, drawn, received)

    def as_vectors(self, messages: Tensor) -> Tensor:
        """[..., L, V], as receivers take them."""
        if messages.is_floating_point():
            return messages
        blank = torch.zeros(*messages.shape, self.vocab_size, device=messages.device)
        return blank.scatter_(-1, messages[..., None], 1)

    def lengths(self, symbols: Symbols) -> Symbols:
        lengths: Symbols = self.carried(symbols != END).sum(-1)
        return lengths

    def transmit_one_hot(self, symbols: Tensor) -> tuple[Tensor, Tensor]:
        """`transmit` for one-hot symbols [..., L, V], keeping gradients. Also returns `carried` [..., L]."""
        carried = self.carried(1 - symbols[..., END])
        if not self.variable_length:
            return symbols, carried
        heard = self.heard(carried)[..., None]
        return pad(1 - heard, (END, self.vocab_size - 1 - END)).addcmul_(symbols, heard), carried

    @staticmethod
    def heard(carried: Tensor) -> Tensor:
        """[..., L]: 1 where the sender's choice mattered: the message, and the symbol that ends it."""
        return pad(carried[..., :-1], (1, 0), value=1)

    def spell(self, symbols: Symbols) -> str:
        """One message as text."""
        if symbols.ndim > 1:
            return "(real numbers)"
        return " ".join(map(str, symbols[: int(self.lengths(symbols))].tolist())) or "(empty)"
