"""The referential game for Gymnasium: one role is the agent, and a partner plays the other."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from refpop.datasets.errors import InputError, suggest
from refpop.datasets.imageset import Indices
from refpop.envs.game import ROLES, ReferentialGame
from refpop.envs.partners import AnyPartner, as_partner, scripted_partner, unbatch
from refpop.envs.rendering import RENDER_FPS, RENDER_MODES, check_render_mode, present
from refpop.envs.rules import wins


class Seats:
    """`count` copies of one role, each at a game of its own against the partner."""

    def __init__(
        self, role: str, count: int, partner: AnyPartner | None, rounds: int, settings: dict[str, Any]
    ) -> None:
        if role not in ROLES:
            raise InputError(f"role: '{role}' is unknown; {suggest(role, ROLES)}")
        if min(count, rounds) < 1:
            raise InputError("num_envs and rounds must each be 1 or more")
        self.role, self.count, self.rounds = role, count, rounds
        other_role = "receiver" if role == "sender" else "sender"
        given = None if partner is None else as_partner(partner)
        self.game = game = ReferentialGame(**{**(given.settings if given else {}), **settings})
        self.partner = given or scripted_partner(other_role, game.images, game.channel)
        game.seat(self.partner, other_role)
        self._rows = np.arange(count)
        self._rounds_left = 0
        self._messages: Indices | None = None
        self._shown: tuple[Indices, Indices, Indices | None, Indices | None] | None = None

    def begin(self, seed: int | None) -> Any:
        if seed is not None:
            self.game.seed(seed)
        self._rounds_left = self.rounds
        observations = self._deal()
        if seed is not None or self._shown is None:
            self._shown = self._candidates, self._targets, self._messages, None
        return observations

    def play(self, actions: Any) -> tuple[Any | None, NDArray[np.bool_]]:
        """The next observations, or None at the end of an episode, and which games were won."""
        game = self.game
        if not self._rounds_left:
            raise ResetNeeded("no episode is under way; call reset() first")
        if self.role == "sender":
            self._messages = game.messages(actions, self.count)
            actions = self.partner.act(self._receivers_view(self._messages))
        choices = game.choices(actions, self.count)
        self._shown = self._candidates, self._targets, self._messages, choices
        won = wins(choices, self._targets)
        self._rounds_left -= 1
        return self._deal() if self._rounds_left else None, won

    def render(self, mode: str | None, seat: int) -> Any:
        """The game last played, so that its choice is in view."""
        if self._shown is None:
            raise ResetNeeded("call reset() before render()")
        if mode is None:
            return None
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


class SoloEnv(gymnasium.Env[Any, Any]):
    """`refpop/Sender-v0` and `refpop/Receiver-v0`. A step is one game, with a reward of 1 or 0.

    The sender observes the target and acts with `max_length` symbols. The receiver observes `message` and
    `candidates`, and acts with a position. An episode's last observation is all zeros.

    Args:
        partner: a function from one observation to one action, a `Partner`, or None for the scripted one.
        rounds: games in an episode.
        render_mode: `rgb_array`, `human` or `ansi`.
        **settings: those of `ReferentialGame`.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": RENDER_FPS}  # noqa: RUF012

    def __init__(
        self,
        role: str,
        *,
        partner: AnyPartner | None = None,
        rounds: int = 1,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        self.render_mode = check_render_mode(render_mode)
        self._seats = Seats(role, 1, partner, rounds, settings)
        self.game = self._seats.game
        self.observation_space = self.game.observation_space(role)
        self.action_space = self.game.action_space(role)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return unbatch(self._seats.begin(seed), 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        check = self.game.messages if self._seats.role == "sender" else self.game.choices
        observations, won = self._seats.play(check(action)[None])
        if self.render_mode == "human":
            self.render()
        over = observations is None
        return (
            self.game.blank(self._seats.role) if over else unbatch(observations, 0),
            float(won[0]),
            over,
            False,
            {},
        )

    def render(self) -> Any:
        return self._seats.render(self.render_mode, 0)


class SoloVectorEnv(VectorEnv[Any, Any, Any]):
    """`num_envs` of `SoloEnv` as one batch. An episode's last step returns the next one's first game."""

    metadata = {**SoloEnv.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(
        self,
        role: str,
        num_envs: int = 1,
        *,
        partner: AnyPartner | None = None,
        rounds: int = 1,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        self.num_envs, self.render_mode = num_envs, check_render_mode(render_mode)
        self._seats = Seats(role, num_envs, partner, rounds, settings)
        self.game = self._seats.game
        self.single_observation_space = self.game.observation_space(role)
        self.single_action_space = self.game.action_space(role)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """One seed serves all copies: they take their games in turn from one stream."""
        super().reset(seed=seed)
        return self._seats.begin(seed), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, won = self._seats.play(actions)
        over, infos = np.full(self.num_envs, observations is None), {}
        if observations is None:
            final = np.empty(self.num_envs, object)
            final.fill(self.game.blank(self._seats.role))
            infos = {
                "final_obs": final,
                "_final_obs": over.copy(),
                "final_info": {},
                "_final_info": over.copy(),
            }
            observations = self._seats.begin(None)
        if self.render_mode == "human":
            self._seats.render("human", 0)
        return observations, won.astype(np.float64), over, np.zeros_like(over), infos

    def render(self) -> tuple[Any, ...] | None:
        if self.render_mode in (None, "human"):
            return None
        return tuple(self._seats.render(self.render_mode, seat) for seat in range(self.num_envs))
