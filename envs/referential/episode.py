"""An episode of rounds between several senders and receivers, which both PettingZoo envs step through."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from refpop.common.errors import InputError, suggest
from refpop.datasets.imageset import Indices
from refpop.envs.adapters.protocols import Spaces
from refpop.envs.pairing import ROUND_PAIRINGS, RoundPairing
from refpop.envs.referential.game import ReferentialGame
from refpop.envs.referential.spaces import spaces_of
from refpop.envs.rendering import present
from refpop.envs.rules import wins


@dataclass(slots=True)
class Interaction:
    """One pair's game in the current round."""

    players: tuple[str, str]  # the sender and the receiver
    turn: str | None
    candidates: Indices
    target: int
    message: Indices | None = None
    choice: int | None = None


class ReferentialEpisode:
    def __init__(
        self,
        *,
        senders: int = 1,
        receivers: int = 1,
        rounds: int | None = None,
        schedule: str | RoundPairing = "round_robin",
        **settings: Any,
    ) -> None:
        self.rounds = max(senders, receivers) if rounds is None else rounds
        if min(senders, receivers, self.rounds) < 1:
            raise InputError("senders, receivers and rounds must each be 1 or more")
        if isinstance(schedule, str) and schedule not in ROUND_PAIRINGS:
            raise InputError(f"schedule: '{schedule}' is unknown; {suggest(schedule, ROUND_PAIRINGS)}")
        self.game = ReferentialGame(**settings)
        self.schedule = ROUND_PAIRINGS[schedule] if isinstance(schedule, str) else schedule
        self.senders = {number: f"sender_{number}" for number in range(senders)}
        self.receivers = {number: f"receiver_{number}" for number in range(receivers)}
        self.roles = dict.fromkeys(self.senders.values(), "sender") | dict.fromkeys(
            self.receivers.values(), "receiver"
        )
        self.interactions: list[Interaction] = []
        self._interaction_of: dict[str, Interaction] = {}
        self._shown: list[Interaction] = []
        self._partner: dict[str, int] = {}
        self._rng = np.random.default_rng()
        self._scheduled = self._rounds_left = 0

    def spaces(self, role: str) -> Spaces:
        return spaces_of(self.game, role)

    def reset(self, seed: int | None) -> None:
        """Without a seed, the schedule goes on from where it was, so short episodes still cover all pairs."""
        if seed is not None:
            self.game.seed(seed)
            self._rng, self._scheduled = np.random.default_rng(seed), 0
        self._rounds_left = self.rounds
        self.next_round()
        self._shown = self.interactions

    def next_round(self) -> None:
        self.interactions, self._interaction_of, self._partner = [], {}, {}
        if not self._rounds_left:
            return
        pairs = self.schedule(self._scheduled, len(self.senders), len(self.receivers), self._rng)
        self._scheduled, self._rounds_left = self._scheduled + 1, self._rounds_left - 1
        candidates, targets = self.game.draw(len(pairs))
        for index, (sender, receiver) in enumerate(pairs):
            if sender not in self.senders or receiver not in self.receivers:
                break
            speaks, listens = players = self.senders[sender], self.receivers[receiver]
            interaction = Interaction(players, speaks, candidates[index], int(targets[index]))
            self.interactions.append(interaction)
            self._interaction_of[speaks] = self._interaction_of[listens] = interaction
            self._partner[speaks], self._partner[listens] = receiver, sender
        if not pairs or len(self._interaction_of) != 2 * len(pairs):
            raise InputError(
                f"schedule: a round needs one or more pairs of existing players, none twice; got {pairs}"
            )

    def act(self, interaction: Interaction, action: Indices) -> float:
        if interaction.message is None:
            interaction.message, interaction.turn = self.game.transmit(action), interaction.players[1]
            self._shown = self.interactions
            return 0.0
        interaction.choice, interaction.turn = int(action), None
        return float(wins(interaction.choice, interaction.target))

    def observe(self, agent: str) -> Any:
        role, interaction = self.roles[agent], self._interaction_of.get(agent)
        if interaction is None:
            return self.game.blank(role)
        if role == "sender":
            return self.game.observers[role](interaction.candidates[interaction.target])
        message = (
            np.zeros(self.game.channel.max_length, np.int64)
            if interaction.message is None
            else interaction.message.copy()
        )
        return {"message": message, "candidates": self.game.observers[role](interaction.candidates)}

    def info(self, agent: str) -> dict[str, Any]:
        return {"partner": self._partner.get(agent, -1)}

    def state_space(self) -> Box:
        game = self.game
        highest = [len(self.receivers), *[len(game.images)] * game.candidates, game.candidates]
        highest += [game.channel.vocab_size] * game.channel.max_length
        return Box(-1, np.tile(highest, len(self.senders)), dtype=np.int64)

    def state(self) -> Indices:
        """For each sender: its receiver, the candidates, the target and the message; -1 where none."""
        candidates = self.game.candidates
        state = np.full((len(self.senders), candidates + 2 + self.game.channel.max_length), -1, np.int64)
        for interaction in self.interactions:
            sender, receiver = interaction.players
            row = state[self._partner[receiver]]
            row[: candidates + 2] = self._partner[sender], *interaction.candidates, interaction.target
            if interaction.message is not None:
                row[candidates + 2 :] = interaction.message
        return state.ravel()

    def render(self, mode: str) -> Any:
        """The latest round in which anyone acted, so a choice stays in view until the next message."""
        frames = [
            self.game.render(
                mode, " to ".join(one.players), one.candidates, one.target, one.message, one.choice
            )
            for one in self._shown
        ]
        return present(mode, frames)
