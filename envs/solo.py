"""The referential game for Gymnasium: one role is the agent, and a partner plays the other."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from refpop.common.errors import InputError, suggest
from refpop.datasets.imageset import Indices
from refpop.envs.game import ROLES, ReferentialGame
from refpop.envs.gymnasium_faces import BatchedEnv, SingleEnv
from refpop.envs.observations import by_role
from refpop.envs.partners import AnyPartner, as_partner, scripted_partner
from refpop.envs.rendering import present
from refpop.envs.rules import wins


class ReferentialSeats:
    """`count` copies of one role, each at a game of its own against the partner."""

    def __init__(
        self, role: str, count: int, *, partner: AnyPartner | None = None, rounds: int = 1, **settings: Any
    ) -> None:
        if role not in ROLES:
            raise InputError(f"role: '{role}' is unknown; {suggest(role, ROLES)}")
        if min(count, rounds) < 1:
            raise InputError("num_envs and rounds must each be 1 or more")
        self.role, self.count, self.rounds = role, count, rounds
        other_role = "receiver" if role == "sender" else "sender"
        given = None if partner is None else as_partner(partner)
        if given:
            if settings.get("data") is None:
                settings.pop("data", None)
            settings = {**given.settings, **settings}
        if given and given.observations is not None:
            observed = by_role("observations", settings.get("observations"), ROLES)
            settings["observations"] = observed | {other_role: given.observations}
        self.game = game = ReferentialGame(**settings)
        self.partner = given or scripted_partner(other_role, game.images, game.channel)
        game.seat(self.partner, other_role)
        self._rows = np.arange(count)
        self._rounds_left = 0
        self._messages: Indices | None = None
        self._shown: tuple[Any, ...] = ()

    def begin(self, seed: int | None) -> Any:
        if seed is not None:
            self.game.seed(seed)
        self._rounds_left = self.rounds
        observations = self._deal()
        if seed is not None or not self._shown:
            self._shown = self._candidates, self._targets, self._messages, None
        return observations

    def play(self, actions: Any) -> tuple[Any | None, NDArray[np.bool_]]:
        """The next observations, or None at the end of an episode, and which games were won."""
        game = self.game
        if self.role == "sender":
            self._messages = game.messages(actions, self.count)
            actions = self.partner.act(self._receivers_view(self._messages))
        choices = game.choices(actions, self.count)
        self._shown = self._candidates, self._targets, self._messages, choices
        won = wins(choices, self._targets)
        self._rounds_left -= 1
        return self._deal() if self._rounds_left else None, won

    def render(self, mode: str, seat: int) -> Any:
        """The game last played, so that its choice is in view."""
        candidates, targets, messages, choices = self._shown
        message = None if messages is None else messages[seat]
        choice = None if choices is None else int(choices[seat])
        frame = self.game.render(
            mode, "sender to receiver", candidates[seat], int(targets[seat]), message, choice
        )
        return present(mode, [frame])

    def _deal(self) -> Any:
        game = self.game
        self._candidates, self._targets = game.draw(self.count)
        self._messages = None
        targets = game.sights["sender"](self._candidates[self._rows, self._targets])
        if self.role == "sender":
            return targets
        self._messages = game.messages(self.partner.act(targets), self.count)
        return self._receivers_view(self._messages)

    def _receivers_view(self, messages: Indices) -> dict[str, Any]:
        return {"message": messages.copy(), "candidates": self.game.sights["receiver"](self._candidates)}


class SoloEnv(SingleEnv):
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
        super().__init__(ReferentialSeats(role, 1, **settings), render_mode)


class SoloVectorEnv(BatchedEnv):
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
        super().__init__(ReferentialSeats(role, num_envs, **settings), render_mode, autoreset_mode)
