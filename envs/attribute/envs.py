"""The attribute game for PettingZoo and Gymnasium."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode

from refpop.datasets.imageset import Indices
from refpop.envs.adapters.gymnasium import SingleAdapter, VectorAdapter
from refpop.envs.adapters.pettingzoo import AECAdapter, ParallelAdapter
from refpop.envs.attribute.game import AttributeEpisodes, AttributeSetup
from refpop.envs.attribute.rules import Floats, reward, simulated_choice
from refpop.envs.partners import unbatch


@dataclass(slots=True)
class Interaction:
    players: tuple[str, str] = ("speaker_0", "listener_0")
    turn: str | None = "speaker_0"
    message: Indices | None = None


class TwoAgentEpisode(AttributeEpisodes):
    """One episode in which the user plays the listener too."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(AttributeSetup(**settings), 1)
        self.roles = {"speaker_0": "speaker", "listener_0": "listener"}
        self.interactions: list[Interaction] = []

    def reset(self, seed: int | None) -> None:
        self.start(seed)
        self.show(None, None)
        self.next_round()

    def next_round(self) -> None:
        self.interactions = [Interaction()] if self.number < self.game.games else []

    def act(self, interaction: Interaction, action: Indices) -> float:
        if interaction.message is None:
            interaction.message, interaction.turn = action[None], "listener_0"
            self.show(interaction.message, None)
            return 0.0
        interaction.turn = None
        rewards = reward(action, self.episodes.position[self.number])
        self.finish_game(interaction.message, action[None], rewards)
        return float(rewards[0])

    def observe(self, agent: str) -> Any:
        if self.interactions and agent == "speaker_0":
            return unbatch(self.speakers_view(), 0)
        seen = self.game.blank(self.roles[agent])
        if self.interactions and (attribute := self.interactions[0].message) is not None:
            seen["message"][attribute], seen["view"] = self.game.rules.hear(
                self.episodes, self.number, attribute
            )
        return seen

    def info(self, agent: str) -> dict[str, Any]:
        return {}

    def state_space(self) -> Box:
        rules, images = self.game.rules, len(self.game.images)
        highest = [len(rules.hard), len(rules.cluster), images, images, 2, self.game.attributes]
        return Box(-1, np.array(highest), dtype=np.int64)

    def state(self) -> Indices:
        """The cluster, the listener, the target, the confounder, the target's position and the attribute."""
        if not self.interactions:
            return np.full(6, -1)
        episodes, attribute = self.episodes, self.interactions[0].message
        shown = (part[self.number] for part in (episodes.target, episodes.confounder, episodes.position))
        cluster = self.game.rules.cluster[episodes.listener]
        return np.concatenate([cluster, episodes.listener, *shown, [-1] if attribute is None else attribute])

    def render(self, mode: str, index: int = 0) -> Any:
        return super().render(mode, index)


class SpeakerEpisodes(AttributeEpisodes):
    """Speakers, each with a simulated listener."""

    role = "speaker"

    def begin(self, seed: int | None) -> Any:
        self.start(seed)
        return self.speakers_view()

    def play(self, actions: Any) -> tuple[Any | None, Floats]:
        attribute, episodes, number = actions, self.episodes, self.number
        choice = simulated_choice(*self.game.rules.hear(episodes, number, attribute), episodes.guess[number])
        rewards = reward(choice, episodes.position[number])
        self.finish_game(attribute, choice, rewards)
        return self.speakers_view() if self.number < self.game.games else None, rewards


class AttributeEnv(AECAdapter):
    """A speaker names one attribute that sets a target apart from a confounder, and a listener picks one.

    `speaker_0` observes `difference`, its attribute scores for the target less those for the confounder, and
    `last_game`, which is zero but for the last reward at the attribute then named. It acts with an attribute.

    `listener_0` observes `message`, which is zero but for +1 or -1 at the named attribute, as the target has
    more or less of it; and `view`, its own score for image 0 less that for image 1. The view is 0 when the
    episode's listener, drawn from a hidden cluster, cannot tell. It acts with 0 or 1.

    Both earn +1 if the choice is the target, and -1 if not.

    Args:
        render_mode: `rgb_array`, `human` or `ansi`.
        **settings: those of `AttributeSetup`.
    """

    def __init__(self, *, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__("attribute_v0", TwoAgentEpisode(**settings), render_mode)


class ParallelAttributeEnv(ParallelAdapter):
    """`AttributeEnv` with two steps a game. `info["acts"]` says whose action counts."""

    def __init__(self, *, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__("attribute_v0", TwoAgentEpisode(**settings), render_mode)


class AttributeSpeakerEnv(SingleAdapter):
    """`AttributeEnv`'s speaker against simulated listeners. A step is one game."""

    def __init__(self, *, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(SpeakerEpisodes(AttributeSetup(**settings), 1), render_mode)


class AttributeSpeakerVectorEnv(VectorAdapter):
    """`num_envs` of `AttributeSpeakerEnv` as one batch."""

    def __init__(
        self,
        num_envs: int = 1,
        *,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        **settings: Any,
    ) -> None:
        super().__init__(SpeakerEpisodes(AttributeSetup(**settings), num_envs), render_mode, autoreset_mode)
