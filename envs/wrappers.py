"""One observation space and one action space for all agents, which SuperSuit and Tianshou need."""

import math
from typing import Any, overload

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from refpop.common.errors import InputError
from refpop.envs.actions import checked

MOST_DISCRETE_ACTIONS = 1_000_000


@overload
def equal_spaces(env: AECEnv[str, Any, Any], discrete: bool = False) -> AECEnv[str, Any, Any]: ...
@overload
def equal_spaces(env: ParallelEnv[str, Any, Any], discrete: bool = False) -> ParallelEnv[str, Any, Any]: ...
def equal_spaces(env: Any, discrete: bool = False) -> Any:
    """Any of our PettingZoo envs, with the same two spaces for every agent.

    An observation is one vector: each role's flattened observation, which is zeros for the other role, then
    a flag for each role, which is 1 for the agent's own when its action counts. An action is each role's
    action, end to end, and only the agent's own part is played.

    With `discrete`, an action is one integer instead. It numbers the role's actions in order, and starts
    again for the role that has fewer.
    """
    if not hasattr(getattr(env, "unwrapped", None), "roles"):
        raise InputError(f"equal_spaces needs one of refpop's PettingZoo envs, not {type(env).__name__}")
    return (_EqualParallel if isinstance(env, ParallelEnv) else _EqualAEC)(env, discrete)


class _EqualSpaces:
    def __init__(self, env: Any, discrete: bool) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self._roles: dict[str, str] = env.unwrapped.roles
        example = {role: agent for agent, role in self._roles.items()}
        self._observed = {role: env.observation_space(agent) for role, agent in example.items()}
        self._acted = {role: env.action_space(agent) for role, agent in example.items()}
        self._flag = {role: index for index, role in enumerate(example)}

        boxes: list[Any] = [spaces.flatten_space(space) for space in self._observed.values()]
        self._observation_part = _end_to_end({r: len(box.low) for r, box in zip(example, boxes, strict=True)})
        low = np.concatenate([*(np.minimum(box.low, 0) for box in boxes), np.zeros(len(example))])
        high = np.concatenate([*(np.maximum(box.high, 0) for box in boxes), np.ones(len(example))])
        box = spaces.Box(low.astype(np.float32), high.astype(np.float32))
        self._size = len(low)

        choices = {
            role: np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            for role, space in self._acted.items()
        }
        self._action_part = _end_to_end({role: len(sizes) for role, sizes in choices.items()})
        self._choices = np.concatenate(list(choices.values()))
        self._discrete, self._sizes = discrete, {role: sizes.tolist() for role, sizes in choices.items()}
        self._most = max(map(math.prod, self._sizes.values()))
        if discrete and self._most > MOST_DISCRETE_ACTIONS:
            raise InputError(f"discrete: {self._most:,} actions are too many; use fewer or shorter messages")
        self.observation_spaces: dict[str, spaces.Space[Any]] = dict.fromkeys(self._roles, box)
        self.action_spaces: dict[str, spaces.Space[Any]] = {
            agent: spaces.Discrete(self._most) if discrete else spaces.MultiDiscrete(self._choices)
            for agent in self._roles
        }

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def _widen(self, agent: str, observation: Any, acts: bool) -> NDArray[np.float32]:
        role, vector = self._roles[agent], np.zeros(self._size, np.float32)
        vector[self._observation_part[role]] = np.asarray(spaces.flatten(self._observed[role], observation))
        vector[self._flag[role] - len(self._flag)] = acts
        return vector

    def _narrow(self, agent: str, action: Any) -> Any:
        role = self._roles[agent]
        if self._discrete:
            number = checked(action, (), self._most, "an action") % math.prod(self._sizes[role])
            return np.reshape(np.unravel_index(number, self._sizes[role]), self._acted[role].shape or ())
        if np.shape(action) != self._choices.shape:
            raise InputError(f"an action must be integers of shape {self._choices.shape}; got {action!r}")
        return np.asarray(action)[self._action_part[role]].reshape(self._acted[role].shape)


def _end_to_end(lengths: dict[str, int]) -> dict[str, slice]:
    ends = np.cumsum(list(lengths.values())).tolist()
    return {role: slice(end - length, end) for (role, length), end in zip(lengths.items(), ends, strict=True)}


class _EqualAEC(_EqualSpaces, BaseWrapper[str, Any, Any]):
    def observe(self, agent: str) -> Any:
        acts = agent == self.env.agent_selection and not self.env.terminations.get(agent, True)
        return self._widen(agent, self.env.observe(agent), acts)

    def step(self, action: Any) -> None:
        playing = self.env.agents and not self.env.terminations[self.env.agent_selection]
        self.env.step(self._narrow(self.env.agent_selection, action) if playing else action)


class _EqualParallel(_EqualSpaces, BaseParallelWrapper[str, Any, Any]):
    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._widen_all(observations, infos), infos

    def step(self, actions: dict[str, Any]) -> Any:
        own = {agent: self._narrow(agent, action) for agent, action in actions.items()}
        observations, *outcome, infos = self.env.step(own)
        return self._widen_all(observations, infos), *outcome, infos

    def _widen_all(self, observations: dict[str, Any], infos: dict[str, Any]) -> dict[str, Any]:
        return {agent: self._widen(agent, seen, infos[agent]["acts"]) for agent, seen in observations.items()}
