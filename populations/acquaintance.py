"""Episodes in which a sender with a listener model gets to know one receiver, with its weights frozen."""

from collections.abc import Sequence

import torch
from torch import Tensor

from refpop.agents.agent import Agent, Player
from refpop.agents.listener_model import ListenerModel
from refpop.envs.rules import Deal, wins


@torch.no_grad()
def get_acquainted(
    sender: Agent, model: ListenerModel, receiver: Player, rounds: Sequence[Deal], seed: int
) -> list[Tensor]:
    """The embeddings [episodes, E] after 0, 1, 2... games. Each round holds one game of every episode."""
    episodes = len(rounds[0].target)
    if model.told_among:
        told = model.embed(model.read(model.told(receiver.place if isinstance(receiver, Agent) else None)), 1)
        return [told.expand(episodes, -1)] * (len(rounds) + 1)
    embeddings, read = [model.stranger(episodes)], []
    each = torch.arange(episodes, device=sender.table.device)
    static = torch.Generator().manual_seed(seed)
    for deal in rounds:
        target = sender.table[deal.target_image]
        message = sender.describe(target, embeddings[-1])
        (choice,) = receiver.pointer(deal)(sender.channel.corrupt(message, static), each[None])
        said, chosen = sender.channel.as_vectors(message), sender.table[deal.candidates[each, choice]]
        read.append(model.read(model.note(target, said, wins(choice, deal.target).float(), chosen)))
        embeddings.append(model.embed(torch.stack(read).sum(0), len(read)))
    return embeddings
