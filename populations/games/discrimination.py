"""The referential game: the receiver picks the sender's target out from among distractors."""

from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator

from refpop.common.errors import InputError
from refpop.common.options import MAX_DISTRACTORS, AnyCase
from refpop.common.streams import Streams
from refpop.envs.rules import Deal, Dealer, Sampling, wins
from refpop.populations.games.base import Game, Outcome
from refpop.populations.items import Items
from refpop.populations.players import Player

USUAL_DISTRACTORS, GAMES_PER_DRAW = 5, 500


def _number_or_batch(value: Any) -> Any:
    if value is None or str(value).lower() == "batch":
        return value and "batch"
    if not (str(value).isdecimal() and 1 <= int(value) <= MAX_DISTRACTORS):
        raise ValueError(f"should be batch, or a whole number from 1 to {MAX_DISTRACTORS}, not {value!r}")
    return int(value)


class Discrimination(Game):
    """The cost is the receiver's cross-entropy on the target.

    With `batch`, that ranks the target among all the images of the batch, and wins are counted among six.
    """

    stackable = mixes_shapes = True
    most_games_per_deal = 100_000

    def __init__(
        self,
        items: Items,
        *,
        distractors: Annotated[
            int | Literal["batch"],
            BeforeValidator(_number_or_batch),
            "What agents train on: a number of candidates besides the target, or the rest of the `batch`.",
        ] = "batch",
        sampling: Annotated[
            Sampling,
            AnyCase,
            "Where they come from: `uniform`, or by default 5 from the `same_class` or `other_classes`.",
        ] = "uniform",
        test_distractors: int | None = None,
        test_sampling: Sampling | None = None,
    ) -> None:
        super().__init__(items)
        self.whole_batch = distractors == "batch"
        if self.whole_batch and sampling != "uniform":
            raise InputError(f"game: a batch is drawn uniformly; give a number of distractors for {sampling}")
        number = USUAL_DISTRACTORS if distractors == "batch" else distractors
        self._held_out = test_distractors or number, test_sampling or sampling
        if self.whole_batch:
            number = max(1, min(number, len(items.splits["train"]) - 1))
        self._training = number, sampling
        self._dealers: dict[tuple[str, torch.device], Dealer] = {}

    def deal(self, split: str, games: int, generator: torch.Generator) -> Deal:
        dealer = self._dealer(split, generator.device)
        if split == "train":
            if isinstance(generator, Streams):
                return dealer.deal(len(generator.rows), games, generator)
            deal = dealer.deal(1, games, Streams.of([generator]))
            return self._on_device(deal.pool[0], deal.slots[0], deal.target[0])
        # Held-out games are independent of each other, and have their images gathered in one pool.
        sizes = (min(GAMES_PER_DRAW, games - done) for done in range(0, games, GAMES_PER_DRAW))
        deals = [dealer.deal(size, 1, generator) for size in sizes]
        pool, slots = torch.cat([deal.candidates[:, 0] for deal in deals]).unique(return_inverse=True)
        return self._on_device(pool, slots, torch.cat([deal.target[:, 0] for deal in deals]))

    def play(self, deal: Deal, sender: Player, receiver: Player) -> Outcome:
        message = sender.describe(deal.target_image)
        if self.whole_batch and receiver.training and not receiver.scripted:
            ranked, right = receiver.score(message, deal.pool), deal.target_slot
            scores = ranked.gather(-1, deal.slots)
        else:
            ranked = scores = receiver.score(message, deal.pool, deal.slots)
            right = deal.target
        cost = -ranked.log_softmax(-1).gather(-1, right[..., None])[..., 0]
        choice = scores.argmax(-1)
        chosen = deal.pool.gather(-1, deal.slots.gather(-1, choice[..., None])[..., 0])
        return Outcome(cost, wins(choice, deal.target), message, scores, deal.target_image, chosen)

    def chance(self) -> float:
        return 1 / (self._held_out[0] + 1)

    def controls(self, deals: list[Deal]) -> dict[str, float]:
        """`class_naming` is for a receiver that is told the target's class, and guesses within it."""
        labels = self.items.labels
        alike = [
            (labels[deal.candidates] == labels[deal.target_image][:, None]).sum(1).cpu() for deal in deals
        ]
        return {"class_naming": float((1 / torch.cat(alike).double()).mean())}

    def _dealer(self, split: str, device: torch.device) -> Dealer:
        if (split, device) not in self._dealers:
            offered, rules = (
                self.items.splits[split].cpu(),
                self._training if split == "train" else self._held_out,
            )
            # The dealer sorts by class, and uniform games must be the same whichever clusters were found.
            labels = self.items.labels.cpu() * (self.items.classes_given or rules[1] != "uniform")
            self._dealers[split, device] = Dealer(offered, labels, *rules, split=split, device=device)
        return self._dealers[split, device]

    def _on_device(self, *parts: torch.Tensor) -> Deal:
        return Deal(*(part.to(self.items.labels.device) for part in parts))
