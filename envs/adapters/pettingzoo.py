"""PettingZoo's two interfaces, for any game whose players take turns."""

from collections.abc import Sequence
from typing import Any

from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo import AECEnv, ParallelEnv

from refpop.common.errors import InputError
from refpop.envs.adapters.protocols import Episode, Interaction
from refpop.envs.adapters.seeding import Seeding
from refpop.envs.rendering import RENDER_FPS, RENDER_MODES, check_render_mode


class _Adapter:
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
        self._seeding, self.roles = Seeding(), dict(episode.roles)
        self.possible_agents = list(episode.roles)
        self.agents: list[str] = []
        of_agent = {agent: episode.spaces(role) for agent, role in self.roles.items()}
        self.observation_spaces = {agent: its.observation for agent, its in of_agent.items()}
        self.action_spaces = {agent: its.action for agent, its in of_agent.items()}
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


class AECAdapter(_Adapter, AECEnv[str, Any, Any]):
    """Each game of a round is played to its end, then the next."""

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._begin(seed)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self._paid: Sequence[str] = ()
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
        interaction = episode.interactions[self._playing]
        reward = episode.act(interaction, self.game.check(self.roles[agent], action))
        self._pay(agent, interaction.players if reward else (), reward)
        if interaction.turn:
            self.agent_selection = interaction.turn
        elif self._playing + 1 < len(episode.interactions):
            self._playing += 1
            self.agent_selection = episode.interactions[self._playing].turn or agent
        else:
            episode.next_round()
            self._open_round()
        if self.render_mode == "human":
            self.render()

    def _pay(self, actor: str, players: Sequence[str], reward: float) -> None:
        """Touches only those involved, so a turn costs the same in a population of any size."""
        self._cumulative_rewards[actor] = 0.0
        for player in self._paid:
            self.rewards[player] = 0.0
        for player in players:
            self.rewards[player] = reward
            self._cumulative_rewards[player] += reward
        self._paid = players

    def _open_round(self) -> None:
        interactions, self._playing = self._episode.interactions, 0
        self.infos = {agent: self._episode.info(agent) for agent in self.agents}
        self.agent_selection = (interactions and interactions[0].turn) or self.agents[0]
        if not interactions:
            self.terminations = dict.fromkeys(self.agents, True)


class ParallelAdapter(_Adapter, ParallelEnv[str, Any, Any]):
    """A step is one turn of every game in the round: all senders speak, then all receivers choose.

    `info["acts"]` says whether an agent's next action counts. Other agents' actions may be left out.
    """

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        self._begin(seed)
        return self._observations(), self._infos(self._turns())

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], dict[str, dict[str, Any]]]:
        self._require_agents()
        episode, turns = self._episode, self._turns()
        for agent in turns:
            if agent not in actions:
                raise InputError(f"it is the turn of '{agent}', but the actions hold none for it")
        rewards = dict.fromkeys(self.agents, 0.0)
        # All actions are checked before any is played, so a bad one leaves the round as it was.
        checked = {agent: self.game.check(self.roles[agent], actions[agent]) for agent in turns}
        for agent, interaction in turns.items():
            if reward := episode.act(interaction, checked[agent]):
                for player in interaction.players:
                    rewards[player] = reward
        if not (turns := self._turns()):
            episode.next_round()
            turns = self._turns()
        over = not turns
        if self.render_mode == "human":
            self.render()
        ended = dict.fromkeys(self.agents, over), dict.fromkeys(self.agents, False)
        self.agents = [] if over else self.agents
        return self._observations(), rewards, *ended, self._infos(turns)

    def _turns(self) -> dict[str, Interaction]:
        """The agents whose action is awaited, with their games."""
        return {each.turn: each for each in self._episode.interactions if each.turn}

    def _observations(self) -> dict[str, Any]:
        return {agent: self._episode.observe(agent) for agent in self.possible_agents}

    def _infos(self, turns: dict[str, Interaction]) -> dict[str, dict[str, Any]]:
        return {
            agent: {**self._episode.info(agent), "acts": agent in turns} for agent in self.possible_agents
        }
