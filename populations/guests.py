"""Players from other people's code, seated at our exams."""

from dataclasses import dataclass

import torch
from torch import Tensor

from refpop.agents.agent import Pointer
from refpop.envs.partners import Partner
from refpop.envs.referential.game import ReferentialGame
from refpop.envs.rules import Deal

GAMES_PER_CALL = 256


@dataclass(frozen=True)
class Guest:
    """`game` shows the partner its images and checks its actions, just as an env would."""

    partner: Partner
    game: ReferentialGame

    def describe_images(self, images: Tensor) -> Tensor:
        sight = self.game.sights["sender"]
        parts = [part.numpy() for part in images.split(GAMES_PER_CALL)]
        return torch.cat(
            [torch.from_numpy(self.game.messages(self.partner.act(sight(part)), len(part))) for part in parts]
        )

    def pointer(self, deal: Deal) -> Pointer:
        def choose(messages: Tensor, candidates: Tensor) -> Tensor:
            seen = {
                "message": messages.numpy(),
                "candidates": self.game.sights["receiver"](candidates.numpy()),
            }
            return torch.from_numpy(self.game.choices(self.partner.act(seen), len(messages)))

        def point(messages: Tensor, heard: Tensor) -> Tensor:
            shown = deal.candidates.split(GAMES_PER_CALL)
            return torch.stack(
                [torch.cat(list(map(choose, messages[row].split(GAMES_PER_CALL), shown))) for row in heard]
            )

        return point
