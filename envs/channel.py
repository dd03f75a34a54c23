"""What a message may be. The end-of-message rule is written here and nowhere else."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from refpop.datasets.errors import InputError

END = 0
Symbols = TypeVar("Symbols", Tensor, NDArray[Any])


@dataclass(frozen=True)
class Channel:
    """A message is `max_length` symbols from 0 to `vocab_size - 1`.

    With `variable_length`, symbol 0 ends the message, and what follows it is erased to 0. Otherwise 0 is a
    symbol like any other.
    """

    vocab_size: int
    max_length: int
    variable_length: bool = True

    def __post_init__(self) -> None:
        if self.vocab_size < 2 or self.max_length < 1:
            raise InputError(f"vocab_size must be 2 or more and max_length 1 or more, not {self}")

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

    def lengths(self, symbols: Symbols) -> Symbols:
        lengths: Symbols = self.carried(symbols != END).sum(-1)
        return lengths

    def transmit_one_hot(self, symbols: Tensor) -> tuple[Tensor, Tensor]:
        """`transmit` for one-hot symbols [..., L, V], keeping gradients. Also returns `carried` [..., L]."""
        carried = self.carried(1 - symbols[..., END])
        if not self.variable_length:
            return symbols, carried
        heard = self.heard(carried)[..., None]
        end = (torch.arange(self.vocab_size, device=symbols.device) == END).to(symbols.dtype)
        return end.lerp(symbols, heard), carried

    @staticmethod
    def heard(carried: Tensor) -> Tensor:
        """[..., L]: 1 where the sender's choice mattered: the message, and the symbol that ends it."""
        return torch.nn.functional.pad(carried[..., :-1], (1, 0), value=1)

    def spell(self, symbols: Symbols) -> str:
        """One message as text."""
        return " ".join(map(str, symbols[: int(self.lengths(symbols))].tolist())) or "(empty)"
