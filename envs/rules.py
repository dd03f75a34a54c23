"""The referential game's rules, batched. The trainer, evaluation and every env play by this code."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar, get_args

import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from refpop.common.errors import InputError, suggest
from refpop.common.streams import Streams, integers, uniform

Sampling = Literal["uniform", "same_class", "other_classes"]
Positions = TypeVar("Positions", Tensor, NDArray[Any], int)
# What one turn of a Python loop costs, in random numbers drawn and ranked.
LOOP_OVERHEAD, USUAL_PAIRS = 2000, 4


def wins(choice: Positions, target: Positions) -> Any:
    """Both players earn 1 if the receiver points at the target, and 0 if not."""
    return choice == target


@dataclass(frozen=True)
class Deal:
    """B games, as image indices. A leading dimension, if there is one, runs over pools.

    Games draw on one pool, so that a receiver looks at each image once however many games show it.
    """

    pool: Tensor  # [..., M] images
    slots: Tensor  # [..., B, C] indices into the pool
    target: Tensor  # [..., B] positions among the C candidates

    @property
    def candidates(self) -> Tensor:
        """[..., B, C] images."""
        return self.pool.gather(-1, self.slots.flatten(-2)).view_as(self.slots)

    @cached_property
    def target_slot(self) -> Tensor:
        return self.slots.gather(-1, self.target[..., None])[..., 0]

    @cached_property
    def target_image(self) -> Tensor:
        return self.pool.gather(-1, self.target_slot)


class Dealer:
    """Deals games from one split: distinct candidates, with the target at a uniform position.

    An image whose class is too small to supply same-class distractors is never a target.
    """

    def __init__(
        self,
        images: ArrayLike,
        labels: ArrayLike,
        distractors: int,
        sampling: Sampling = "uniform",
        *,
        split: str = "this",
        device: torch.device | str = "cpu",
    ) -> None:
        """`images` are the split's indices into `labels`."""
        if sampling not in get_args(Sampling):
            raise InputError(f"sampling: '{sampling}' is unknown; {suggest(sampling, get_args(Sampling))}")
        if distractors < 1:
            raise InputError(f"distractors: a game needs at least 1, not {distractors}")
        self.distractors, self.sampling = distractors, sampling
        indices = torch.as_tensor(images, dtype=torch.long)
        classes, order = torch.as_tensor(labels)[indices].sort(stable=True)
        first = torch.searchsorted(classes, classes)
        size = torch.searchsorted(classes, classes, right=True) - first
        everyone = torch.full_like(size, len(indices))
        choices = {"uniform": everyone - 1, "same_class": size - 1, "other_classes": everyone - size}[
            sampling
        ]
        self._most_choices = int(choices.max()) if len(indices) else 0
        if self._most_choices < distractors:
            kind = {"uniform": "", "same_class": " of one class", "other_classes": " of other classes"}[
                sampling
            ]
            section = "game" if split == "train" else "evaluation"
            raise InputError(
                f"{section}.distractors: a game needs a target and {distractors} distractors{kind}, but the "
                f"{len(indices)} images of the {split} split offer {self._most_choices}; "
                "add images or use fewer"
            )
        self._images = indices[order].to(device)
        self._first, self._size, self._choices = first.to(device), size.to(device), choices.to(device)
        self._targets = torch.nonzero(choices >= distractors)[:, 0].to(device)

    @property
    def chance(self) -> float:
        return 1 / (self.distractors + 1)

    def deal(self, pools: int, games: int, generator: torch.Generator) -> Deal:
        """`games` games from each of `pools` independent pools. With one game a pool, all are independent."""
        draw = self._draw_uniform if self.sampling == "uniform" else self._draw_by_class
        pool, slots = draw((pools, games), generator)
        order = uniform(slots.shape, generator).argsort(-1)
        return Deal(pool, slots.gather(-1, order), order.argmin(-1))

    def _draw_uniform(self, shape: tuple[int, int], generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """A uniform pool, then uniform games within it, so each game is uniform over the whole split."""
        total, device = len(self._images), self._images.device
        size = min(total, max(shape[1], self.distractors + 1))
        pool = draw_distinct(torch.full(shape[:-1], total, device=device), total, size, generator)
        # The pool's images take turns as the target, which teaches more per batch than drawing with repeats.
        first = integers(0, size, (shape[0], 1, 1), generator)
        target = (first + torch.arange(shape[1], device=device)[:, None]) % size
        others = draw_distinct(
            torch.full(shape, size - 1, device=device), size - 1, self.distractors, generator
        )
        return self._images[pool], torch.cat([target, others + (others >= target)], -1)

    def _draw_by_class(self, shape: tuple[int, int], generator: torch.Generator) -> tuple[Tensor, Tensor]:
        device = self._images.device
        target = self._targets[integers(0, len(self._targets), (*shape, 1), generator)]
        others = draw_distinct(self._choices[target[..., 0]], self._most_choices, self.distractors, generator)
        # Images are sorted by class, so a class is a range to count within, or to jump over.
        if self.sampling == "same_class":
            others = others + self._first[target]
            others = others + (others >= target)
        else:
            others = others + self._size[target] * (others >= self._first[target])
        chosen = torch.cat([target, others], -1)
        shown = math.prod(chosen.shape[-2:])
        if shown >= len(self._images):
            return self._images.expand(*shape[:-1], -1), chosen
        slots = torch.arange(shown, device=device).view(chosen.shape[-2:]).expand_as(chosen)
        return self._images[chosen.flatten(-2)], slots


def draw_distinct(limits: Tensor, highest: int, count: int, generator: torch.Generator) -> Tensor:
    """[..., count]: a uniform set of integers below each of `limits`, of which `highest` is the largest."""
    device = limits.device
    if highest == count:
        return torch.arange(count, device=device).expand(*limits.shape, -1)
    # Which way a pair's games are drawn must not depend on how many pairs are dealt with it.
    sets = limits[0].numel() * USUAL_PAIRS if isinstance(generator, Streams) else limits.numel()
    if sets * highest <= count * (LOOP_OVERHEAD + sets * count):
        keys = uniform((*limits.shape, highest), generator)
        return keys.masked_fill_(torch.arange(highest, device=device) >= limits[..., None], -1).topk(count)[1]
    # Floyd's algorithm, whose cost does not grow with the limit.
    tops = limits[..., None] - count + torch.arange(count, device=device)
    drawn = integers(0, 2**62, tops.shape, generator) % (tops + 1)
    for turn in range(1, count):
        taken = (drawn[..., :turn] == drawn[..., turn, None]).any(-1)
        drawn[..., turn] = torch.where(taken, tops[..., turn], drawn[..., turn])
    return drawn
