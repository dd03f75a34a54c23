"""The referential game wired with the classes of a checkout of EGG, at the best speed that they allow."""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

CANDIDATES, EMBEDDING = 6, 32


@dataclass(frozen=True)
class Size:
    batch: int
    features: int
    length: int
    vocab: int
    hidden: int


PAPER = Size(batch=128, features=2048, length=10, vocab=101, hidden=256)
SMALL = Size(batch=32, features=512, length=5, vocab=20, hidden=64)


def import_egg(checkout: Path) -> ModuleType:
    sys.path.insert(0, str(checkout))
    try:
        return importlib.import_module("egg.core")
    except ImportError as error:
        sys.exit(f"--egg: {error}; give a checkout of EGG, and pip install editdistance wandb")


class Start(nn.Linear):
    def forward(self, features: Tensor, aux_input: object = None) -> Tensor:  # type: ignore[override]
        return super().forward(features)


class Point(nn.Module):
    def forward(self, state: Tensor, keys: Tensor, aux_input: object = None) -> Tensor:
        return (keys @ state[..., None])[..., 0]


def game_loss(
    _sent: Tensor, _message: Tensor, _keys: Tensor, scores: Tensor, target: Tensor, _aux: object
) -> object:
    return cross_entropy(scores, target, reduction="none"), {"acc": (scores.argmax(1) == target).float()}


class EggPair:
    """The paper's agents. Features are in memory, candidates are projected once a step, and Adam is fused."""

    def __init__(self, egg: ModuleType, size: Size, learner: str, tables: tuple[Tensor, Tensor]) -> None:
        self.size, self.tables = size, tables
        start, shape = Start(size.features, size.hidden), (size.vocab, EMBEDDING, size.hidden)
        logging = {"train_logging_strategy": egg.LoggingStrategy.minimal()}
        if learner == "gumbel":
            gumbel = {"temperature": 1.0, "trainable_temperature": True, "straight_through": True}
            sender = egg.RnnSenderGS(start, *shape, size.length, cell="lstm", **gumbel)
            receiver = egg.RnnReceiverGS(Point(), *shape, cell="lstm")
            self.game = egg.SenderReceiverRnnGS(sender, receiver, game_loss, **logging)
        else:
            sender = egg.RnnSenderReinforce(start, *shape, size.length, cell="lstm")
            receiver = egg.RnnReceiverDeterministic(Point(), *shape, cell="lstm")
            self.game = egg.SenderReceiverRnnReinforce(sender, receiver, game_loss, 0.01, **logging)
        self.look = nn.Linear(size.features, size.hidden)
        weights = nn.ModuleList([self.game, self.look]).to(tables[0].device).parameters()
        self.optimiser = torch.optim.Adam(weights, 1e-3, fused=True)

    def step(self, rows: Tensor, shared_pool: bool = False) -> None:
        """One update on `rows`. With `shared_pool`, distractors are other targets, so fewer are projected."""
        batch, device = self.size.batch, rows.device
        target = torch.randint(CANDIDATES, (batch,), device=device)
        if shared_pool:
            pool = rows[torch.randint(len(rows), (batch,), device=device)]
            slots = (
                (torch.arange(batch, device=device) - target)[:, None]
                + torch.arange(CANDIDATES, device=device)
            ) % batch
            described, keys = pool, nn.functional.embedding(slots, self.look(self.tables[1][pool]).tanh())
        else:
            candidates = rows[torch.randint(len(rows), (batch, CANDIDATES), device=device)]
            described = candidates.gather(1, target[:, None])[:, 0]
            keys = self.look(nn.functional.embedding(candidates, self.tables[1])).tanh()
        loss, _ = self.game.train()(self.tables[0][described], target, keys)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()

    @torch.no_grad()
    def accuracy(self, candidates: Tensor, target: Tensor) -> float:
        described = candidates.gather(1, target[:, None])[:, 0]
        shown, slots = candidates.unique(return_inverse=True)
        keys = self.look(self.tables[1][shown]).tanh()[slots]
        return float(self.game.eval()(self.tables[0][described], target, keys)[1].aux["acc"].mean())
