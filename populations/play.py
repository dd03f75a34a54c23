"""One round of games for several pairs at once, with the gradients that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from refpop.agents.agent import Speaker
from refpop.agents.learners import Feedback, mean_entropy
from refpop.agents.listener_model import ListenerModel
from refpop.agents.receivers import Receiver
from refpop.agents.senders import Utterance
from refpop.agents.stacking import Stack, Trainee, stacks_of
from refpop.envs.channel import Channel
from refpop.envs.rules import Deal, wins

# In training, as a multiple of the practice games in evaluation.
LONGEST_EPISODE = 1.5


@dataclass(frozen=True)
class Match:
    """A sender and a receiver, each with its own table of features."""

    speaker: Trainee[Speaker]
    speaker_table: Tensor
    receiver: Trainee[Receiver]
    receiver_table: Tensor
    notes: Tensor | None = None  # [G, F]: what a listener model has of this partner


@dataclass(frozen=True)
class Round:
    """What happened in B games for each of P pairs."""

    deal: Deal
    rows: Tensor  # [P, M]: the table rows that showed the pools to the senders
    message: Tensor  # one-hot, before any noise, [P, B, L, V]
    logits: Tensor  # [P, B, L, V]
    carried: Tensor  # [P, B, L]
    scores: Tensor  # [P, B, C]
    choice: Tensor  # [P, B]
    reward: Tensor  # [P, B]
    cost: Tensor  # [P, B]
    loss: Tensor  # [P], of both players
    stacks: Sequence[Stack[Any]]

    def notes(self, pair: int, table: Tensor) -> Tensor:
        """One sender's side of its games, seen through its own `table`."""
        slots = self.deal.slots[pair].gather(-1, torch.stack([self.deal.target[pair], self.choice[pair]], -1))
        target, chosen = table[self.rows[pair, slots]].unbind(1)
        return ListenerModel.note(target, self.message[pair], self.reward[pair], chosen)

    @torch.no_grad()
    def readings(self) -> dict[str, Tensor]:
        """Each [P]."""
        entropy = mean_entropy(self.logits.float().log_softmax(-1), Channel.heard(self.carried))
        values = {
            "loss": self.cost,
            "accuracy": self.reward,
            "entropy": entropy,
            "message_length": self.carried.sum(-1),
        }
        return {name: value.float().mean(-1) for name, value in values.items()}


@dataclass(frozen=True)
class Referee:
    """Plays rounds. With `whole_pool`, the receiver's loss ranks the target among the whole pool."""

    channel: Channel
    length_cost: float
    whole_pool: bool
    feature_noise: float = 0.0
    practice_games: int = 10

    def play(
        self,
        matches: Sequence[Match],
        deal: Deal,
        rows: Tensor,
        receiver_rows: Tensor,
        generator: torch.Generator,
        progress: float,
    ) -> Round:
        """`rows` and `receiver_rows` [P, M] are the table rows that show the deal's pools to each side."""
        target_slot = deal.target_slot
        target_rows = rows.gather(-1, target_slot)
        speakers = stacks_of([match.speaker for match in matches])
        utterances: list[Utterance] = []
        for places, stack in speakers:
            features = stack.enter(
                self._look_up([(matches[i].speaker_table, target_rows[i]) for i in places], generator)
            )
            if model := stack.module.listener_model:
                notes = stack.enter(torch.stack([cast(Tensor, matches[i].notes) for i in places]))
                features = model(features, self._embeddings(model, notes, features.shape[:-1], generator))
            choose = partial(stack.module.learner.sample, generator=generator, progress=progress)
            utterances.append(stack.module.sender(features, choose))
        message, carried = self.channel.transmit_one_hot(_merge(speakers, [u.symbols for u in utterances]))
        received = self.channel.corrupt(message, generator)

        receivers = stacks_of([match.receiver for match in matches])
        ratings = []
        for places, listeners in receivers:
            features = self._look_up(
                [(matches[i].receiver_table, receiver_rows[i]) for i in places], generator
            )
            ratings.append(
                listeners.module(listeners.enter(_select(received, places)), listeners.enter(features))
            )
        pool_scores = _merge(receivers, ratings).float()
        scores = pool_scores.gather(-1, deal.slots)
        ranked, right = (pool_scores, target_slot) if self.whole_pool else (scores, deal.target)
        cost = -ranked.log_softmax(-1).gather(-1, right[..., None])[..., 0]
        if self.length_cost:
            cost = cost + self.length_cost * carried.sum(-1)
        choice = scores.argmax(-1)
        reward = wins(choice, deal.target).float()

        feedback = Feedback(cost.detach(), reward, self.channel.heard(carried.detach()))
        own_losses = [
            stack.module.learner.loss(
                utterance, Feedback(*(stack.enter(_select(x, places)) for x in feedback)), progress
            )
            for (places, stack), utterance in zip(speakers, utterances, strict=True)
        ]
        loss = (cost + _merge(speakers, own_losses)).mean(-1)
        logits = _merge(speakers, [utterance.logits.detach() for utterance in utterances])
        stacks: list[Stack[Any]] = [stack for _, stack in speakers] + [stack for _, stack in receivers]
        return Round(deal, rows, message, logits, carried, scores, choice, reward, cost, loss, stacks)

    def _embeddings(
        self, model: ListenerModel, notes: Tensor, games: torch.Size, generator: torch.Generator
    ) -> Tensor:
        """Each game stands at a random point of an episode, whose earlier games are a sample of the notes."""
        count = notes.shape[-2]
        draws = torch.rand((*games, count + 1), generator=generator, device=notes.device)
        share = (
            1 if model.told_among else draws[..., :1] * LONGEST_EPISODE * self.practice_games / max(1, count)
        )
        recalled = (draws[..., 1:] < share).float()
        return model.embed(recalled @ model.read(notes), recalled.sum(-1, keepdim=True))

    def _look_up(self, wanted: Sequence[tuple[Tensor, Tensor]], generator: torch.Generator) -> Tensor:
        """[agents, N, D] from each agent's table and rows, with fresh noise."""
        table, rows = wanted[0]
        features = table.new_empty(len(wanted), len(rows), table.shape[1])
        for (table, rows), place in zip(wanted, features, strict=True):
            torch.index_select(table, 0, rows, out=place)
        if self.feature_noise:
            features += torch.empty_like(features).normal_(0, self.feature_noise, generator=generator)
        return features


def _select(values: Tensor, places: list[int]) -> Tensor:
    return values if len(places) == len(values) else torch.stack([values[place] for place in places])


def _merge(stacks: Sequence[tuple[list[int], Stack[Any]]], outputs: Sequence[Tensor]) -> Tensor:
    """The stacks' outputs, back in the order of the pairs."""
    parts = [stack.leave(output) for (_, stack), output in zip(stacks, outputs, strict=True)]
    if len(parts) == 1:
        return parts[0]
    by_place = {
        place: row
        for (places, _), part in zip(stacks, parts, strict=True)
        for place, row in zip(places, part.unbind(), strict=True)
    }
    return torch.stack([by_place[place] for place in range(len(by_place))])
