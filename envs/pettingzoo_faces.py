"""PettingZoo's two interfaces, over any episode in which one of a pair speaks and the other chooses."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo import AECEnv, ParallelEnv

from refpop.common.errors import InputError
from refpop.envs.adapters.seeding import Seeding
from refpop.envs.rendering import RENDER_FPS, RENDER_MODES, check_render_mode


class Episode(Protocol):
    """`bouts` are the round's games. Each has a `sender`, a `receiver` and, once spoken, a `message`."""

    @property
    def game(self) -> Any:
        """Gives each role's spaces, and checks actions by `messages` and `choices`."""

    @property
    def role(self) -> Mapping[str, str]: ...

    @property
    def bouts(self) -> Sequence[Any]: ...

    def reset(self, seed: int | None) -> None: ...

    def next_round(self) -> bool: ...

    def speak(self, bout: Any, message: Any) -> None: ...

    def point(self, bout: Any, choice: int) -> float: ...

    def observe(self, agent: str) -> Any: ...

    def info(self, agent: str) -> dict[str, Any]: ...

    def state_space(self) -> spaces.Box: ...

    def state(self) -> Any: ...

    def render(self, mode: str) -> Any: ...


class _Face:
    """What the AEC and the Parallel env have in common."""

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": RENDER_MODES,
        "render_fps": RENDER_FPS,
        # A receiver must see this round's message, which PettingZoo's own conversion would hide from it.
        "is_parallelizable": False,
    }

    def __init__(self, name: str, episode: Episode, render_mode: str | None) -> None:
        self.metadata = {**self.metadata, "name": name}
        self.render_mode = check_render_mode(render_mode)
        self._episode, self.game = episode, episode.game
        self._seeding, self.roles = Seeding(), dict(episode.role)
        self.possible_agents = list(episode.role)
        self.agents: list[str] = []
        self.observation_spaces: dict[str, spaces.Space[Any]] = {
            agent: self.game.observation_space(role) for agent, role in episode.role.items()
        }
        self.action_spaces: dict[str, spaces.Space[Any]] = {
            agent: self.game.action_space(role) for agent, role in episode.role.items()
        }
        self.state_space = episode.state_space()
        self._has_reset = False

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def state(self) -> Any:
        return self._episode.state()

    def render(self) -> Any:
        if not self._has_reset:
            raise ResetNeeded("call reset() before render()")
        return self._episode.render(self.render_mode) if self.render_mode else None

    def close(self) -> None:
        pass

    def _begin(self, seed: int | None) -> None:
        self._episode.reset(self._seeding.at_reset(seed))
        self.agents = self.possible_agents[:]
        self._has_reset = True

    def _require_agents(self) -> None:
        if not self.agents:
            raise ResetNeeded("no episode is under way; call reset() first")


class TurnEnv(_Face, AECEnv[str, Any, Any]):
    """Each pair of a round takes its two turns, then the next pair."""

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._begin(seed)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self._paid: tuple[str, ...] = ()
        self._open_round()

    def observe(self, agent: str) -> Any:
        return self._episode.observe(agent)

    def last(self, observe: bool = True) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._require_agents()
        return super().last(observe)

    def step(self, action: Any) -> None:
        self._require_agents()
        agent, episode = self.agent_selection, self._episode
        if self.terminations[agent]:
            self._was_dead_step(action)
            return
        bout = episode.bouts[self._turn]
        if agent == bout.sender:
            episode.speak(bout, self.game.messages(action))
            self._pay(agent, (), 0.0)
            self.agent_selection = bout.receiver
        else:
            self._pay(agent, (bout.sender, agent), episode.point(bout, int(self.game.choices(action))))
            self._turn += 1
            if self._turn < len(episode.bouts):
                self.agent_selection = episode.bouts[self._turn].sender
            else:
                episode.next_round()
                self._open_round()
        if self.render_mode == "human":
            self.render()

    def _pay(self, actor: str, players: tuple[str, ...], reward: float) -> None:
        """Touches only those involved, so a turn costs the same in a population of any size."""
        self._cumulative_rewards[actor] = 0.0
        for player in self._paid:
            self.rewards[player] = 0.0
        for player in players:
            self.rewards[player] = reward
            self._cumulative_rewards[player] += reward
        self._paid = players

    def _open_round(self) -> None:
        bouts = self._episode.bouts
        self._turn = 0
        self.infos = {agent: self._episode.info(agent) for agent in self.agents}
        self.agent_selection = bouts[0].sender if bouts else self.agents[0]
        if not bouts:
            self.terminations = dict.fromkeys(self.agents, True)


class PhaseEnv(_Face, ParallelEnv[str, Any, Any]):
    """Two steps a round: all paired senders speak, then all paired receivers choose.

    `info["acts"]` says whether an agent's next action counts. Other agents' actions may be left out.
    """

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        self._begin(seed)
        return self._observations(), self._infos()

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], dict[str, dict[str, Any]]]:
        self._require_agents()
        episode, actors = self._episode, self._actors()
        for agent in actors:
            if agent not in actions:
                raise InputError(f"it is the turn of '{agent}', but the actions hold none for it")
        rewards, over = dict.fromkeys(self.agents, 0.0), False
        # All actions are checked before any is played, so a bad one leaves the round as it was.
        if episode.bouts[0].message is None:
            messages = [self.game.messages(actions[agent]) for agent in actors]
            for bout, message in zip(episode.bouts, messages, strict=True):
                episode.speak(bout, message)
        else:
            choices = [int(self.game.choices(actions[agent])) for agent in actors]
            for bout, choice in zip(episode.bouts, choices, strict=True):
                rewards[bout.sender] = rewards[bout.receiver] = episode.point(bout, choice)
            over = not episode.next_round()
        if self.render_mode == "human":
            self.render()
        ended = dict.fromkeys(self.agents, over), dict.fromkeys(self.agents, False)
        self.agents = [] if over else self.agents
        return self._observations(), rewards, *ended, self._infos()

    def _actors(self) -> list[str]:
        return [bout.sender if bout.message is None else bout.receiver for bout in self._episode.bouts]

    def _observations(self) -> dict[str, Any]:
        return {agent: self._episode.observe(agent) for agent in self.possible_agents}

    def _infos(self) -> dict[str, dict[str, Any]]:
        actors = set(self._actors())
        return {
            agent: {**self._episode.info(agent), "acts": agent in actors} for agent in self.possible_agents
        }
