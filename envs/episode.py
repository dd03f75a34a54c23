"""An episode of rounds between several senders and receivers, which both PettingZoo faces step through."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from refpop.common.errors import InputError, suggest
from refpop.datasets.imageset import Indices
from refpop.envs.game import ReferentialGame
from refpop.envs.rendering import present
from refpop.envs.rules import wins

# (round, senders, receivers, rng) -> the (sender, receiver) numbers that play in that round
Schedule = Callable[[int, int, int, np.random.Generator], Sequence[tuple[int, int]]]


def rotation(number: int, senders: int, receivers: int, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Every sender meets every receiver once in max(senders, receivers) rounds."""
    seats = max(senders, receivers)
    return [(seat, (seat + number) % seats) for seat in range(senders) if (seat + number) % seats < receivers]


def lottery(number: int, senders: int, receivers: int, rng: np.random.Generator) -> list[tuple[int, int]]:
    return list(zip(rng.permutation(senders).tolist(), rng.permutation(receivers).tolist(), strict=False))


SCHEDULES: dict[str, Schedule] = {"round_robin": rotation, "random": lottery}


@dataclass(slots=True)
class Bout:
    """One pair's game in the current round."""

    sender: str
    receiver: str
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
        schedule: str | Schedule = "round_robin",
        **settings: Any,
    ) -> None:
        self.rounds = max(senders, receivers) if rounds is None else rounds
        if min(senders, receivers, self.rounds) < 1:
            raise InputError("senders, receivers and rounds must each be 1 or more")
        if isinstance(schedule, str) and schedule not in SCHEDULES:
            raise InputError(f"schedule: '{schedule}' is unknown; {suggest(schedule, SCHEDULES)}")
        self.game = ReferentialGame(**settings)
        self.schedule = SCHEDULES[schedule] if isinstance(schedule, str) else schedule
        self.senders = {number: f"sender_{number}" for number in range(senders)}
        self.receivers = {number: f"receiver_{number}" for number in range(receivers)}
        self.role = dict.fromkeys(self.senders.values(), "sender") | dict.fromkeys(
            self.receivers.values(), "receiver"
        )
        self.bouts: list[Bout] = []
        self._bout_of: dict[str, Bout] = {}
        self._shown: list[Bout] = []
        self._partner: dict[str, int] = {}
        self._rng = np.random.default_rng()
        self._scheduled = self._rounds_left = 0

    def reset(self, seed: int | None) -> None:
        """Without a seed, the schedule goes on from where it was, so short episodes still cover all pairs."""
        if seed is not None:
            self.game.seed(seed)
            self._rng, self._scheduled = np.random.default_rng(seed), 0
        self._rounds_left = self.rounds
        self.next_round()
        self._shown = self.bouts

    def next_round(self) -> bool:
        """Deal the next round, or return False if the episode is over."""
        self.bouts, self._bout_of, self._partner = [], {}, {}
        if not self._rounds_left:
            return False
        pairs = self.schedule(self._scheduled, len(self.senders), len(self.receivers), self._rng)
        self._scheduled, self._rounds_left = self._scheduled + 1, self._rounds_left - 1
        candidates, targets = self.game.draw(len(pairs))
        for place, (sender, receiver) in enumerate(pairs):
            if sender not in self.senders or receiver not in self.receivers:
                break
            bout = Bout(
                self.senders[sender], self.receivers[receiver], candidates[place], int(targets[place])
            )
            self.bouts.append(bout)
            self._bout_of[bout.sender] = self._bout_of[bout.receiver] = bout
            self._partner[bout.sender], self._partner[bout.receiver] = receiver, sender
        if not pairs or len(self._bout_of) != 2 * len(pairs):
            raise InputError(
                f"schedule: a round needs one or more pairs of existing players, none twice; got {pairs}"
            )
        return True

    def speak(self, bout: Bout, message: Indices) -> None:
        bout.message, self._shown = message, self.bouts

    def point(self, bout: Bout, choice: int) -> float:
        bout.choice = choice
        return float(wins(choice, bout.target))

    def observe(self, agent: str) -> Any:
        role, bout = self.role[agent], self._bout_of.get(agent)
        if bout is None:
            return self.game.blank(role)
        if role == "sender":
            return self.game.sights[role](bout.candidates[bout.target])
        message = (
            np.zeros(self.game.channel.max_length, np.int64) if bout.message is None else bout.message.copy()
        )
        return {"message": message, "candidates": self.game.sights[role](bout.candidates)}

    def info(self, agent: str) -> dict[str, Any]:
        return {"partner": self._partner.get(agent, -1)}

    def state_space(self) -> spaces.Box:
        game = self.game
        highest = [len(self.receivers), *[len(game.images)] * game.candidates, game.candidates]
        highest += [game.channel.vocab_size] * game.channel.max_length
        return spaces.Box(-1, np.tile(highest, len(self.senders)), dtype=np.int64)

    def state(self) -> Indices:
        """For each sender: its receiver, the candidates, the target and the message; -1 where none."""
        candidates = self.game.candidates
        state = np.full((len(self.senders), candidates + 2 + self.game.channel.max_length), -1, np.int64)
        for bout in self.bouts:
            row = state[self._partner[bout.receiver]]
            row[: candidates + 2] = self._partner[bout.sender], *bout.candidates, bout.target
            if bout.message is not None:
                row[candidates + 2 :] = bout.message
        return state.ravel()

    def render(self, mode: str) -> Any:
        """The latest round in which anyone acted, so a choice stays in view until the next message."""
        frames = [
            self.game.render(mode, f"{b.sender} to {b.receiver}", b.candidates, b.target, b.message, b.choice)
            for b in self._shown
        ]
        return present(mode, frames)
