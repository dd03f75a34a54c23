"""Many referential games at once, with both roles played from outside."""

from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

from refpop.common.errors import InputError
from refpop.datasets.imageset import Indices
from refpop.envs.adapters.seeding import Seeding
from refpop.envs.referential.game import ROLES, ReferentialGame
from refpop.envs.referential.spaces import spaces_of
from refpop.envs.rendering import check_render_mode, present
from refpop.envs.rules import wins


class GameBatch:
    """`count` games that go through `deal`, `send` and `choose` together. Actions come already checked."""

    def __init__(self, game: ReferentialGame, count: int) -> None:
        if count < 1:
            raise InputError("num_envs must be 1 or more")
        self.game, self.count, self._rows = game, count, np.arange(count)
        self._shown: tuple[Any, ...] = ()

    def seed(self, seed: int | None) -> None:
        if seed is not None:
            self.game.seed(seed)
            self._shown = ()

    def deal(self) -> NDArray[Any]:
        """What the senders observe."""
        self._candidates, self._targets = self.game.draw(self.count)
        self._messages: Indices | None = None
        return self.game.observers["sender"](self._candidates[self._rows, self._targets])

    def send(self, symbols: Indices) -> dict[str, Any]:
        """What the receivers observe."""
        self._messages = self.game.transmit(symbols)
        candidates = self.game.observers["receiver"](self._candidates)
        return {"message": self._messages.copy(), "candidates": candidates}

    def choose(self, choices: Indices) -> NDArray[np.bool_]:
        """Which games were won."""
        self._shown = self._candidates, self._targets, self._messages, choices
        won: NDArray[np.bool_] = wins(choices, self._targets)
        return won

    def render(self, mode: str, index: int) -> Any:
        """The game last played, so that its choice is in view."""
        candidates, targets, messages, choices = self._shown or (
            self._candidates,
            self._targets,
            self._messages,
            None,
        )
        message = None if messages is None else messages[index]
        choice = None if choices is None else int(choices[index])
        frame = self.game.render(
            mode, "sender to receiver", candidates[index], int(targets[index]), message, choice
        )
        return present(mode, [frame])


class TwoLearnerEnv:
    """`num_envs` referential games a call, in which you play both the sender and the receiver.

        targets = env.reset(seed=0)
        seen = env.send(messages)               # the receivers' `message` and `candidates`
        targets, rewards = env.choose(choices)  # the next games' targets, and 1 or 0 for these

    `observation_spaces` and `action_spaces` hold each role's spaces for one game.

    Args:
        render_mode: `rgb_array`, `human` or `ansi`.
        **settings: those of `ReferentialGame`.
    """

    def __init__(self, num_envs: int = 256, *, render_mode: str | None = None, **settings: Any) -> None:
        self.num_envs, self.render_mode = num_envs, check_render_mode(render_mode)
        self.game = ReferentialGame(**settings)
        self.observation_spaces = {role: spaces_of(self.game, role).observation for role in ROLES}
        self.action_spaces = {role: spaces_of(self.game, role).action for role in ROLES}
        self._games, self._seeding = GameBatch(self.game, num_envs), Seeding()
        self._next_call = "reset"

    def reset(self, seed: int | None = None) -> NDArray[Any]:
        """The targets of new games."""
        self._games.seed(self._seeding.at_reset(seed))
        self._next_call = "send"
        return self._games.deal()

    def send(self, messages: Any) -> dict[str, Any]:
        """Takes symbols [num_envs, max_length], and returns what the receivers observe."""
        self._expect("send")
        seen = self._games.send(self.game.check("sender", messages, self.num_envs))
        self._next_call = "choose"
        return seen

    def choose(self, choices: Any) -> tuple[NDArray[Any], NDArray[np.float32]]:
        """Takes positions [num_envs], and returns the next games' targets and these games' rewards."""
        self._expect("choose")
        won = self._games.choose(self.game.check("receiver", choices, self.num_envs))
        if self.render_mode == "human":
            self.render()
        self._next_call = "send"
        return self._games.deal(), won.astype(np.float32)

    def render(self, index: int = 0) -> Any:
        """One of the games last played."""
        if self._next_call == "reset":
            self._expect("render")
        return self._games.render(self.render_mode, index) if self.render_mode else None

    def _expect(self, call: str) -> None:
        if call != self._next_call:
            error = ResetNeeded if self._next_call == "reset" else InputError
            raise error(f"call {self._next_call}() before {call}()")
