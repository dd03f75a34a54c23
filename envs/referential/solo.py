"""The referential game for Gymnasium: one role is the agent, and a partner plays the other."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from refpop.common.errors import InputError, suggest
from refpop.envs.adapters.gymnasium import SingleAdapter, VectorAdapter
from refpop.envs.adapters.protocols import Spaces
from refpop.envs.observations import by_role
from refpop.envs.partners import AnyPartner, Partner, as_partner
from refpop.envs.referential.batched import GameBatch
from refpop.envs.referential.game import ROLES, ReferentialGame
from refpop.envs.referential.scripted import scripted_partner
from refpop.envs.referential.spaces import spaces_of


class SoloEpisodes(GameBatch):
    """`count` copies of one role, each at a game of its own against the partner."""

    def __init__(
        self, role: str, count: int, *, partner: AnyPartner | None = None, rounds: int = 1, **settings: Any
    ) -> None:
        if role not in ROLES:
            raise InputError(f"role: '{role}' is unknown; {suggest(role, ROLES)}")
        if rounds < 1:
            raise InputError("rounds must be 1 or more")
        self.role, self.rounds, self._rounds_left = role, rounds, 0
        other_role = "receiver" if role == "sender" else "sender"
        given = None if partner is None else as_partner(partner)
        game = ReferentialGame(**(_with_partner(settings, given, other_role) if given else settings))
        self.partner = given or scripted_partner(other_role, game.images, game.channel)
        game.admit(self.partner, other_role)
        super().__init__(game, count)

    def spaces(self, role: str) -> Spaces:
        return spaces_of(self.game, role)

    def begin(self, seed: int | None) -> Any:
        self.seed(seed)
        self._rounds_left = self.rounds
        return self._next_games()

    def play(self, actions: Any) -> tuple[Any | None, NDArray[np.bool_]]:
        if self.role == "sender":
            actions = self.game.check("receiver", self.partner.act(self.send(actions)), self.count)
        won = self.choose(actions)
        self._rounds_left -= 1
        return self._next_games() if self._rounds_left else None, won

    def _next_games(self) -> Any:
        targets = self.deal()
        if self.role == "sender":
            return targets
        return self.send(self.game.check("sender", self.partner.act(targets), self.count))


def _with_partner(settings: dict[str, Any], partner: Partner, role: str) -> dict[str, Any]:
    """The partner's settings are defaults, and its observations have their say in the split."""
    merged = {**partner.settings, **settings}
    if merged.get("data") is None:
        merged["data"] = partner.settings.get("data")
    if partner.observations is not None:
        observed = by_role("observations", merged.get("observations"), ROLES)
        merged["observations"] = observed | {role: partner.observations}
    return merged


class SoloEnv(SingleAdapter):
    """`refpop/Sender-v0` and `refpop/Receiver-v0`. A step is one game, with a reward of 1 or 0.

    The sender observes the target and acts with `max_length` symbols. The receiver observes `message` and
    `candidates`, and acts with a position. An episode's last observation is all zeros.

    Args:
        partner: a function from one observation to one action, a `Partner`, or None for the scripted one.
        rounds: games in an episode.
        render_mode: `rgb_array`, `human` or `ansi`.
        **settings: those of `ReferentialGame`.
    """

    def __init__(self, role: str, *, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(SoloEpisodes(role, 1, **settings), render_mode)


class SoloVectorEnv(VectorAdapter):
    """`num_envs` of `SoloEnv` as one batch. One seed serves all: they take their games from one stream."""

    def __init__(
        self,
        role: str,
        num_envs: int = 1,
        *,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        **settings: Any,
    ) -> None:
        super().__init__(SoloEpisodes(role, num_envs, **settings), render_mode, autoreset_mode)
