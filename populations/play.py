"""One round of games for several pairs at once, with the gradients that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from refpop.agents.agent import Speaker
from refpop.agents.learners import Feedback, mean_entropy
from refpop.agents.receivers import Receiver
from refpop.agents.senders import Utterance
from refpop.agents.stacking import Stack, Trainee, stacks_of
from refpop.envs.channel import Channel
from refpop.envs.rules import Deal, wins


@dataclass(frozen=True)
class Match:
    """A sender and a receiver, each with its own table of features."""

    speaker: Trainee[Speaker]
    speaker_table: Tensor
    receiver: Trainee[Receiver]
    receiver_table: Tensor


@dataclass(frozen=True)
class Round:
    """What happened in B games for each of P pairs."""

    deal: Deal
    message: Tensor  # one-hot as received, [P, B, L, V]
    logits: Tensor  # [P, B, L, V]
    carried: Tensor  # [P, B, L]
    scores: Tensor  # [P, B, C]
    reward: Tensor  # [P, B]
    cost: Tensor  # [P, B]
    loss: Tensor  # [P], of both players
    stacks: Sequence[Stack[Any]]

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

    def play(
        self, matches: Sequence[Match], deal: Deal, rows: Tensor, generator: torch.Generator, progress: float
    ) -> Round:
        """`rows` [P, M] are the table rows that show the deal's pools."""
        target_slot = deal.target_slot
        target_rows = rows.gather(-1, target_slot)
        speakers = stacks_of([match.speaker for match in matches])
        utterances: list[Utterance] = []
        for places, stack in speakers:
            features = _look_up([(matches[i].speaker_table, target_rows[i]) for i in places])
            choose = partial(stack.module.learner.sample, generator=generator, progress=progress)
            utterances.append(stack.module.sender(stack.enter(features), choose))
        message, carried = self.channel.transmit_one_hot(_merge(speakers, [u.symbols for u in utterances]))

        receivers = stacks_of([match.receiver for match in matches])
        ratings = []
        for places, listeners in receivers:
            features = _look_up([(matches[i].receiver_table, rows[i]) for i in places])
            ratings.append(
                listeners.module(listeners.enter(_select(message, places)), listeners.enter(features))
            )
        pool_scores = _merge(receivers, ratings).float()
        scores = pool_scores.gather(-1, deal.slots)
        ranked, right = (pool_scores, target_slot) if self.whole_pool else (scores, deal.target)
        cost = -ranked.log_softmax(-1).gather(-1, right[..., None])[..., 0]
        if self.length_cost:
            cost = cost + self.length_cost * carried.sum(-1)
        reward = wins(scores.argmax(-1), deal.target).float()

        feedback = Feedback(cost.detach(), reward, self.channel.heard(carried.detach()))
        own_losses = [
            stack.module.learner.loss(
                utterance, Feedback(*(stack.enter(_select(x, places)) for x in feedback))
            )
            for (places, stack), utterance in zip(speakers, utterances, strict=True)
        ]
        loss = (cost + _merge(speakers, own_losses)).mean(-1)
        logits = _merge(speakers, [utterance.logits.detach() for utterance in utterances])
        stacks: list[Stack[Any]] = [stack for _, stack in speakers] + [stack for _, stack in receivers]
        return Round(deal, message, logits, carried, scores, reward, cost, loss, stacks)


def _look_up(wanted: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """[agents, N, D] from each agent's table and rows."""
    table, rows = wanted[0]
    features = table.new_empty(len(wanted), len(rows), table.shape[1])
    for (table, rows), place in zip(wanted, features, strict=True):
        torch.index_select(table, 0, rows, out=place)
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
