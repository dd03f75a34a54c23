"""What all referential envs share: their settings and their stream of deals. It needs no RL library."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from refpop.common.errors import InputError
from refpop.common.seeds import derive_seed
from refpop.datasets.imageset import Indices
from refpop.envs.actions import checked
from refpop.envs.channel import Channel
from refpop.envs.images import Data, choose_images, refuse_seen
from refpop.envs.observations import Observed, by_role, make_observer
from refpop.envs.partners import Partner
from refpop.envs.rendering import render_game
from refpop.envs.rules import Dealer, Sampling

ROLES = ("sender", "receiver")
# Games are dealt in blocks of this many candidates, so the stream is the same however it is drawn from.
CANDIDATES_PER_BLOCK = 24_576

if hasattr(os, "register_at_fork"):
    # Vector envs fork on Linux, and torch hangs in a forked child that uses its parent's thread pool.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class ReferentialGame:
    """The keyword arguments of every referential env.

    Args:
        data: an image folder, an `ImageSet`, or None for the drawn scenes or the images of the run that
            `observations` come from.
        split: `train`, `val` or `test`.
        distractors: candidates besides the target.
        sampling: where they come from: `uniform`, `same_class` or `other_classes`.
        vocab_size: symbols, end-of-message included.
        max_length: symbols in a message.
        variable_length: whether symbol 0 ends a message.
        noise: the chance that a word reaches the receiver as a uniformly drawn one.
        observations: `pixels`, `attributes`, a timm name such as `resnet18`, a table with a row for each
            image, or a function from the `ImageSet` to such a table; or one of these for each of
            `{"sender": ..., "receiver": ...}`.
            By default attributes where the images have them, and otherwise pixels.
        image_size: the side of pixel observations.
    """

    def __init__(
        self,
        *,
        data: Data = None,
        split: str = "train",
        distractors: int = 5,
        sampling: Sampling = "uniform",
        vocab_size: int = 10,
        max_length: int = 3,
        variable_length: bool = True,
        noise: float = 0.0,
        observations: Observed | Mapping[str, Observed] = None,
        image_size: int = 48,
    ) -> None:
        self.channel = Channel(vocab_size, max_length, variable_length, noise)
        self.candidates, self.image_size, self.split = distractors + 1, image_size, split
        observed = by_role("observations", observations, ROLES)
        self.images = images = choose_images(data, split, observed.values(), self.candidates)
        self.dealer = Dealer(images.splits[split], images.labels, distractors, sampling, split=split)
        self.observers = {"sender": make_observer(observed["sender"], images, image_size)}
        alike = observed["receiver"] is observed["sender"]
        self.observers["receiver"] = (
            self.observers["sender"] if alike else make_observer(observed["receiver"], images, image_size)
        )
        self._generator, self._noise = torch.Generator(), torch.Generator()
        self.seed(0)

    def admit(self, partner: Partner, role: str) -> None:
        """Check that a partner can play this role, and give the role the partner's own observations."""
        if partner.role not in (None, role):
            raise InputError(f"partner: this is a {partner.role}, and a {role} is needed here")
        for key in ("vocab_size", "max_length", "variable_length"):
            value = getattr(self.channel, key)
            if (known := partner.settings.get(key, value)) != value:
                raise InputError(f"{key}: the partner was trained with {known}, and this game has {value}")
        if partner.observations is not None:
            refuse_seen(partner.observations, self.images, self.split)
            self.observers[role] = make_observer(partner.observations, self.images, self.image_size)

    def seed(self, seed: int) -> None:
        self._generator.manual_seed(int(seed) % 2**64)
        self._noise.manual_seed(derive_seed(int(seed), "noise"))
        self._candidates, self._targets = np.empty((0, self.candidates), np.int64), np.empty(0, np.int64)
        self._used = 0

    def draw(self, games: int) -> tuple[Indices, Indices]:
        """The next independent games: candidates [games, C] and target positions [games]."""
        while self._used + games > len(self._targets):
            deal = self.dealer.deal(max(1, CANDIDATES_PER_BLOCK // self.candidates), 1, self._generator)
            self._candidates = np.concatenate([self._candidates[self._used :], deal.candidates[:, 0].numpy()])
            self._targets = np.concatenate([self._targets[self._used :], deal.target[:, 0].numpy()])
            self._used = 0
        start, self._used = self._used, self._used + games
        return self._candidates[start : self._used], self._targets[start : self._used]

    def blank(self, role: str) -> Any:
        """What a player is shown when it has no game."""
        table = self.observers[role].table
        if role == "sender":
            return np.zeros(table.shape[1:], table.dtype)
        candidates = np.zeros((self.candidates, *table.shape[1:]), table.dtype)
        return {"message": np.zeros(self.channel.max_length, np.int64), "candidates": candidates}

    def check(self, role: str, action: Any, *batch: int) -> Indices:
        if role == "sender":
            return checked(action, (*batch, self.channel.max_length), self.channel.vocab_size, "a message")
        return checked(action, batch, self.candidates, "a choice")

    def transmit(self, symbols: Indices) -> Indices:
        """Checked symbols as the receiver gets them."""
        sent = self.channel.transmit(symbols)
        if not self.channel.noise:
            return sent
        return self.channel.corrupt(torch.from_numpy(sent), self._noise).numpy()

    def messages(self, action: Any, *batch: int) -> Indices:
        """A sender's action, checked, as the receiver gets it."""
        return self.transmit(self.check("sender", action, *batch))

    def choices(self, action: Any, *batch: int) -> Indices:
        """A receiver's action, checked."""
        return self.check("receiver", action, *batch)

    def render(
        self,
        mode: str,
        who: str,
        candidates: Indices,
        target: int,
        message: Indices | None,
        choice: int | None,
    ) -> Any:
        """One game as text (`ansi`) or as a picture."""
        caption = f"{who}: {'(not yet spoken)' if message is None else self.channel.spell(message)}"
        pictures = [self.images.pictures[image] for image in candidates]
        return render_game(mode, pictures, target, caption, choice)
